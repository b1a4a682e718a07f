import { z } from "zod";
import { type DayTotal, decimal, type LedgerSum, totalOf, usageOf, usageParts } from "../../../budget/ledger.ts";
import { COLUMNS, type LedgerColumn, MAX_USAGE_ROWS, TooManyRows } from "../../../budget/ledger-sums.ts";
import { MAX_RETENTION_DAYS } from "../../../config/units.ts";
import { printable } from "../../../runtime/printable.ts";
import { SerialQueue } from "../../../runtime/serial-queue.ts";
import { eachYielding } from "../../../runtime/yielding.ts";
import { DAY_MS, dayOf } from "../../../store/meter.ts";
import type { Store } from "../../../store/store.ts";
import { type OperationContext, operation } from "../operation.ts";
import { OperationError } from "../operation-error.ts";

const date = z.iso.date({ error: "expected a date such as 2026-03-31" }).optional();
const patterns = (what: string) => z.array(z.string()).optional().describe(`Only these ${what}. * is the wildcard.`);

const input = z.strictObject({
  day: date.describe("One UTC day. Without any period, today."),
  month: z
    .string()
    .regex(/^\d{4}-(0[1-9]|1[0-2])$/, { error: "expected a month such as 2026-03" })
    .optional()
    .describe("One UTC month."),
  from: date.describe("The first day of a range."),
  to: date.describe("The last day of the range, which is included. Without it, today."),
  by: z
    .array(z.string())
    .transform((given) => given.flatMap((each) => each.split(",")))
    .transform((names) => [...new Set(names.map((each) => each.trim().replace("cost-centre", "costCentre")))])
    .pipe(z.array(z.enum(COLUMNS, { error: `expected one or more of ${COLUMNS.join(", ")}` })))
    .prefault(["caller"])
    .describe(`What a row is: one or more of ${COLUMNS.join(", ")}, repeated or with commas.`),
  caller: patterns("callers"),
  group: patterns("groups"),
  upstream: patterns("upstreams"),
  tool: patterns("tools, as <upstream>/<tool>"),
  costCentre: patterns("cost centres"),
  daily: z.boolean().optional().describe("Adds `days` to a report in JSON."),
  format: z.enum(["json", "csv"]).default("json"),
});

const sums = {
  calls: z.int(),
  cost: z.number(),
  exactCost: z.string().describe("The cost as a decimal, which unlike a number keeps every digit of a large sum."),
};
const name = z.string().optional();

const output = z.object({
  period: z.string(),
  by: z.array(z.enum(COLUMNS)),
  rows: z.array(
    z.object({ caller: name, group: name, upstream: name, tool: name, costCentre: name, day: name, ...sums }),
  ),
  total: z.object(sums),
  days: z
    .array(z.object({ day: z.string(), ...sums }))
    .optional()
    .describe("The total of each day that has a call."),
  warning: z.string().optional().describe("Set if calls of this period may be missing."),
});

export type UsageReport = z.output<typeof output>;

function daysFrom(first: string, count: number): string[] {
  return Array.from({ length: count }, (_, index) => dayOf(Date.parse(first) + index * DAY_MS));
}

function periodOf({ day, month, from, to }: z.output<typeof input>): { period: string; days: string[] } {
  const [one, other] = Object.entries({ day, month, from }).flatMap(([field, value]) => (value ? [field] : []));
  if (other) throw new OperationError(400, `cannot be used with ${one}; give one period`, other);
  if (to && !from) throw new OperationError(400, "is required for a range", "from");
  if (month) return { period: month, days: daysFrom(`${month}-01`, 31).filter((each) => each.startsWith(month)) };
  const last = day ?? to ?? dayOf(Date.now());
  if (!from) return { period: last, days: [last] };
  const count = (Date.parse(last) - Date.parse(from)) / DAY_MS + 1;
  if (count < 1) throw new OperationError(400, `is after the range's last day, ${last}`, "from");
  if (count > MAX_RETENTION_DAYS)
    throw new OperationError(400, `makes a range of more than ${MAX_RETENTION_DAYS} days`, "from");
  return { period: `${from} to ${last}`, days: daysFrom(from, count) };
}

