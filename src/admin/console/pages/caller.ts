import { html } from "hono/html";
import { hasAccounts } from "../../../config/schema.ts";
import { ANONYMOUS } from "../../../runtime/caller.ts";
import type { Html } from "../../../signin/pages/site.ts";
import { OperationError } from "../../api/operation-error.ts";
import type { OutputOf } from "../../api/table.ts";
import { budgetBar } from "../budget-bar.ts";
import { alert, badge, type Column, name, note, section, table } from "../components.ts";
import { displayText, formatCount, link } from "../format.ts";
import { changeButton, changeForm, type Field } from "../forms.ts";
import { type ConsolePage, callerLink, type PageRequest, shown, type TextFields, when } from "../page.ts";
import { callList } from "./call-list.ts";
import { changesSection } from "./changes.ts";
import { grantTable } from "./grants.ts";
import { keysSection } from "./keys.ts";
import { suspensionBadge, suspensionTable } from "./suspensions.ts";

type Budgets = OutputOf<"getBudgets">;
type Connection = OutputOf<"listConnections">["connections"][number];

const MAX_ALIKE = 5;
const RECENT_CALLS = "10";
const REASON: Field = { name: "reason", label: "Reason", example: "Optional" };

async function budgetsSection(request: PageRequest, caller: string, read: Budgets | OperationError): Promise<Html> {
  const { budgets, config } = request.state.gateway.context;
  const refusals = budgets.refusals.today().filter((refusal) => refusal.caller === caller);
  const bars = shown(read, ({ budgets: usages }) =>
    usages.length === 0
      ? note("No budget applies.")
      : html`<div class="budgets">${usages.map((usage) => budgetBar(usage, refusals))}</div>`,
  );
  const fields: Field[] = [
    {
      name: "budget",
      label: "Budget",
      value: request.query.budget,
      options: config.budgets.map(({ name }) => [name, name]),
    },
    { name: "amount", label: "Amount", example: "How much more", required: true },
    { name: "for", label: "For", value: "1h", required: true, type: "time" },
    REASON,
  ];
  const grants =
    config.budgets.length > 0 &&
    html`${changeForm(request, "createGrant", { caller }, fields, "Grant")}${await grantTable(request, caller)}`;
  const resets = html`${config.budgets.length > 0 && changeButton(request, "resetBudgets", { caller }, "Reset budgets", "Clear what is used")}
    ${config.loop && changeButton(request, "resetLoops", { caller }, "Reset loop counts")}`;
  return html`<section id="budgets"><header><h2>Budgets</h2><div class="buttons">${resets}</div></header>${bars}${grants}</section>`;
}

async function callsSection(request: PageRequest, caller: string): Promise<Html> {
  // In a filter, * is a wildcard.
  const list = shown(await request.read("listCalls", { caller, limit: RECENT_CALLS }), ({ calls }) =>
    callList(
      request,
      calls.filter((call) => call.caller === caller),
      "None of its calls is kept.",
    ),
  );
  const links = html`<a href="${link("calls", { caller, outcome: "refused" })}">Refusals</a> ·
    <a href="${link("calls", { caller })}">All calls</a>`;
  return section("calls", "Recent calls", links, html`<div class="of-one-caller">${list}</div>`);
}

async function connectionsSection(request: PageRequest, caller: string): Promise<Html> {
  const columns: Column<Connection>[] = [
    { title: "Upstream", cell: ({ upstream }) => html`<b>${name(upstream)}</b>` },
    {
      title: "State",
      cell: ({ usable }) => (usable ? badge("good", "connected") : badge("warn", "must connect again")),
    },
    { title: "Since", cell: ({ connectedAt }) => connectedAt !== undefined && when(connectedAt) },
    { title: "Scopes", cell: ({ scopes = [] }) => displayText(scopes.join(" ")) },
    {
      title: "Action",
      kind: "action",
      cell: ({ upstream }) =>
        changeButton(request, "endConnections", { caller, upstream }, "Disconnect", "Revoke its tokens"),
    },
  ];
  const list = shown(await request.read("listConnections", { caller }), ({ connections }) =>
    table(columns, connections, "It has connected no account."),
  );
  return section("connections", "Connections", "Its own accounts at upstreams", list);
}

