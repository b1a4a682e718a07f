import { html } from "hono/html";
import { describeApprovers } from "../../../gateway/approvals/request.ts";
import type { ShowArguments } from "../../../signin/pages/arguments.ts";
import type { Html } from "../../../signin/pages/site.ts";
import { displayText } from "../../../signin/pages/text.ts";
import { StoreUnavailable } from "../../../store/store.ts";
import { OperationError } from "../../api/operation-error.ts";
import { approvalsOf } from "../../api/operations/approvals.ts";
import type { OutputOf } from "../../api/table.ts";
import { badge, boundedTable, type Column, name, note, section, type Tone } from "../components.ts";
import { link } from "../format.ts";
import { changeForm, type Field } from "../forms.ts";
import { type ConsolePage, callerColumn, callerLink, type PageRequest, shown, when } from "../page.ts";
import { pagedTable } from "../paged-table.ts";

type Approval = OutputOf<"getApproval">;

const TONES: Partial<Record<Approval["state"], Tone>> = {
  pending: "warn",
  approved: "good",
  used: "good",
  denied: "bad",
};
const stateBadge = ({ state }: Approval): Html => badge(TONES[state] ?? "plain", state);

const decisionsOf = ({ decisions }: Approval): Html =>
  html`${decisions.map(({ by, decision, reason = "" }) => html`${decision === "approve" ? "Approved" : "Denied"} by ${displayText(by)}<small>${displayText(reason, 500)}</small>`)}`;

const COLUMNS: Column<Approval>[] = [
  { title: "Call", cell: ({ id, tool }) => html`<a href="${link("approvals", { id })}"><b>${name(tool)}</b></a>` },
  ...callerColumn(undefined),
  { title: "State", cell: stateBadge },
  { title: "Asked by", cell: ({ asks }) => asks.map(({ source }) => source).join(", ") },
  { title: "Requested", cell: ({ createdAt }) => when(createdAt), sortBy: ({ createdAt }) => createdAt },
];

const FIELDS: Field[] = [
  {
    name: "decision",
    label: "Decision",
    required: true,
    options: [
      ["", "Choose"],
      ["approve", "Approve"],
      ["deny", "Deny"],
    ],
  },
  { name: "reason", label: "Reason, which the caller is told with a denial" },
];

function one(request: PageRequest, approval: Approval, listed: Html | undefined): Html {
  const { id, tool, caller, state, asks, expiresAt } = approval;
  const columns: Column<Approval["asks"][number]>[] = [
    { title: "Asked by", cell: ({ source }) => source },
    { title: "Why", kind: "wide", cell: ({ reason }) => displayText(reason, 1000) },
    { title: "Approvers", cell: (ask) => displayText(describeApprovers(ask, caller), 1000) },
    {
      title: "Earlier calls",
      cell: ({ causes }) =>
        html`${causes.map(({ label, by }) => html`${displayText(by)}<small>${displayText(label)}</small>`)}`,
    },
  ];
  const args = listed ? html`<div class="padded">${listed}</div>` : note("They are no longer kept.");
  const form = state === "pending" && changeForm(request, "decideApproval", { id }, FIELDS, "Decide");
  return html`<header><h1>${name(tool)}</h1></header>
${section("request", "Request", html`From ${callerLink(caller)} ${stateBadge(approval)}`, boundedTable(columns, asks))}
${section("arguments", "Arguments", "As they would be sent", args)}
${section("decision", "Decision", form ? html`It expires ${when(expiresAt)}` : "", form || note(approval.decisions.length > 0 ? decisionsOf(approval) : "None."))}`;
}

function all(request: PageRequest, { approvals }: OutputOf<"listApprovals">): Html {
  const { pending = [], others = [] } = Object.groupBy(approvals, ({ state }) =>
    state === "pending" ? "pending" : "others",
  );
  const review: Column<Approval> = {
    title: "Action",
    kind: "action",
    cell: ({ id }) => html`<a class="button" href="${link("approvals", { id })}">Review</a>`,
  };
  const decided: Column<Approval> = { title: "Decision", kind: "wide", cell: decisionsOf };
  return html`${section("pending", "Pending", "Open one to see its arguments, and to decide", pagedTable(request, [...COLUMNS, review], pending, { noun: "request", empty: "No call is waiting for approval." }))}
${section("earlier", "Earlier", "The audit log has every decision", pagedTable(request, [...COLUMNS, decided], others, { noun: "earlier request", empty: "There is none.", prefix: "earlier-" }))}`;
}

async function oneWithArguments(request: PageRequest, id: string, show: ShowArguments): Promise<Html> {
  const found = await request.read("getApproval", { id, arguments: "omit" });
  const { state: server } = request;
  const listed = async () => {
    const approvals = await approvalsOf({ server, store: server.store, config: server.gateway.context.config });
    const held = approvals.get(id);
    return held && (await show(approvals, held))?.content;
  };
  try {
    const args = found instanceof OperationError ? undefined : await listed();
    return shown(found, (approval) => one(request, approval, args));
  } catch (error) {
    if (error instanceof StoreUnavailable) return note("The store is unavailable. Try again.");
    throw error;
  }
}

export const approvalsPage: ConsolePage = async (request, show) => {
  const { id } = request.query;
  const content = id
    ? await oneWithArguments(request, id, show)
    : html`<header><h1>Approvals</h1><p class="lead">Calls that wait until a person allows them.</p></header>${shown(await request.read("listApprovals", { arguments: "omit" }), (listed) => all(request, listed))}`;
  return { title: "Approvals", content, refreshes: !id };
};