/** A spreadsheet runs a cell that starts with one of `=+-@`, quoted or not. An apostrophe makes it text. */
function csvCell(cell: string): string {
  const text = printable(cell).replace(/^(?=\s*[=+\-@])/, "'");
  return /[",;]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

const csvLine = (cells: readonly string[]): string => `${cells.map(csvCell).join(",")}\n`;

const csvRows = (by: readonly LedgerColumn[], rows: UsageReport["rows"]): string =>
  rows.map((row) => csvLine([...by.map((column) => row[column] ?? ""), String(row.calls), row.exactCost])).join("");

export const usageCsv = ({ by, rows }: Pick<UsageReport, "by" | "rows">): string =>
  csvLine([...by, "calls", "cost"]) + csvRows(by, rows);

function sumsOf({ calls, cost }: Pick<LedgerSum, "calls" | "cost">): UsageReport["total"] {
  const exactCost = decimal(cost);
  return { calls, cost: Number(exactCost), exactCost };
}

function rowOf(by: readonly LedgerColumn[], sum: LedgerSum): UsageReport["rows"][number] {
  const names: Partial<Record<LedgerColumn, string>> = {};
  for (const [at, column] of by.entries()) names[column] = sum.names[at];
  return Object.assign(names, sumsOf(sum));
}

const totalsOf = (totals: DayTotal[], daily = false): Pick<UsageReport, "total" | "days"> => ({
  total: sumsOf(totalOf(totals)),
  ...(daily && { days: totals.map((each) => ({ day: each.day, ...sumsOf(each) })) }),
});

function explainTooMany(error: unknown): never {
  if (!(error instanceof TooManyRows)) throw error;
  throw new OperationError(400, `gives more than ${MAX_USAGE_ROWS} rows; use fewer columns or days, or a filter`, "by");
}

/** Summing holds a whole day of the ledger in memory, so one report at a time does it. */
const summing = new SerialQueue<Store>();

function reportOf(given: z.output<typeof input>, store: Store) {
  const { period, days } = periodOf(given);
  const { by, caller, group, upstream, tool, costCentre } = given;
  const gaps = store.daysWithUnsavedCalls?.().filter((day) => days.includes(day)) ?? [];
  const warning = `calls of ${gaps.join(", ")} may be missing, since dataDir took no writes when they were made`;
  const head = { period, by, ...(gaps.length > 0 && { warning }) };
  return { head, days, filter: { caller, group, upstream, tool, costCentre } };
}

/** A failure before the first rows is an error reply. A later one breaks the connection. */
async function streamUsage(given: z.output<typeof input>, { store }: OperationContext): Promise<Response> {
  const { head, days, filter } = reportOf(given, store);
  const { by, period, warning } = head;
  const isCsv = given.format === "csv";
  const totals: DayTotal[] = [];
  const parts = usageParts(store, days, by, filter, totals);
  const next = () => summing.run(store, () => parts.next());
  const first = await next().catch(explainTooMany);
  async function* body(): AsyncGenerator<string> {
    yield isCsv ? usageCsv({ by, rows: [] }) : `${JSON.stringify(head).slice(0, -1)},"rows":[`;
    for (let part = first; !part.done; part = await next()) {
      const rows = part.value.map((sum) => rowOf(by, sum));
      yield isCsv ? csvRows(by, rows) : (part === first ? "" : ",") + JSON.stringify(rows).slice(1, -1);
    }
    if (!isCsv) yield `],${JSON.stringify(totalsOf(totals, given.daily)).slice(1)}`;
  }
  const name = `switchyard-${period.replaceAll(" ", "-")}${warning ? "-incomplete" : ""}.csv`;
  const headers: Record<string, string> = isCsv
    ? { "content-type": "text/csv; charset=utf-8", "content-disposition": `attachment; filename="${name}"` }
    : { "content-type": "application/json;charset=utf-8" };
  return new Response(body(), { headers: { ...headers, "cache-control": "no-store" } });
}

export const getUsage = operation({
  summary: "Report calls and cost from the ledger",
  method: "GET",
  path: "usage",
  input,
  output,
  changes: false,
  stream: streamUsage,
  async run(given, { store }) {
    const { head, days, filter } = reportOf(given, store);
    const usage = await summing.run(store, () => usageOf(store, days, given.by, filter)).catch(explainTooMany);
    const rows: UsageReport["rows"] = [];
    await eachYielding(usage.rows, (sum) => rows.push(rowOf(given.by, sum)));
    return { ...head, rows, ...totalsOf(usage.totals, given.daily) };
  },
});
