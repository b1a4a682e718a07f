// The ways of reading a kept result that take a pass over all of it. They run on a worker.
import type { JSONValue } from "json-p3";
import { partsOf } from "../../../protocol/json-spans.ts";
import { unicodeEscape } from "../../../runtime/printable.ts";
import { asJsonArray, characterStart, trimmed } from "../json-bytes.ts";
import { comparable } from "./large-integers.ts";
import { type JsonPart, jsonBytes, type Page, parsedSize, sliceToFit } from "./pages.ts";

/** The bytes shown on each side of a match. */
const SURROUNDINGS = 300;

/** The text as it is, and as JSON writes it, with and without escapes for what is not ASCII. */
function spellingsOf(text: string): string[] {
  const escaped = JSON.stringify(text).slice(1, -1);
  const ascii = escaped.replace(/[^ -~]/g, unicodeEscape);
  return [...new Set([text, escaped, ascii])];
}

/** Matches from `offset` on, whatever their case, each with its surroundings. */
export function find(kept: Buffer, { wanted, offset, room }: { wanted: string; offset: number; room: number }): Page {
  const pattern = new RegExp(spellingsOf(wanted).map(RegExp.escape).join("|"), "gi");
  let at = characterStart(kept, offset);
  const text = kept.toString("utf8", at);
  const margin = Math.min(SURROUNDINGS, Math.floor(room / 4));
  const excerpts: string[] = [];
  let [index, count, shown, shownTo, left] = [0, 0, 0, 0, room];
  let nextOffset: number | undefined;
  for (const match of text.matchAll(pattern)) {
    count++;
    if (nextOffset !== undefined) continue;
    at += Buffer.byteLength(text.slice(index, match.index));
    index = match.index;
    const end = at + Buffer.byteLength(match[0]);
    // A match near the end of an excerpt gets one of its own, so that what follows it is shown too.
    if (end + margin / 2 > shownTo && shownTo < kept.length) {
      const [from, to] = [characterStart(kept, at - margin), characterStart(kept, end + margin)];
      const excerpt = `[offset ${from}] ${kept.toString("utf8", from, to)}`;
      left -= jsonBytes(excerpt) + 2;
      if (left < 0 && excerpts.length > 0) {
        nextOffset = at;
        continue;
      }
      excerpts.push(left < 0 ? sliceToFit(Buffer.from(excerpt), 0, room).text : excerpt);
      shownTo = to;
    }
    shown++;
  }
  return { text: excerpts.join("\n\n") || "No match.", note: `${shown} of ${count} matches`, nextOffset };
}

/** A value's own text, whose numbers are as they were written. Its parts are found when they are first asked for. */
class JsonText {
  #parts: Map<string | number, JsonText> | undefined;
  #unread: Iterator<[string | number, Buffer]> | undefined;

  constructor(readonly bytes: Buffer) {}

  part(key: string | number): JsonText {
    this.#parts ??= new Map();
    this.#unread ??= partsOf(this.bytes);
    // An object is read to its end, since the last of two equal keys counts.
    while (typeof key === "string" || key >= this.#parts.size) {
      const { done, value } = this.#unread.next();
      if (done) break;
      this.#parts.set(value[0], new JsonText(value[1]));
    }
    return this.#parts.get(key) as JsonText;
  }
}

/** A page of the JSON array of what a JSONPath selects. `offset` counts in that array's text. */
export async function select(
  kept: Buffer,
  options: { path: string; jsonPart: JsonPart; offset: number; room: number; maxParsed: number },
): Promise<Page | { problem: string }> {
  const { jsonPart, offset, room, maxParsed } = options;
  const { jsonpath, JSONPathError } = await import("json-p3");
  const part = kept.subarray(jsonPart.start, jsonPart.end);
  const json = (jsonPart.isSequence && asJsonArray(part)) || part;
  if (parsedSize(json) > maxParsed)
    return { problem: "this result is too large to query in the memory at hand (limits.memory). Use find." };
  const root = new JsonText(trimmed(json));
  /** The array's text from `dropped` on, as far as this page needs it. */
  let [output, dropped, length, count] = ["", 0, 0, 0];
  const write = (text: string): void => {
    length += Buffer.byteLength(text);
    if (length <= offset) dropped = length;
    else output += text;
  };
  try {
    const { path, value } = comparable(json.toString(), options.path);
    write("[");
    for (const { location } of jsonpath.compile(path).lazyQuery(value as JSONValue)) {
      write(
        (count++ > 0 ? "," : "") + location.reduce((value: JsonText, key) => value.part(key), root).bytes.toString(),
      );
      if (length > offset + room) break;
    }
    write("]");
  } catch (error) {
    if (!(error instanceof JSONPathError)) throw error;
    return {
      problem: `"path" must be a JSONPath (RFC 9535), such as $.rows[?@.id == 7]: ${error.message.slice(0, 200)}`,
    };
  }
  const { text, end } = sliceToFit(Buffer.from(output), offset - dropped, room);
  const nextOffset = dropped + end < length ? dropped + end : undefined;
  const note = nextOffset === undefined && offset === 0 ? `${count} selected` : "Part of the array of selected values";
  return { text, note, nextOffset };
}
