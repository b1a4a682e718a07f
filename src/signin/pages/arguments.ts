import { html } from "hono/html";
import type { JsonObject } from "../../protocol/json.ts";
import { indentedJson, showInvisible } from "../../runtime/printable.ts";
import type { Html } from "./site.ts";

/** As JSON, so that "600" differs from 600. A line also breaks after each `\n`. */
const textOf = (value: unknown): string =>
  showInvisible(indentedJson(value)).replace(/\\./g, (pair) => (pair === "\\n" ? "\\n\n" : pair));

/** Every argument of a call, whole, for someone who decides whether it runs. */
export function argumentList(args: JsonObject): Html {
  const rows = Object.entries(args).map(
    ([name, value]) => html`<dt>${textOf(name).slice(1, -1)}</dt><dd><pre>${textOf(value)}</pre></dd>`,
  );
  return rows.length > 0 ? html`<dl class="arguments">${rows}</dl>` : html`<p>None.</p>`;
}
