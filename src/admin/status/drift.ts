import { html } from "hono/html";
import type { Drift } from "../../catalog/lock.ts";
import { badge, type Column, note, section, table } from "./parts.ts";
import { type Html, number, shown } from "./text.ts";

const MAX_ROWS = 500;
const MAX_FIELDS = 8;
const MAX_VALUE_LENGTH = 300;
/** Of the text that two long values share at their start, this much is kept. */
const CONTEXT = 60;

const spelled = (value: unknown): string => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));

/** Long values are shown from near their first difference: an addition at the end must not fall to the cut. */
function difference({ field, before, after }: Drift["fields"][number]): Html {
  const [was = "", now = ""] = [before, after].map((value) => shown(spelled(value), Number.POSITIVE_INFINITY));
  let same = 0;
  while (same < was.length && was[same] === now[same]) same++;
  const from = same > 2 * CONTEXT ? same - CONTEXT : 0;
  const excerpt = (text: string): string => `${from > 0 ? "…" : ""}${shown(text.slice(from), MAX_VALUE_LENGTH)}`;
  return html`<div class="change"><code>${shown(field, 40)}</code>
    <div>${was && html`<del>${excerpt(was)}</del>`}${now && html`<ins>${excerpt(now)}</ins>`}</div></div>`;
}

function differences({ change, fields }: Drift): Html {
  const telling = change === "new" ? fields.filter(({ field }) => field === "description") : fields;
  const more = telling.length - MAX_FIELDS;
  return html`${telling.slice(0, MAX_FIELDS).map(difference)}${more > 0 && html`<small>and ${more} more fields</small>`}`;
}

export function driftSection(drift: Drift[], blocks: boolean): Html {
  const effect = ({ change }: Drift): Html =>
    blocks && change !== "removed" ? badge("bad", `${change}, held`) : badge("warn", change);
  const columns: Column<Drift>[] = [
    {
      title: "Tool",
      cell: ({ upstream, tool }) =>
        html`<code>${shown(tool === undefined ? `${upstream} (instructions)` : `${upstream}/${tool}`)}</code>`,
    },
    { title: "Change", cell: effect },
    { title: "Difference", cell: differences },
  ];
  const more = drift.length - MAX_ROWS;
  const body = html`${table(columns, drift.slice(0, MAX_ROWS))}${more > 0 && note(`And ${number(more)} more.`)}`;
  return section("drift", "Lock drift", "Review with switchyard lock --check, accept with switchyard lock", body);
}
