import { StringDecoder } from "node:string_decoder";
import { html } from "hono/html";
import type { Approvals } from "../../gateway/approvals/approvals.ts";
import type { ApprovalRequest } from "../../gateway/approvals/request.ts";
import { showInvisible } from "../../runtime/printable.ts";
import { ArgumentReply, NO_ROOM, subarraysOf } from "./argument-reply.ts";
import type { Html } from "./site.ts";

const SLICE_BYTES = 16 * 1024;
/** What is nested deeper stays on one line, or a page could be hundreds of times as long as the arguments. */
const MAX_INDENTED_DEPTH = 10;
/** Stand for tags until the text is escaped. JSON has no raw tab or carriage return. */
const [NEXT_NAME, VALUE] = ["\t", "\r"];
const BREAKS = Array.from({ length: MAX_INDENTED_DEPTH + 1 }, (_, depth) => `\n${"  ".repeat(depth)}`);

/** Lays out the members of an object, as `JSON.stringify` wrote them, part by part. A line also breaks after each `\n`. */
class ArgumentLayout {
  #depth = 0;
  #isName = true;
  #isInString = false;
  #isEscaped = false;
  #hasJustOpened = false;

  of(part: string): string {
    let [text, from] = ["", 0];
    for (let at = 0; at < part.length; at++) {
      const char = part[at] as string;
      const shown = this.#isInString ? this.#inString(char) : this.#betweenStrings(char);
      if (shown === char) continue;
      text += part.slice(from, at) + shown;
      from = at + 1;
    }
    return text + part.slice(from);
  }

  #inString(char: string): string {
    const wasEscaped = this.#isEscaped;
    this.#isEscaped = !wasEscaped && char === "\\";
    if (wasEscaped) return char === "n" ? "n\n" : char;
    this.#isInString = char !== '"';
    return this.#isName && !this.#isInString ? "" : char;
  }

  #betweenStrings(char: string): string {
    const [depth, isFirst] = [this.#depth, this.#hasJustOpened];
    const lineBreak = BREAKS[depth] ?? "";
    this.#hasJustOpened = char === "{" || char === "[";
    this.#isInString = char === '"';
    if (this.#hasJustOpened) this.#depth++;
    if (char === "}" || char === "]") {
      this.#depth--;
      return isFirst || !lineBreak ? char : BREAKS[depth - 1] + char;
    }
    if (char === "," || char === ":") {
      if (depth > 0) return char + (char === "," ? lineBreak : " ");
      this.#isName = char === ",";
      return this.#isName ? NEXT_NAME : VALUE;
    }
    if (this.#isName) return "";
    return isFirst ? lineBreak + char : char;
  }
}

/** Every argument of a call, whole, for someone who decides whether it runs. As JSON, so that "600" differs from 600. */
export function* argumentList(json: Buffer): Generator<string> {
  if (json.length <= "{}".length) return yield "<p>None.</p>";
  const [decoder, layout] = [new StringDecoder(), new ArgumentLayout()];
  yield '<dl class="arguments"><dt>';
  for (const slice of subarraysOf(json.subarray(1, -1), SLICE_BYTES)) {
    const text = Bun.escapeHTML(layout.of(showInvisible(decoder.write(slice))));
    if (text) yield text.replaceAll(VALUE, "</dt><dd><pre>").replaceAll(NEXT_NAME, "</pre></dd><dt>");
  }
  yield "</pre></dd></dl>";
}

/** Gives what stands for a request's arguments in a page, or nothing if they are no longer kept. */
export type ShowArguments = (
  approvals: Approvals,
  request: ApprovalRequest,
) => Promise<{ content: Html; isShown: boolean } | undefined>;

const PAGE_FORMAT = {
  quote: "",
  parts: argumentList,
  cutShort:
    '</pre></dd></dl><p class="warning">This page was cut short, since it was not being read. Load it again.</p>',
};

/** A page that may show arguments, each once and in the order in which it asks for them. */
export function pageWithArguments(
  request: Request,
  reader: string,
  make: (show: ShowArguments) => Promise<Response>,
): Promise<Response> {
  const reply = new ArgumentReply(reader);
  const show: ShowArguments = async (approvals, held) => {
    const outcome = await reply.place(approvals, held);
    if (outcome === "gone") return undefined;
    const isShown = outcome === "placed";
    return { isShown, content: isShown ? html`${reply.mark}` : html`<p class="warning" role="alert">${NO_ROOM}</p>` };
  };
  return reply.respond(PAGE_FORMAT, () => make(show), request);
}
