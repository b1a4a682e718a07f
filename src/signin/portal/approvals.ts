import { html } from "hono/html";
import { type Approvals, NotDecided } from "../../gateway/approvals/approvals.ts";
import {
  APPROVALS_PATH,
  type ApprovalRequest,
  type ApprovalState,
  approvalState,
  describeApprovers,
  isShownTo,
  MAX_DECISION_REASON,
  type Need,
  needsFor,
  underConfig,
  unmetNeeds,
} from "../../gateway/approvals/request.ts";
import { SignInError } from "../errors.ts";
import { pageWithArguments, type ShowArguments } from "../pages/arguments.ts";
import type { Html } from "../pages/site.ts";
import { displayText } from "../pages/text.ts";
import { badge } from "../pages/tones.ts";
import { card, localTime } from "./parts.ts";
import type { Portal, Visit } from "./portal.ts";

/** On the list, so many requests of up to this size are shown whole. The others are links to their own pages. */
const MAX_WHOLE = 20;
const MAX_WHOLE_BYTES = 32 * 1024;
const MAX_LINKS = 200;

const BADGES: Record<ApprovalState, Html> = {
  pending: badge("warn", "Waiting for approval"),
  approved: badge("good", "Approved, not run yet"),
  used: badge("good", "Approved and sent"),
  denied: badge("bad", "Denied"),
  cancelled: badge("plain", "Withdrawn"),
  expired: badge("plain", "Expired"),
};

const pathOf = (id: string): string => `${APPROVALS_PATH}/${id}`;
const linkTo = (visit: Visit, path: string): string =>
  visit.url(path + (visit.by === "key" && visit.context.config.auth?.signIn ? "?with=key" : ""));

/** What this visitor may see, newest first. */
function requestsOf({ context: { approvals, config }, caller }: Visit) {
  const all = (approvals?.all() ?? []).map((request) => underConfig(request, config));
  const {
    waiting = [],
    own = [],
    others = [],
  } = Object.groupBy(all, (request) => {
    if (approvalState(request) === "pending" && needsFor(request, caller).length > 0) return "waiting";
    if (request.caller === caller.id) return "own";
    return request.decisions.some(({ by }) => by === caller.id) ? "others" : "hidden";
  });
  return { waiting, own, others };
}

function needPart({ caller }: Visit, request: ApprovalRequest, need: Need): Html {
  const { source, reason, approvers, causes = [] } = need;
  const isOwn = caller.id === request.caller;
  const who = describeApprovers(need, request.caller);
  const earlier = causes.map(
    ({ label, by, at }) =>
      html`<li><code>${displayText(by)}</code> ${badge("plain", displayText(label))} ${localTime(at)}</li>`,
  );
  return html`<dt>Asked for by ${source}</dt><dd>${!(isOwn && approvers) && html`<p>${displayText(reason, 1000)}</p>`}
<p>Needs ${isOwn && !approvers ? "your approval" : html`the approval of ${displayText(who, 1000)}`}.</p></dd>
${earlier.length > 0 && html`<dt>Because of these earlier calls</dt><dd><ul>${earlier}</ul></dd>`}`;
}

/** The request knows only the keys that made this call, and an agent can read another client's. */
const mayBeOwnAgent = async (visit: Visit, { caller }: ApprovalRequest, isFinal = false): Promise<boolean> =>
  caller === visit.caller.id && visit.mayBeAgent(isFinal);

async function decisionForm(visit: Visit, request: ApprovalRequest, isReadable: boolean): Promise<Html | false> {
  if (approvalState(request) !== "pending") return false;
  const rules = needsFor(request, visit.caller).map(({ rule }) => rule);
  if (rules.length === 0 || (await mayBeOwnAgent(visit, request))) {
    if (visit.caller.id !== request.caller) return false;
    return unmetNeeds(request).every(({ approvers }) => approvers)
      ? html`<p class="warning">This is your own call, so someone else must decide. Send them this page's address.</p>`
      : html`<p class="warning">You signed in with a credential that your agent holds too, so it cannot decide this call.
${request.maySignIn ? "Sign out, and sign in with your account" : "Sign in with a second key of yours that no client has"}, or ask an operator.</p>`;
  }
  // In an input field, Enter would approve.
  const fields = html`<label>Reason, which the caller is told with a denial
<textarea name="reason" rows="2" maxlength="${MAX_DECISION_REASON}"></textarea></label>
${isReadable && html`<button class="primary" name="decision" value="approve">Approve</button>`}
<button name="decision" value="deny">Deny</button>`;
  return visit.form(pathOf(request.id), fields, rules);
}

async function whole(visit: Visit, approvals: Approvals, request: ApprovalRequest, show: ShowArguments): Promise<Html> {
  const { caller, needs, decisions, createdAt, expiresAt, sentBefore } = request;
  const state = approvalState(request);
  const args = await show(approvals, request);
  const decided = decisions.map(
    ({ decision, by, at, reason }) => html`<dt>${decision === "approve" ? "Approved" : "Denied"} by</dt>
<dd>${displayText(by)}, ${localTime(at)}${reason && html`<p>${displayText(reason, MAX_DECISION_REASON)}</p>`}</dd>`,
  );
  const isOpen = state === "pending" || state === "approved";
  const gone = isOpen ? "They can no longer be read. The caller must make the call again." : "They are no longer kept.";
  return html`<div class="approval">${BADGES[state]}
<dl><dt>Caller</dt><dd><b>${displayText(caller, 512)}</b></dd>
<dt>Requested</dt><dd>${localTime(createdAt)}${isOpen && html`, expires ${localTime(expiresAt)}`}</dd>
${needs.map((need) => needPart(visit, request, need))}${decided}</dl>
${sentBefore !== undefined && html`<p class="warning">The same call was already approved and sent, ${localTime(sentBefore)}.</p>`}
<h3>Arguments</h3>${args?.content ?? html`<p class="faint">${gone}</p>`}
${await decisionForm(visit, request, args?.isShown === true)}
${state === "approved" && html`<p class="faint">It runs once, when the caller's client next waits for it or repeats it.</p>`}</div>`;
}

