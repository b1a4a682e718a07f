import { html } from "hono/html";
import { indentedJson } from "../../../runtime/printable.ts";
import type { Html } from "../../../signin/pages/site.ts";
import type { OutputOf } from "../../api/table.ts";
import { badge, name, note, type Tone } from "../components.ts";
import { displayText, fieldTitle, formatBytes, formatMs, formatNumber, link } from "../format.ts";
import { changeButton } from "../forms.ts";
import type { PageRequest } from "../page.ts";
import { textWithTimes, timeElement } from "../time.ts";

type Call = OutputOf<"listCalls">["calls"][number];

const MAX_VALUE_LENGTH = 4000;

const OUTCOME_WORDS: Record<string, [Tone, string]> = {
  ok: ["good", "ok"],
  tool_error: ["warn", "tool error"],
  input_required: ["plain", "asked the user"],
  cancelled: ["plain", "cancelled"],
  approval: ["warn", "needs approval"],
  invalid: ["bad", "invalid request"],
  unknown: ["bad", "unknown tool"],
  budget: ["bad", "over budget"],
  loop: ["bad", "in a loop"],
  policy: ["bad", "denied by policy"],
  sign_in: ["bad", "needs sign-in"],
  timeout: ["bad", "timed out"],
};

export const outcomeWords = (outcome: string): [Tone, string] =>
  OUTCOME_WORDS[outcome] ?? ["bad", displayText(outcome.replaceAll("_", " "))];

export const outcomeBadge = (outcome: string): Html => badge(...outcomeWords(outcome));

const FACT_TITLES: Record<string, string> = {
  operator: "Run by",
  approver: "Approved by",
  approval: "Request for approval",
  observed: "Would be refused by",
  resultBytes: "Result",
  traceId: "Trace",
  call: "Call id",
  argumentsDigest: "Digest of the arguments",
  argumentsTruncated: "Arguments cut short",
};

function factText(field: string, value: unknown): string {
  if (field === "resultBytes") return formatBytes(Number(value));
  if (value === true) return "yes";
  return typeof value === "string" ? value : Array.isArray(value) ? value.join(", ") : JSON.stringify(value);
}

/** All that the row and the rest of its details do not show. */
function facts(call: Call): Html[] {
  const { v, time, caller, id, outcome, reason, durationMs, waitMs, upstreamMs, cost, arguments: _, ...rest } = call;
  return Object.entries(rest).flatMap(([field, value]) => {
    const text = field === "method" && /^(tools\/call|credential)$/.test(`${value}`) ? "" : factText(field, value);
    const title = FACT_TITLES[field] ?? fieldTitle(field);
    return text ? [html`<div><dt>${title}</dt><dd>${displayText(text, MAX_VALUE_LENGTH)}</dd></div>`] : [];
  });
}

function timing({ durationMs, waitMs, upstreamMs }: Call): Html | false {
  if (!durationMs || waitMs === undefined || upstreamMs === undefined) return false;
  const parts = [
    ["warn", "waiting to be sent", 0, waitMs],
    ["accent", "at the upstream", waitMs, upstreamMs],
    ["plain", "on the result", waitMs + upstreamMs, Math.max(0, durationMs - waitMs - upstreamMs)],
  ] as const;
  const percent = (ms: number): string => `${((100 * ms) / durationMs).toFixed(2)}%`;
  return html`<div class="timing">
    <svg aria-hidden="true">${parts.map(([tone, , from, ms]) => html`<rect class="${tone}" x="${percent(from)}" width="${percent(ms)}" height="100%"/>`)}</svg>
    <p class="legend">${parts.map(([tone, words, , ms]) => html`<span class="${tone}">${formatMs(ms)} ${words}</span>`)}</p>
  </div>`;
}

function nextSteps(request: PageRequest, { time, caller, id, outcome, budget, session, method }: Call): Html {
  const to = (address: string, text: string): Html => html`<a class="button" href="${address}">${text}</a>`;
  const isGrantable = outcome === "budget" && request.mayChange;
  return html`<div class="buttons">
    ${isGrantable && to(`${link("caller", { id: caller, budget })}#budgets`, "Grant more")}
    ${method === "credential" && request.mayChange && to(`${link("caller", { id: caller })}#keys`, "Issue a new key")}
    ${outcome === "loop" && changeButton(request, "resetLoops", { caller }, "Reset loop counts")}
    ${to(link("caller", { id: caller }), "Open the caller")}
    ${method === "tools/call" && to(link("explain", { caller, tool: id, call: time, outcome }), "Explain")}
    ${session && to(link("calls", { session }), "Calls of this session")}
    ${session && changeButton(request, "createSuspension", { caller, session }, "Suspend this session", "Suspend until lifted")}
  </div>`;
}

function callBadge({ method, outcome, rule }: Call): Html {
  if (method === "credential") return badge("bad", "key refused");
  // A caller is told that a tool which it may not use does not exist.
  return outcome === "unknown" && rule ? badge("bad", "hidden by policy") : outcomeBadge(outcome);
}

function callRow(request: PageRequest, call: Call): Html {
  const { time, caller, id, method, reason, cost = 0, durationMs } = call;
  const args = call.arguments !== undefined && displayText(indentedJson(call.arguments), MAX_VALUE_LENGTH);
  return html`<details class="call"><summary>
      ${timeElement(time, "second")}
      <b>${name(caller)}</b>
      <code>${method === "credential" ? "(any request)" : name(id)}</code>
      <span>${callBadge(call)}</span>
      <span>${formatNumber(cost)}</span>
      <span>${formatMs(durationMs)}</span>
    </summary>
    <div class="stack">
      ${reason && html`<p class="reason">${textWithTimes(reason, MAX_VALUE_LENGTH)}</p>`}
      ${timing(call)}
      <dl class="facts">${facts(call)}${args && html`<div><dt>Arguments</dt><dd><pre>${args}</pre></dd></div>`}</dl>
      ${nextSteps(request, call)}
    </div>
  </details>`;
}

/** Each call opens to its reason, where its time went, and the rest of its audit line. */
export function callList(request: PageRequest, calls: Call[], empty: string): Html {
  if (calls.length === 0) return note(empty);
  const titles = ["Time", "Caller", "Tool", "Outcome", "Cost", "Took"].map((title) => html`<span>${title}</span>`);
  return html`<div class="call-titles" aria-hidden="true">${titles}</div>${calls.map((call) => callRow(request, call))}`;
}
