import { endOfString, QUOTE } from "./json-spans.ts";

/** Below this length a message is cheaper to parse whole. */
export const OUTLINE_FROM = 32 * 1024;
const LONG_STRING = 1024;
const COMMA = 44;
/** The members of a result whose long strings are text or base64 for the client, and nothing that a proxy reads. */
const BULKY = new Set(['"content"', '"contents"', '"messages"']);

/** Where the object or array that opens at `open` closes. */
function endOfNesting(text: string, open: number): number {
  let depth = 0;
  for (let at = open; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = endOfString(text, at);
    else if ((code | 32) === 123) depth++;
    else if ((code | 32) === 125 && --depth === 0) return at;
  }
  return text.length;
}

/**
 * A large JSON-RPC message without the bulk of its result: `structuredContent` and the long strings of its content are
 * emptied. Parsing that is enough to route the reply, so the bulk is passed on without ever being parsed, or checked.
 * `result` is the result's whole text, if it is an object under a plainly spelled key.
 */
export function outline(text: string): { skeleton: string; result: string | undefined } {
  let [skeleton, copied, depth, resultStart] = ["", 0, 0, 0];
  let result: string | undefined;
  /** The message's and the result's current member, as quoted. */
  const keys: (string | undefined)[] = [];
  const empty = (open: number, close: number): void => {
    skeleton += text.slice(copied, open + 1);
    copied = close;
  };
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    const inResult = keys[1] === '"result"';
    if (code === QUOTE) {
      const end = endOfString(text, at);
      if (depth <= 2) keys[depth] ??= text.slice(at, end + 1);
      else if (inResult && end - at > LONG_STRING && BULKY.has(keys[2] ?? "")) empty(at, end);
      at = end;
    } else if ((code | 32) === 123) {
      if (inResult && depth === 2 && keys[2] === '"structuredContent"') {
        const end = endOfNesting(text, at);
        empty(at, end);
        at = end;
      } else if (++depth === 2) [keys[2], resultStart] = [undefined, at];
    } else if ((code | 32) === 125) {
      if (--depth === 1 && inResult) result = text.slice(resultStart, at + 1);
    } else if (code === COMMA && depth <= 2) keys[depth] = undefined;
  }
  return { skeleton: skeleton + text.slice(copied), result };
}
