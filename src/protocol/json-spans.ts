// Finds the parts of valid JSON without parsing it: in a small message's text, or in a large one's UTF-8 bytes.

type Json = string | Buffer;

export const QUOTE = 34;
export const BACKSLASH = 92;
export const COMMA = 44;

export const opens = (code: number | undefined): boolean => code === 123 || code === 91;
export const closes = (code: number | undefined): boolean => code === 125 || code === 93;

const codeAt = (json: Json, at: number): number =>
  typeof json === "string" ? json.charCodeAt(at) : (json[at] as number);

export function afterSpace(json: Json, offset: number): number {
  let at = offset;
  while (at < json.length && codeAt(json, at) <= 32) at++;
  return at;
}

/** After this many bytes with no quote, a native search is quicker than the loop. */
const SEARCH_FROM = 48;

function endInBytes(json: Buffer, open: number): number {
  let at = open + 1;
  for (let searchAt = at + SEARCH_FROM; at < json.length; ) {
    const byte = json[at];
    if (byte === QUOTE) return at;
    if (byte === BACKSLASH) {
      if (json[at + 1] === QUOTE) searchAt = at + SEARCH_FROM;
      at += 2;
    } else if (++at >= searchAt) {
      const from = at;
      at = json.indexOf(QUOTE, from);
      if (at < 0) break;
      // The loop tells whether that quote is escaped.
      while (at > from && json[at - 1] === BACKSLASH) at--;
    }
  }
  return json.length;
}

/** Where the string that opens at `open` closes. Jumping from quote to quote makes a long string nearly free. */
export function endOfString(json: Json, open: number): number {
  if (typeof json !== "string") return endInBytes(json, open);
  for (let at = json.indexOf('"', open + 1); at >= 0; at = json.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (json.charCodeAt(at - 1 - backslashes) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return json.length;
}

/** The offset after the value that starts at `start`. */
export function afterValue(json: Json, start: number): number {
  const first = codeAt(json, start);
  if (first === QUOTE) return endOfString(json, start) + 1;
  let at = start + 1;
  if (opens(first)) {
    for (let depth = 1; depth > 0 && at < json.length; at++) {
      const code = codeAt(json, at);
      if (code === QUOTE) at = endOfString(json, at);
      else if (opens(code)) depth++;
      else if (closes(code)) depth--;
    }
    return at;
  }
  while (codeAt(json, at) > 32 && codeAt(json, at) !== COMMA && !closes(codeAt(json, at))) at++;
  return at;
}

/** Steps through the members of an object, or the elements of an array. Any other value has none. */
class Walker {
  key: string | number = -1;
  start = 0;
  end: number;
  readonly #isObject: boolean;

  constructor(private readonly json: Json) {
    const open = afterSpace(json, 0);
    this.#isObject = codeAt(json, open) === 123;
    this.end = opens(codeAt(json, open)) ? open : json.length;
  }

  next(): boolean {
    const { json } = this;
    const separator = afterSpace(json, this.end);
    if (separator >= json.length || closes(codeAt(json, separator))) return false;
    let at = afterSpace(json, separator + 1);
    if (at >= json.length || closes(codeAt(json, at))) return false;
    if (this.#isObject) {
      const close = endOfString(json, at);
      const key = typeof json === "string" ? json.slice(at + 1, close) : json.toString("utf8", at + 1, close);
      this.key = key.includes("\\") ? JSON.parse(`"${key}"`) : key;
      at = afterSpace(json, afterSpace(json, close + 1) + 1);
    } else this.key = (this.key as number) + 1;
    this.start = at;
    this.end = afterValue(json, at);
    return true;
  }
}

/** The members of an object by key, or the elements of an array by index. Those of bytes are views. */
export function* partsOf<T extends Json>(json: T): Generator<[string | number, T]> {
  for (const walker = new Walker(json); walker.next(); ) yield [walker.key, json.slice(walker.start, walker.end) as T];
}

export function countParts(json: Json): number {
  let count = 0;
  for (const walker = new Walker(json); walker.next(); ) count++;
  return count;
}

/** The text of one direct member, or "". Of a key that appears twice the last counts, as in `JSON.parse`. */
export function memberText(text: string, wanted: string): string {
  let found = "";
  for (const walker = new Walker(text); walker.next(); )
    if (walker.key === wanted) found = text.slice(walker.start, walker.end);
  return found;
}

/** The text of each element of the array that is an object's member `wanted`. */
export function* elementsOf(text: string, wanted: string): Generator<string> {
  const list = memberText(text, wanted);
  if (list.startsWith("[")) for (const [, element] of partsOf(list)) yield element;
}
