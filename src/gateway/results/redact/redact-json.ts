import { isUtf8 } from "node:buffer";
import { isNumberPart } from "../../../protocol/json.ts";
import { afterSpace, closes, endOfString, opens, QUOTE } from "../../../protocol/json-spans.ts";
import { asJsonArray, characterStart, decodeString, isJson, writtenOffsets } from "../json-bytes.ts";
import type { Detector } from "./detector.ts";

/** How many matches each rule had. */
export type MatchCounts = Map<string, number>;

interface Match {
  start: number;
  end: number;
  name: string;
}

interface Edit {
  start: number;
  end: number;
  text: string;
}

/** How many times over JSON may be inside a string. Each level costs one more pass. */
const MAX_LEVELS = 6;
const COLON = 58;
const ESCAPE = /\\(?:u[\da-fA-F]{4}|["\\/bfnrt])/g;
const MAX_CLEAN_KEYS = 10_000;
/** A longer string is never decoded whole. It is matched a window at a time, with what stands on either side. */
const WINDOW = 256 * 1024;
const [BEFORE, AFTER] = [1024, 32 * 1024];

/** The members of a message in which keys and numbers are the protocol's own. */
const STRUCTURE = new Set(["content", "contents", "messages", "inputRequests", "completion"]);
/** Words of the protocol, ids that the client must send back, and base64, which a replacement would corrupt. */
const VERBATIM = new Set(
  "type mimeType role audience method mode level status resultType cacheScope requestState progressToken taskId blob data".split(
    " ",
  ),
);

/** Whether a key or a value, under this path of keys, is the protocol's and not the upstream's to choose. */
function isProtocol(path: readonly string[], depth: number, isText: boolean): boolean {
  const [member = ""] = path;
  // The `data` of an error or a log line is anything.
  if (member === "data" || member === "structuredContent" || path.includes("_meta")) return false;
  return (depth === 1 || STRUCTURE.has(member)) && (!isText || VERBATIM.has(path.at(-1) ?? ""));
}

/** Undefined if there are no edits. They may be millions, so they are written as they come, and not held. */
function apply(bytes: Buffer, edits: Iterable<Edit>): Buffer | undefined {
  let output: Buffer<ArrayBuffer> | undefined;
  let from = 0;
  let length = 0;
  for (const { start, end, text } of edits) {
    const needed = length + (start - from) + 3 * text.length + (bytes.length - end);
    output ??= Buffer.from(new ArrayBuffer(needed));
    // Unlike a copy, a transfer frees the old bytes at once.
    if (needed > output.length) output = Buffer.from(output.buffer.transfer(Math.ceil(needed * 1.25)));
    length += bytes.copy(output, length, from, start);
    length += output.write(text, length);
    from = end;
  }
  return output?.subarray(0, length + bytes.copy(output, length, from));
}

/** What `find` matches in a text of any length, by byte offsets and in order. */
function* inWindows(bytes: Buffer, find: (text: string) => Match[]): Generator<Match> {
  for (let [from, after] = [0, AFTER]; from < bytes.length; ) {
    const [first, last] = [characterStart(bytes, from - BEFORE), characterStart(bytes, from + WINDOW + after)];
    const text = bytes.toString("utf8", first, last);
    let [index, offset] = [0, first];
    const matches = find(text)
      .sort((a, b) => a.start - b.start)
      .map(({ start, end, name }) => {
        offset += Buffer.byteLength(text.slice(index, start));
        index = start;
        return { start: offset, end: offset + Buffer.byteLength(text.slice(start, end)), name };
      })
      .filter(({ start }) => start >= from && start < from + WINDOW);
    // A match that reaches the window's end may go on.
    if (last < bytes.length && matches.some(({ end }) => end === last)) after *= 4;
    else {
      yield* matches;
      [from, after] = [Math.max(from + WINDOW, (matches.at(-1)?.end ?? 0) - BEFORE), AFTER];
    }
  }
}

/** Both in order of their starts, without the matches that start inside an edit. */
function* interleaved(edits: Iterable<Edit>, matches: Iterator<Match>): Generator<Edit | Match> {
  let match = matches.next();
  for (const edit of edits) {
    for (; !match.done && match.value.start < edit.end; match = matches.next())
      if (match.value.start < edit.start) yield match.value;
    yield edit;
  }
  for (; !match.done; match = matches.next()) yield match.value;
}

/** The text with one level of JSON's escapes undone, and the way back to positions in the original. */
function unescaped(text: string): { plain: string; original(at: number): number } {
  const [positions, shifts] = [[-1], [0]];
  let shift = 0;
  const plain = text.replace(ESCAPE, (written, at: number) => {
    positions.push(at - shift);
    shift += written.length - 1;
    shifts.push(shift);
    return JSON.parse(`"${written}"`) as string;
  });
  const original = (at: number): number => {
    let [before, after] = [0, positions.length];
    while (after - before > 1) {
      const middle = (before + after) >> 1;
      if ((positions[middle] as number) < at) before = middle;
      else after = middle;
    }
    return at + (shifts[before] as number);
  };
  return { plain, original };
}

class Redactor {
  readonly counts: MatchCounts = new Map();
  /** For each level, keys that hold no match. Rows repeat the same few. */
  readonly #cleanKeys: Set<string>[] = [];
  readonly #minLength: number;

  constructor(
    private readonly detectors: readonly Detector[],
    private readonly keepsUris: boolean,
  ) {
    this.#minLength = Math.min(...detectors.map(({ minLength }) => minLength));
  }

  /** Each string and number is matched by itself, so no replacement can reach the syntax around it. */
  *editsInJson(json: Buffer, level: number): Generator<Edit> {
    /** The keys above the current place, and for each open container how many there were outside it. */
    const path: string[] = [];
    const outside: number[] = [];
    const keys = new Map<string, number>();
    for (let at = 0; at < json.length; at++) {
      const start = at;
      const byte = json[at] as number;
      if (opens(byte)) outside.push(path.length);
      else if (closes(byte)) path.length = outside.pop() ?? 0;
      else if (byte === QUOTE) {
        at = endOfString(json, at);
        const isKey = json[afterSpace(json, at + 1)] === COLON;
        if (isKey) path.length = outside.at(-1) ?? 0;
        else if (at - start - 1 < this.#minLength) continue;
        const isSkipped = level === 0 && isProtocol(path, outside.length, !isKey);
        if (isSkipped && !isKey) continue;
        if (at - start > WINDOW && !isKey) {
          const written = json.subarray(start + 1, at);
          const offsetOf = writtenOffsets(written);
          for (const edit of this.#editsInText(decodeString(written), level)) {
            const text = JSON.stringify(edit.text).slice(1, -1);
            yield { start: start + 1 + offsetOf(edit.start), end: start + 1 + offsetOf(edit.end), text };
          }
          continue;
        }
        const written = json.toString("utf8", start + 1, at);
        const text = written.includes("\\") ? (JSON.parse(`"${written}"`) as string) : written;
        let clean = isSkipped ? text : isKey ? this.#redactKey(text, level) : this.#redact(text, level, path.at(-1));
        if (isKey) path.push(text);
        if (clean === text) continue;
        if (this.keepsUris && level === 0 && path[0] === "structuredContent" && URL.canParse(text))
          clean = clean.replace(/\[(redacted:[\w.-]+)\]/g, "%5B$1%5D");
        // Keys that become equal would hide each other's values.
        const number = isKey ? keys.getOrInsert(text, keys.size + 1) : 1;
        if (number > 1) clean += `#${number}`;
        yield { start, end: at + 1, text: JSON.stringify(clean) };
      } else if (byte === 45 || (byte >= 48 && byte <= 57)) {
        while (isNumberPart(json[at + 1] ?? 0)) at++;
        if (at + 1 - start < this.#minLength) continue;
        const text = json.toString("latin1", start, at + 1);
        const clean = level === 0 && isProtocol(path, outside.length, false) ? text : this.#redact(text, level);
        if (clean !== text) yield { start, end: at + 1, text: JSON.stringify(clean) };
      }
    }
  }

  #redactKey(key: string, level: number): string {
    this.#cleanKeys[level] ??= new Set();
    const known = this.#cleanKeys[level];
    if (key.length < this.#minLength || known.has(key)) return key;
    const clean = this.#redact(key, level);
    if (clean === key && known.size < MAX_CLEAN_KEYS) known.add(key);
    return clean;
  }

  #redact(text: string, level: number, key?: string): string {
    // Most strings are neither JSON nor hold a match, and need no bytes.
    if (!/^\s*["[{]/.test(text) && this.#matchesAtAnyLevel(text, level, key).length === 0) return text;
    const bytes = Buffer.from(text);
    return apply(bytes, this.#editsInText(bytes, level, key))?.toString() ?? text;
  }

  #editsInText(bytes: Buffer, level: number, key?: string): Generator<Edit> {
    if (level >= MAX_LEVELS || !(isJson(bytes) || asJsonArray(bytes)))
      return this.#merge(inWindows(bytes, (text) => this.#matchesAtAnyLevel(text, level, key)));
    // What is left to find runs across strings, such as a credential that is itself JSON.
    const across = inWindows(bytes, (text) =>
      this.#matches(text).filter(({ start, end }) => text.slice(start, end).includes('"')),
    );
    return this.#merge(interleaved(this.editsInJson(bytes, level + 1), across));
  }

  #matches(text: string, key?: string): Match[] {
    const matches: Match[] = [];
    for (const { name, minLength, find } of this.detectors) {
      if (text.length < minLength) continue;
      for (const [start, end] of find(text, key)) matches.push({ start, end, name });
    }
    return matches;
  }

  /** Text that is no JSON may still quote some, as a log or an error message does. */
  #matchesAtAnyLevel(text: string, level: number, key?: string): Match[] {
    const matches = this.#matches(text, key);
    if (level >= MAX_LEVELS || !text.includes("\\")) return matches;
    const { plain, original } = unescaped(text);
    if (plain === text) return matches;
    const deeper = this.#matchesAtAnyLevel(plain, level + 1, key).map(({ start, end, name }) => ({
      start: original(start),
      end: original(end),
      name,
    }));
    // The same match, found here, may have begun inside an escape, as at the n of \n.
    const ends = new Set(deeper.map(({ name, end }) => `${name} ${end}`));
    return matches.filter(({ name, end }) => !ends.has(`${name} ${end}`)).concat(deeper);
  }

  /** What overlaps becomes one replacement, named for the match that starts first. */
  *#merge(inOrder: Iterable<Edit | Match>): Generator<Edit> {
    let last: Edit | undefined;
    for (const one of inOrder) {
      if (last && one.start < last.end) {
        last.end = Math.max(last.end, one.end);
        continue;
      }
      if (last) yield last;
      last = "text" in one ? one : { start: one.start, end: one.end, text: `[redacted:${one.name}]` };
      if ("name" in one) this.counts.set(one.name, (this.counts.get(one.name) ?? 0) + 1);
    }
    if (last) yield last;
  }
}

/** Redacts a result, an error or a notification's params. Undefined if nothing matched. `json` must be valid. */
export function redactJson(
  given: Buffer,
  detectors: readonly Detector[],
  /** A URI in structured content stays valid, with the brackets of a marker escaped. */
  keepsUris = false,
): { json: Buffer; counts: MatchCounts } | undefined {
  // Offsets in text and in bytes agree only for valid UTF-8.
  const json = isUtf8(given) ? given : Buffer.from(given.toString());
  const redactor = new Redactor(detectors, keepsUris);
  const changed = apply(json, redactor.editsInJson(json, 0));
  return changed && { json: changed, counts: redactor.counts };
}
