import { html } from "hono/html";
import { OperationError } from "../../api/operation-error.ts";
import type { OutputOf } from "../../api/table.ts";
import { type Column, panel } from "../components.ts";
import { displayText, formatNumber } from "../format.ts";
import { queryForm } from "../forms.ts";
import { sinceToday } from "../ledger-start.ts";
import { type ConsolePage, callerLink, shown } from "../page.ts";
import { pagedTable, searchBox } from "../paged-table.ts";
import { grantTable } from "./grants.ts";
import { suspensionBadge, suspensionTable } from "./suspensions.ts";

type Known = OutputOf<"listCallers">["callers"][number];

export const callersPage: ConsolePage = async (request) => {
  const [known, usage, suspended, grants] = await Promise.all([
    request.read("listCallers"),
    request.read("getUsage"),
    request.read("listSuspensions"),
    grantTable(request),
  ]);
  const today = usage instanceof OperationError ? undefined : new Map(usage.rows.map((row) => [row.caller, row]));
  const sum = (caller: string, of: "calls" | "cost"): number => today?.get(caller)?.[of] ?? 0;
  const sumColumn = (title: string, of: "calls" | "cost"): Column<Known> => ({
    title,
    kind: "number",
    cell: ({ caller }) => (today ? formatNumber(sum(caller, of)) : ""),
    sortBy: ({ caller }) => sum(caller, of),
  });
  const marks = Map.groupBy(suspended instanceof OperationError ? [] : suspended.suspensions, ({ caller }) => caller);
  const columns: Column<Known>[] = [
    {
      title: "Caller",
      cell: ({ caller }) => html`${callerLink(caller)} ${marks.get(caller)?.map(suspensionBadge)}`,
      sortBy: ({ caller }) => caller,
    },
    { title: "Groups", cell: ({ groups }) => displayText(groups.join(", ")), sortBy: ({ groups }) => groups.join() },
    sumColumn("Calls", "calls"),
    sumColumn("Cost", "cost"),
  ];
  const list = shown(known, ({ callers }) => {
    const rows = callers.map((row) => ({ ...row, cost: sum(row.caller, "cost") })).sort((a, b) => b.cost - a.cost);
    return pagedTable(request, columns, rows, {
      noun: "caller",
      empty: "Nobody has a key or has called lately.",
      text: ({ caller, groups }) => `${caller} ${groups.join(" ")} ${marks.has(caller) ? "suspended" : ""}`,
      pageSize: 25,
    });
  });
  const open = queryForm("caller", [{ name: "id", label: "Any other caller, by its id", required: true }], {}, "Open");
  const content = html`<header><h1>Callers</h1><p class="lead">Open one to grant it budget or to suspend it. Calls and cost are today's, ${sinceToday(request.state)}.</p></header>
    ${panel("callers", "With a key or a recent call", searchBox(request, "Search callers", "caller, group"), html`${list}${open}`)}
    ${panel("grants", "Grants", searchBox(request, "Search grants", "caller, budget, reason", "grants-"), grants)}
    ${panel("suspensions", "Suspensions", searchBox(request, "Search suspensions", "caller, reason", "suspensions-"), suspensionTable(request, suspended))}`;
  return { title: "Callers", content };
};