async function signInsSection(request: PageRequest, caller: string): Promise<Html> {
  const body = shown(await request.read("listSignIns", { caller }), ({ signIns }) =>
    note(`${formatCount(signIns.length, "sign-in")} in force, in clients and browsers.`),
  );
  const end = changeButton(request, "endSignIns", { caller }, "End sign-ins", "Sign out everywhere");
  return html`<section id="sign-ins"><header><h2>Sign-ins</h2><div class="buttons">${end}</div></header>${body}</section>`;
}

function suspensionsSection(request: PageRequest, caller: string, list: Html, canHaveKeys: boolean): Html {
  const fields: Field[] = [
    ...(canHaveKeys ? [{ name: "key", label: "Only the key with this id", example: "All keys" }] : []),
    { name: "for", label: "For", value: "1h", example: "Until lifted", type: "time" },
    REASON,
  ];
  const form = changeForm(request, "createSuspension", { caller }, fields, "Suspend");
  return section("suspensions", "Suspensions", "To suspend one session, open one of its calls", html`${form}${list}`);
}

export const callerPage: ConsolePage = async (request) => {
  const { id = "" } = request.query;
  if (!id.trim()) throw new OperationError(400, "is required", "id");
  const idsOf = async (fields?: TextFields): Promise<string[]> => {
    const listed = await request.read("listCallers", fields);
    return listed instanceof OperationError ? [] : listed.callers.map(({ caller }) => caller);
  };
  const known = (await idsOf({ caller: id })).includes(id) ? [id] : await idsOf();
  // A change must reach the caller that was named, so part of a name only offers the callers that have it.
  const caller = known.includes(id) ? id : id.trim();
  const alike = known.includes(caller)
    ? []
    : known.filter((each) => each.toLowerCase().includes(id.trim().toLowerCase()));
  const offer = html`Did you mean ${alike.slice(0, MAX_ALIKE).map((each) => html`${callerLink(each)}, `)}or
    <a href="${link("callers", { q: id })}">another</a>?`;
  const { config } = request.state.gateway.context;
  const [budgets, suspended] = await Promise.all([
    request.read("getBudgets", { caller }),
    request.read("listSuspensions", { caller }),
  ]);
  const groups = budgets instanceof OperationError ? [] : budgets.groups;
  const canHaveKeys = config.auth !== undefined && !caller.includes(":") && caller !== ANONYMOUS.id;
  const sections = await Promise.all([
    budgetsSection(request, caller, budgets),
    callsSection(request, caller),
    canHaveKeys && keysSection(request, caller),
    hasAccounts(config) && connectionsSection(request, caller),
    config.auth?.signIn && caller.startsWith(`${config.auth.signIn.name}:`) && signInsSection(request, caller),
    suspensionsSection(request, caller, suspensionTable(request, suspended, caller), canHaveKeys),
    changesSection(request, caller),
  ]);
  const content = html`<header>
      <h1>${name(caller)}</h1>
      ${groups.map((group) => badge("plain", displayText(group, 60)))}
      ${!(suspended instanceof OperationError) && suspended.suspensions.map(suspensionBadge)}
      <div class="buttons">
        <a class="button" href="${link("spending", { caller, by: "tool" })}">Spending</a>
        <a class="button" href="${link("explain", { caller })}">Explain a call</a>
        ${request.mayChange && html`<a class="button" href="${link("run", { caller })}">Run a tool</a>`}
      </div>
    </header>${alike.length > 0 && alert("warn", "No caller with a key or a recent call has this id.", offer)}${sections}`;
  return { title: displayText(caller), content };
};
