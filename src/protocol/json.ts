import { closes, endOfString, opens, QUOTE } from "./json-spans.ts";

export type JsonObject = Record<string, unknown>;

/** A number that JavaScript would write differently from how it arrived. `JSON.stringify` writes it as it came. */
export type RawNumber = RawJSON;

export const isRawNumber = JSON.isRawJSON;

export const isNumber = (value: unknown): boolean => typeof value === "number" || isRawNumber(value);

/** A raw number as the nearest double, and any other value as it is. */
export const plainNumber = (value: unknown): unknown => (isRawNumber(value) ? Number(value.rawJSON) : value);

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !isRawNumber(value);
}

/** The value if it is an object, else an empty one: for reading optional parts of a message. */
export function objectOf(value: unknown): JsonObject {
  return isObject(value) ? value : {};
}

export function objectsOf(value: unknown): JsonObject[] {
  return Array.isArray(value) ? value.filter(isObject) : [];
}

/** Undefined for text that is not JSON. Large numbers are rounded, which `parseExact` avoids. */
export function parseJson(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

/** Whether it is valid as a `pattern` of JSON Schema. */
export function isSchemaPattern(value: unknown): boolean {
  try {
    return typeof value === "string" && Boolean(new RegExp(value, "u"));
  } catch {
    return false;
  }
}

/** A copy that lacks the member at this path. */
export function withoutMember(parent: JsonObject, [key = "", ...rest]: string[]): JsonObject {
  const { [key]: inner, ...others } = parent;
  if (rest.length === 0) return others;
  return isObject(inner) ? { ...parent, [key]: withoutMember(inner, rest) } : parent;
}

export function mapValues<From, To>(
  object: Record<string, From>,
  change: (value: From, key: string) => To,
): Record<string, To> {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}

export class TooDeep extends Error {
  constructor(maxDepth: number) {
    super(`JSON is nested more than ${maxDepth} deep (limits.jsonDepth)`);
  }
}

const isDigit = (code: number): boolean => code >= 48 && code <= 57;
export const isNumberPart = (code: number): boolean =>
  isDigit(code) || code === 46 || code === 45 || code === 43 || (code | 32) === 101;

/** Whether every number survives a trip through a double. Throws `TooDeep` on the way. */
function survivesPlainParse(text: string, maxDepth: number): boolean {
  let depth = 0;
  let survives = true;
  for (let at = 0; at < text.length; at++) {
    const code = text.charCodeAt(at);
    if (code === QUOTE) at = endOfString(text, at);
    else if (opens(code)) {
      if (++depth > maxDepth) throw new TooDeep(maxDepth);
    } else if (closes(code)) depth--;
    else if (survives && (isDigit(code) || code === 45)) {
      const start = at;
      while (isDigit(text.charCodeAt(at + 1))) at++;
      // Most numbers are short and whole. One that begins with a minus may be -0.
      if (code !== 45 && at - start < 15 && !isNumberPart(text.charCodeAt(at + 1))) continue;
      while (isNumberPart(text.charCodeAt(at + 1))) at++;
      const literal = text.slice(start, at + 1);
      survives = String(Number(literal)) === literal;
    }
  }
  return survives;
}

function keepLiteral(_key: string, value: unknown, context?: { source?: string }): unknown {
  const literal = context?.source;
  return typeof value === "number" && literal !== undefined && String(value) !== literal
    ? JSON.rawJSON(literal)
    : value;
}

/** Parses so that `JSON.stringify` gives every number back as written. The reviver is slow, so it runs only if needed. */
export function parseExact(text: string, maxDepth = Number.POSITIVE_INFINITY): unknown {
  return survivesPlainParse(text, maxDepth) ? JSON.parse(text) : JSON.parse(text, keepLiteral);
}

/** An object would put such a key before the others, or take it for its prototype. */
const isSpecialKey = (key: string): boolean => isDigit(key.charCodeAt(0)) || key === "__proto__";

/** Most objects have few keys, and those are sorted in half the time by insertion. */
function sortedKeys(object: JsonObject): string[] {
  const keys = Object.keys(object);
  if (keys.length > 16) return keys.sort();
  for (let next = 1; next < keys.length; next++) {
    const key = keys[next] as string;
    let at = next;
    for (; at > 0 && (keys[at - 1] as string) > key; at--) keys[at] = keys[at - 1] as string;
    keys[at] = key;
  }
  return keys;
}

function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isObject(value)) return value;
  const keys = sortedKeys(value);
  const isPlain = !keys.some(isSpecialKey);
  const copy: JsonObject = isPlain ? {} : Object.create(null);
  for (const key of keys) copy[key] = withSortedKeys(value[key]);
  return isPlain ? copy : new Proxy(copy, { ownKeys: () => keys });
}

/** JSON with sorted keys: equal for equal values, however they were laid out. */
export function canonical(value: unknown): string {
  return JSON.stringify(withSortedKeys(value)) ?? "null";
}

export function digest(text: string): string {
  return Bun.SHA256.hash(text, "hex");
}
