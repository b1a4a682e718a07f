import { html } from "hono/html";
import type { Html } from "../../../signin/pages/site.ts";
import { DAY_MS, dayOf } from "../../../store/meter.ts";
import { OperationError } from "../../api/operation-error.ts";
import type { UsageReport } from "../../api/operations/usage.ts";
import { calendarTime } from "../../api/typed-input.ts";
import { chart } from "../chart.ts";
import { alert, type Column, name, note, segments, table, tile } from "../components.ts";
import { displayError, formatCount, formatNumber, link } from "../format.ts";
import { type Field, queryForm } from "../forms.ts";
import { ledgerStart } from "../ledger-start.ts";
import { type ConsolePage, callerLink, type PageRequest, type TextFields } from "../page.ts";
import { pagedTable, searchBox } from "../paged-table.ts";

type Row = UsageReport["rows"][number];

type DayTotal = { day: string; calls: number; cost: number };

const DAY = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" });

const TITLES = {
  caller: "Caller",
  group: "Group",
  costCentre: "Cost centre",
  upstream: "Upstream",
  tool: "Tool",
  day: "Day",
};

const FIELDS: Field[] = [
  { name: "from", label: "From", type: "date", required: true },
  { name: "to", label: "To", type: "date", required: true },
  { name: "by", label: "A row for each", options: [...Object.entries(TITLES), ["caller,tool", "Caller and tool"]] },
  { name: "caller", label: "Caller", example: "All" },
  { name: "group", label: "Group", example: "All" },
  { name: "tool", label: "Tool", example: "crm/*" },
];

const SUMS: Column<{ calls: number; cost: number }>[] = [
  { title: "Calls", kind: "number", cell: ({ calls }) => formatNumber(calls), sortBy: ({ calls }) => calls },
  { title: "Cost", kind: "number", cell: ({ cost }) => formatNumber(cost), sortBy: ({ cost }) => cost },
];

function periods(): Record<"This month" | "Last month" | "Last 7 days", { from: string; to: string }> {
  const now = new Date();
  const month = (offset: number) => {
    const dayOfMonth = (months: number, day: number) =>
      dayOf(Date.UTC(now.getUTCFullYear(), now.getUTCMonth() + months, day));
    return { from: dayOfMonth(offset, 1), to: dayOfMonth(offset + 1, 0) };
  };
  const week = { from: dayOf(Date.now() - 6 * DAY_MS), to: dayOf(Date.now()) };
  return { "This month": month(0), "Last month": month(-1), "Last 7 days": week };
}

/** Also the days without a call, which the report leaves out. */
function everyDay({ days = [] }: UsageReport, from: string, to: string): DayTotal[] {
  const byDay = new Map(days.map((row) => [row.day, row]));
  return Array.from({ length: (Date.parse(to) - Date.parse(from)) / DAY_MS + 1 }, (_, index) => {
    const day = dayOf(Date.parse(from) + index * DAY_MS);
    return { calls: 0, cost: 0, ...byDay.get(day), day };
  });
}

const download = (fields: TextFields, text: string): Html =>
  html`<div class="buttons"><a class="button" href="${link("spending.csv", fields)}">${text}</a></div>`;

function overTime(days: DayTotal[], fields: TextFields): Html {
  const rows = table(
    [{ title: "Day", cell: ({ day }: DayTotal) => day }, ...SUMS],
    days.filter(({ calls }) => calls > 0),
  );
  const costChart = chart({
    label: "Cost for each day. The table below has the same figures.",
    kind: "bars",
    series: [{ title: "Cost", tone: "accent", values: days.map(({ cost }) => cost) }],
    steps: days.map(({ day, calls, cost }) => ({
      label: DAY.format(Date.parse(day)),
      tip: calls > 0 && `${day}: ${formatNumber(cost)}, in ${formatCount(calls, "call")}`,
    })),
  });
  return html`<section id="days">
    <header><h2>Cost for each day</h2>${download({ ...fields, by: "day" }, "Download the days as CSV")}</header>
    <div class="padded">${costChart}</div>
    <details><summary class="note">The same as a table</summary>${rows}</details>
  </section>`;
}

