import { type Command, InvalidArgumentError, Option } from "commander";
import { getUsage, type UsageReport, usageCsv } from "../admin/api/operations/usage.ts";
import { COLUMNS, type LedgerColumn } from "../budget/ledger-sums.ts";
import { checkFlags, collect, print, printable, printJson, textTable, UsageError } from "./command.ts";
import { type OperatorOptions, operate, operatorCommand } from "./operate.ts";
import { resetCommand } from "./usage-reset.ts";

interface ReportOptions extends OperatorOptions, Partial<Record<Exclude<LedgerColumn, "day"> | "by", string[]>> {
  day?: string;
  month?: string;
  from?: string;
  to?: string;
  format?: "table" | "json" | "csv";
  csv?: boolean;
}

const WHEN_EMPTY: Partial<Record<LedgerColumn, string>> = { group: "(no group)", costCentre: "(no cost centre)" };

export function usageCommand(): Command {
  return operatorCommand("usage", "Report calls and cost from the ledger")
    .addOption(new Option("--day <YYYY-MM-DD>", "a UTC day (default: today)").conflicts("month"))
    .option("--month <YYYY-MM>", "a UTC month")
    .option("--from <YYYY-MM-DD>", "the first day of a range")
    .option("--to <YYYY-MM-DD>", "its last day (default: today)")
    .option("--by <columns>", `what a row is: one or more of ${COLUMNS.join(",")} (default: caller)`, collectColumns)
    .option("--caller <pattern>", "only these callers; each filter may be repeated", collect)
    .option("--group <pattern>", "only these groups", collect)
    .option("--upstream <pattern>", "only these upstreams", collect)
    .option("--tool <pattern>", "only these tools, as <upstream>/<tool>", collect)
    .option("--cost-centre <pattern>", "only these cost centres", collect)
    .addOption(new Option("--format <format>", "(default: table)").choices(["table", "json", "csv"]))
    .option("--csv", "print CSV")
    .addCommand(resetCommand())
    .action(report);
}

function collectColumns(value: string, values?: string[]): string[] {
  if (getUsage.input.shape.by.safeParse([value]).success) return collect(value, values);
  throw new InvalidArgumentError(`Allowed choices are ${COLUMNS.join(", ")}.`);
}

async function report(options: ReportOptions): Promise<void> {
  const formats = new Set([options.format, options.json && "json", options.csv && "csv"].filter(Boolean));
  if (formats.size > 1) throw new UsageError(`Choose one format, not ${[...formats].join(" and ")}.`);
  const { day, month, from, to, by, caller, group, upstream, tool, costCentre } = options;
  const input = { day, month, from, to, by, caller, group, upstream, tool, costCentre };
  checkFlags(getUsage.input, input);
  const usage = await operate(options, "getUsage", input);
  if (formats.has("json")) printJson(asJson(usage));
  else if (formats.has("csv")) print(usageCsv(usage).trimEnd());
  else print(usage.rows.length > 0 ? asTable(usage) : `No usage in ${usage.period} (UTC).`);
  if (usage.warning) console.error(`warning: ${printable(usage.warning)}`);
}

function asJson({ period, by, rows, total, warning }: UsageReport): object {
  const plain = ({ exactCost, ...rest }: typeof total) => rest;
  return { period, by: by.join(), rows: rows.map(plain), total: plain(total), warning };
}

function asTable({ period, by, rows, total }: UsageReport): string {
  const line = (names: string[], { calls, exactCost }: typeof total) => [...names, String(calls), exactCost];
  return textTable([
    [...by.map((column) => column.replace(/[A-Z]/, " $&").toUpperCase()), "CALLS", "COST"],
    ...rows.map((row) =>
      line(
        by.map((column) => row[column] || (WHEN_EMPTY[column] ?? "")),
        row,
      ),
    ),
    line(
      by.map((_, at) => (at === 0 ? `Total for ${period}` : "")),
      total,
    ),
  ]);
}