function links(visit: Visit, requests: ApprovalRequest[], max = MAX_LINKS): Html {
  const rows = requests.slice(0, max).map((request) => {
    const { id, tool, caller, createdAt } = request;
    return html`<li class="row"><p><a href="${linkTo(visit, pathOf(id))}">${displayText(tool)}</a><br>
<span class="faint">${displayText(caller)}, ${localTime(createdAt)}</span></p>${BADGES[approvalState(request)]}</li>`;
  });
  return html`<ul>${rows}</ul>${requests.length > max && html`<p class="faint">And ${requests.length - max} more.</p>`}`;
}

async function list(visit: Visit, show: ShowArguments): Promise<Response> {
  const { approvals } = visit.context;
  await approvals?.refresh();
  const { waiting, own, others } = requestsOf(visit);
  const first = waiting.filter(({ bytes }) => bytes <= MAX_WHOLE_BYTES).slice(0, MAX_WHOLE);
  const cards = [];
  for (const request of first)
    cards.push(approvals && card(request.id, displayText(request.tool), await whole(visit, approvals, request, show)));
  const lists = [
    [
      "waiting",
      first.length > 0 ? "Also waiting for you" : "Waiting for you",
      waiting.filter((each) => !first.includes(each)),
    ],
    ["own", "Your requests", own],
    ["decided", "Decided by you", others],
  ] as const;
  return visit.page(
    "Approvals",
    html`${waiting.length === 0 && html`<p>Nothing is waiting for your approval.</p>`}${cards}
${lists.map(([id, title, requests]) => requests.length > 0 && card(id, title, links(visit, requests)))}`,
  );
}

/** To someone who may not see a request, it does not exist. */
async function requested(visit: Visit): Promise<{ approvals: Approvals; request: ApprovalRequest } | undefined> {
  const { approvals, config } = visit.context;
  await approvals?.refresh();
  const stored = approvals?.get(visit.c.req.param("id") ?? "");
  const request = stored && underConfig(stored, config);
  return approvals && request && isShownTo(request, visit.caller) ? { approvals, request } : undefined;
}

const unknown = (visit: Visit): Promise<Response> =>
  visit.dialog("No such request", html`<p>It expired long ago, or you are not one of its approvers.</p>`, 404);

const withArguments = (visit: Visit, page: (visit: Visit, show: ShowArguments) => Promise<Response>) =>
  pageWithArguments(visit.c.req.raw, visit.caller.id, (show) => page(visit, show));

async function one(visit: Visit, show: ShowArguments, problem?: NotDecided): Promise<Response> {
  const found = await requested(visit);
  if (!found) return unknown(visit);
  return visit.dialog(
    displayText(found.request.tool),
    html`${problem && html`<p class="warning" role="alert">Nothing was changed. ${problem.message}</p>`}
${await whole(visit, found.approvals, found.request, show)}<p><a href="${linkTo(visit, APPROVALS_PATH)}">All requests</a></p>`,
    problem && (problem.why === "forbidden" ? 403 : 409),
  );
}

async function decide(visit: Visit, fields: URLSearchParams, rules: string[]): Promise<Response> {
  const found = await requested(visit);
  if (!found) return unknown(visit);
  const { id } = found.request;
  const decision = fields.get("decision");
  if (decision !== "approve" && decision !== "deny") throw new SignInError("invalid_request", "Press Approve or Deny.");
  const reason = fields.get("reason")?.replaceAll("\r\n", "\n").trim().slice(0, MAX_DECISION_REASON).toWellFormed();
  try {
    if (await mayBeOwnAgent(visit, found.request, true))
      throw new NotDecided("forbidden", "A client has used this credential.");
    await found.approvals.decide(id, visit.caller, { decision, reason, rules }, visit.context.config);
  } catch (error) {
    if (error instanceof NotDecided) return withArguments(visit, (_, show) => one(visit, show, error));
    throw error;
  }
  return visit.c.redirect(linkTo(visit, pathOf(id)), 303);
}

/** For a person's own page: what waits for them, and their latest requests. */
export function approvalsCard(visit: Visit): Html | undefined {
  if (visit.isStranger) return undefined;
  const { waiting, own } = requestsOf(visit);
  const shown = [...waiting, ...own];
  const note = html`<a href="${linkTo(visit, APPROVALS_PATH)}">${waiting.length} waiting for you</a>`;
  return shown.length > 0 ? card("approvals", "Approvals", links(visit, shown, 5), note) : undefined;
}

export function addApprovalPages(portal: Portal): void {
  portal.get(APPROVALS_PATH, (visit) => withArguments(visit, list));
  portal.get(pathOf(":id"), (visit) => withArguments(visit, one));
  portal.post(pathOf(":id"), decide);
}