function bill(request: PageRequest, { by, rows, total }: UsageReport, fields: TextFields): Html {
  const names = by.map(
    (column): Column<Row> => ({
      title: TITLES[column],
      cell: ({ [column]: text }) => (!text ? "(none)" : column === "caller" ? callerLink(text) : name(text)),
      sortBy: (row) => row[column] ?? "",
    }),
  );
  const share: Column<Row> = {
    title: "Share of the cost",
    kind: "wide",
    cell: ({ cost }) =>
      html`<progress class="accent" max="${total.cost || 1}" value="${cost}" aria-label="Share of the cost"></progress>`,
  };
  return html`<section id="bill">
    <header><h2>The bill</h2>${searchBox(request, "Search the bill", "name")}${download(fields, "Download the bill as CSV")}</header>
    ${pagedTable(request, [...names, ...SUMS, share], rows, { noun: "row", empty: "", text: (row) => by.map((column) => row[column]).join(" ") })}
    ${by.includes("group") && note("A call counts for each group of its caller, so the rows may add up to more than the total.")}
  </section>`;
}

function figures(request: PageRequest, report: UsageReport, days: DayTotal[], fields: TextFields): Html {
  const { total, period } = report;
  if (total.calls === 0) return html`<section>${note(`The ledger has no such call from ${period}.`)}</section>`;
  const peak = days.reduce((a, b) => (b.cost > a.cost ? b : a));
  return html`<dl class="tiles">
      ${tile("Cost", formatNumber(total.cost), `in ${formatCount(days.length, "day")}`)}
      ${tile("Calls", formatNumber(total.calls), `on ${formatCount(days.filter(({ calls }) => calls > 0).length, "day")}`)}
      ${tile("Costliest day", formatNumber(peak.cost), peak.day)}
    </dl>
    ${overTime(days, fields)}${bill(request, report, fields)}`;
}

function typedDay(text = ""): string {
  const time = calendarTime(text);
  return time === undefined ? text : dayOf(time);
}

/** A name that no call of the period has is taken as part of one. */
async function reportFor({ read }: PageRequest, given: TextFields) {
  const report = await read("getUsage", { ...given, daily: "true" });
  const named = ["caller", "group", "tool"].filter((name) => given[name]);
  if (report instanceof OperationError || report.total.calls > 0 || named.length === 0)
    return { report, fields: given };
  const fields = {
    ...given,
    ...Object.fromEntries(named.map((name) => [name, `*${given[name]}*`.replace(/\*+/g, "*")])),
  };
  const wider = await read("getUsage", { ...fields, daily: "true" });
  return wider instanceof OperationError || wider.total.calls === 0
    ? { report, fields: given }
    : { report: wider, fields };
}

export const spendingPage: ConsolePage = async (request) => {
  const { state, query } = request;
  const named = periods();
  const [from, to] = [typedDay(query.from) || named["This month"].from, typedDay(query.to) || named["This month"].to];
  const given = Object.fromEntries(FIELDS.map(({ name }) => [name, query[name]?.trim()]));
  const { report, fields } = await reportFor(request, { ...given, from, to });
  const body =
    report instanceof OperationError
      ? alert("bad", "No figures.", displayError(report.text))
      : figures(request, report, everyDay(report, from, to), fields);
  const start = ledgerStart(state, Date.parse(from));
  const links = Object.entries(named).map(([title, period]) => ({
    title,
    address: link("spending", { ...given, ...period }),
    isCurrent: period.from === from && period.to === to,
  }));
  const content = html`<header><h1>Spending</h1>${segments("Period", links)}<p class="lead">From the ledger, in UTC days.</p></header>
    <section>${queryForm("spending", FIELDS, fields, "Show")}</section>
    ${start && alert("warn", "The ledger is in memory.", html`These are only the calls ${start}. Set dataDir or redis to keep it.`)}
    ${body}`;
  return { title: "Spending", content };
};
