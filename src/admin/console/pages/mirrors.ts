import { html } from "hono/html";
import type { Html } from "../../../signin/pages/site.ts";
import type { OutputOf } from "../../api/table.ts";
import { badge, boundedTable, type Column, MAX_ROWS, name, note, section } from "../components.ts";
import { displayError, formatCount, formatMs, formatNumber, timeAgo } from "../format.ts";
import { type ConsolePage, shown } from "../page.ts";

type MirrorReport = OutputOf<"listMirrors">["mirrors"][number];
type Tool = MirrorReport["tools"][number];
type Difference = NonNullable<MirrorReport["lists"]>[number];

/** @limit The least rows of each table on the page of mirrors, where several share the 500 | It says how many more there are */
const MIN_ROWS = 20;
const SHOWN_PATHS = 8;
const SHOWN_NAMES = 30;
const ITEMS = {
  instructions: "Instructions",
  tools: "Tool",
  prompts: "Prompt",
  resources: "Resource",
  resourceTemplates: "Resource template",
  skills: "Skill",
};
const CHANGES = {
  missing: badge("bad", "Missing at the candidate"),
  added: badge("plain", "Only at the candidate"),
  changed: badge("warn", "Differs"),
};

const timeCell = (times: Tool["upstreamMs"]): Html | string =>
  times ? html`${formatMs(times.median)}<small>95%: ${formatMs(times.p95)}</small>` : "";

const countCell = (count: number, tone: "bad" | "warn"): Html | string =>
  count > 0 ? badge(tone, formatNumber(count)) : "0";

function pathsCell(paths: { path: string; count?: number }[]): Html {
  const lines = paths
    .slice(0, SHOWN_PATHS)
    .map(
      ({ path, count }) => html`<div><code>${name(path)}</code>${count && ` in ${formatCount(count, "call")}`}</div>`,
    );
  const more = paths.length - SHOWN_PATHS;
  return html`${lines}${more > 0 && html`<small>and ${formatCount(more, "more path")}</small>`}`;
}

const TOOL_COLUMNS: Column<Tool>[] = [
  { title: "Tool", cell: ({ tool }) => html`<b>${name(tool)}</b>` },
  { title: "Agreed", kind: "number", cell: ({ same }) => formatNumber(same) },
  { title: "Differed", kind: "number", cell: ({ different }) => countCell(different, "bad") },
  { title: "Failed", kind: "number", cell: ({ failed }) => countCell(failed, "warn") },
  { title: "Skipped", kind: "number", cell: ({ skipped }) => formatNumber(skipped) },
  { title: "Upstream", kind: "number", cell: ({ upstreamMs }) => timeCell(upstreamMs) },
  { title: "Candidate", kind: "number", cell: ({ candidateMs }) => timeCell(candidateMs) },
  {
    title: "Where they differ",
    kind: "wide",
    cell: ({ paths, lastDifferentAt: at }) =>
      html`${pathsCell(paths)}${at && html`<small>The last one ${timeAgo(Date.parse(at))}</small>`}`,
  },
];

const LIST_COLUMNS: Column<Difference>[] = [
  { title: "Item", cell: (item) => html`<b>${name(item.name)}</b><small>${ITEMS[item.list]}</small>` },
  { title: "Difference", cell: ({ change }) => CHANGES[change] },
  { title: "Where", kind: "wide", cell: ({ paths }) => pathsCell(paths.map((path) => ({ path }))) },
];

function namesNote(opening: string, names: string[]): Html | false {
  const more = names.length > SHOWN_NAMES ? `, and ${formatNumber(names.length - SHOWN_NAMES)} more` : "";
  const first = names.slice(0, SHOWN_NAMES).map((one, at) => html`${at > 0 && ", "}<code>${name(one)}</code>`);
  return names.length > 0 && note(html`${opening}: ${first}${more}.`);
}

function mirrorSections(mirror: MirrorReport, maxRows: number): Html {
  const { upstream, url, state, lastError, since, tools, notCalled, notMirrored, lists } = mirror;
  const health = badge(state === "up" ? "good" : state === "connecting" ? "plain" : "bad", state);
  const hint = html`${health} <code>${name(url)}</code>${since && `, first call ${timeAgo(Date.parse(since))}`}`;
  const calls = html`${boundedTable(TOOL_COLUMNS, tools, "No call has been mirrored yet.", maxRows)}
    ${lastError && note(`The candidate last failed ${timeAgo(Date.parse(lastError.time))}: ${displayError(lastError.message)}`)}
    ${namesNote("Not called yet", notCalled)}
    ${namesNote("Not mirrored, since they may write and mirror.tools does not name them", notMirrored)}`;
  const empty = lists ? "The two servers list the same." : "The lists are compared once both servers have given them.";
  const differences = boundedTable(LIST_COLUMNS, lists ?? [], empty, maxRows);
  return html`${section(`calls-${upstream}`, `${upstream}: answers`, hint, calls)}
    ${section(`lists-${upstream}`, `${upstream}: lists`, "What would change for clients", differences)}`;
}

export const mirrorsPage: ConsolePage = async ({ read }) => ({
  title: "Mirrors",
  refreshes: true,
  content: html`<header><h1>Mirrors</h1><p class="lead">Whether a candidate answers as the present server does.</p></header>${shown(
    await read("listMirrors"),
    ({ mirrors }) =>
      mirrors.length > 0
        ? html`${mirrors.map((mirror) => mirrorSections(mirror, Math.max(MIN_ROWS, Math.floor(MAX_ROWS / mirrors.length))))}`
        : note(
            html`No upstream has a mirror. To see whether a new server answers as the present one does, give the upstream <code>mirror: { url: … }</code> in the config.`,
          ),
  )}`,
});
