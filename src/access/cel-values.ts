import { isRawNumber } from "../protocol/json.ts";

/** CEL has no type for this value, so a condition that reads it fails: it never grants, and always denies. */
const AMBIGUOUS = Symbol("ambiguous");

/** About the range of a double. It keeps `1e999999999` from being written out. */
const MAX_DIGITS = 400;
const LOWER_CASE = /^[a-z\d_-]*$/;

function fromNumberText(text: string): bigint | number | symbol {
  if (text.length > MAX_DIGITS) return AMBIGUOUS;
  const [mantissa = "", exponent = "0"] = text.split(/e/i);
  const [whole = "", fraction = ""] = mantissa.split(".");
  const shift = Number(exponent) - fraction.length;
  if (Math.abs(shift) > MAX_DIGITS) return AMBIGUOUS;
  const digits = BigInt(whole + fraction);
  const scale = 10n ** BigInt(Math.abs(shift));
  if (shift >= 0) return digits * scale;
  if (digits % scale === 0n) return digits / scale;
  // 100.00000000000000001 is 100 to one upstream and more than 100 to another.
  return Number.isInteger(Number(text)) ? AMBIGUOUS : Number(text);
}

/** A Map, because the CEL library takes a key named `constructor` for the type of a plain object. */
function fromObject(object: Record<string, unknown>): Map<string, unknown> {
  const map = new Map<string, unknown>();
  const keys = Object.keys(object);
  for (const key of keys) map.set(key, celValue(object[key]));
  if (keys.every((key) => LOWER_CASE.test(key))) return map;
  const spellings = new Map<string, string>();
  for (const key of keys) {
    // Go's JSON decoder ignores case: of `tenant` and `Tenant`, an upstream may use the one that no rule checked.
    const folded = key.toLowerCase().toUpperCase();
    const twin = spellings.get(folded);
    if (twin !== undefined) map.set(key, AMBIGUOUS).set(twin, AMBIGUOUS);
    spellings.set(folded, key);
  }
  return map;
}

/** JSON as CEL sees it. A whole number is an exact `int` however it was written; any other is a `double`. */
export function celValue(value: unknown): unknown {
  if (typeof value === "number") {
    if (Number.isSafeInteger(value)) return BigInt(value);
    return Number.isInteger(value) ? fromNumberText(String(value)) : value;
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) return value.map(celValue);
  return isRawNumber(value) ? fromNumberText(value.rawJSON) : fromObject(value as Record<string, unknown>);
}
