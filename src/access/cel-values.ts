import { isObject, isRawNumber } from "../protocol/json.ts";
import { unreadBulk } from "../protocol/large-json.ts";
import type { Caller } from "../runtime/caller.ts";

function refuse(): never {
  throw new Error("the value is ambiguous");
}

/** Whatever a condition does with this fails, so it never grants, and always denies. */
const AMBIGUOUS: object = new Proxy({}, { get: refuse, has: refuse, ownKeys: refuse, getPrototypeOf: refuse });

/** For the parts of a list or map, which the CEL library compares without a look at them. */
const definite = (value: unknown): unknown => (value === AMBIGUOUS ? refuse() : value);

/** About the range of a double. It keeps `1e999999999` from being written out. */
const MAX_DIGITS = 400;

/** The keys that conditions look for, by their folded form. */
export type ConditionKeys = Map<string, string[]>;

/** On arguments: a map from some of their keys to a second name, by which a condition may also read them. */
export const OTHER_NAMES = Symbol("other names");

const fold = (key: string): string => key.toLowerCase().toUpperCase();

export const conditionKeysOf = (keys: string[]): ConditionKeys => Map.groupBy(new Set(keys), fold);

function fromNumberText(text: string): bigint | number | typeof AMBIGUOUS {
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

const emptyLike = (value: unknown): object | undefined =>
  Array.isArray(value) ? [] : isObject(value) ? {} : undefined;

/** A Map, because the CEL library takes a key named `constructor` for the type of a plain object. */
function fromObject(
  object: Record<string, unknown>,
  conditionKeys: ConditionKeys | undefined,
  defersAll = false,
): Map<string, unknown> {
  const map = new Map<string, unknown>();
  const spellings = new Map<string, string>();
  let unread: Set<string> | undefined;
  for (const key of Object.keys(object)) {
    const bulk = unreadBulk(object, key);
    const empty = bulk ? bulk.empty : defersAll ? emptyLike(object[key]) : undefined;
    if (empty !== undefined) unread = (unread ?? new Set()).add(key);
    map.set(key, celValue(empty ?? object[key], conditionKeys));
    if (!conditionKeys) continue;
    // Go's JSON decoder ignores case: an upstream may use `Tenant` where a rule checked `tenant`, or found none.
    const folded = fold(key);
    const duplicate = spellings.get(folded);
    if (duplicate !== undefined) map.set(key, AMBIGUOUS).set(duplicate, AMBIGUOUS);
    spellings.set(folded, key);
    const meant = conditionKeys.get(folded);
    if (meant && !meant.includes(key)) for (const spelling of meant) map.set(spelling, AMBIGUOUS);
  }
  for (const [key, other] of (object as { [OTHER_NAMES]?: Map<string, string> })[OTHER_NAMES] ?? [])
    if (Object.hasOwn(object, key) && conditionKeys?.has(fold(other)))
      map.set(other, celValue(object[key], conditionKeys));
  if (!unread && !map.values().some((value) => value === AMBIGUOUS)) return map;
  return readingOnUse(map, unread ?? new Set(), (key) => celValue(object[key], conditionKeys));
}

/**
 * Converts a member, and parses it if it is bulk, only when a condition reads it. Until then the map holds an empty
 * value, from which the library takes no more than the type, through `entries`. It compares maps through `has` and
 * the iterator. It promises neither, so test/access/large-arguments.test.ts checks both.
 */
function readingOnUse(
  map: Map<string, unknown>,
  unread: Set<string>,
  read: (key: string) => unknown,
): Map<string, unknown> {
  const stored = map.get.bind(map);
  const get = (key: string): unknown => {
    if (unread.has(key) && stored(key) !== AMBIGUOUS) map.set(key, read(key));
    unread.delete(key);
    return stored(key);
  };
  return Object.assign(map, {
    get,
    has: (key: string) => definite(stored(key)) !== undefined,
    [Symbol.iterator]: () => map.keys().map((key) => [key, definite(get(key))]),
  });
}

/**
 * JSON as CEL sees it. A whole number is an exact `int` however it was written; any other is a `double`. `conditionKeys` is
 * given for a request's arguments, which were parsed exactly, and not for claims, whose large numbers were rounded.
 */
export function celValue(value: unknown, conditionKeys?: ConditionKeys): unknown {
  if (typeof value === "number") {
    if (Number.isSafeInteger(value)) return BigInt(value);
    if (!Number.isInteger(value)) return value;
    return conditionKeys ? fromNumberText(String(value)) : AMBIGUOUS;
  }
  if (typeof value !== "object" || value === null) return value;
  if (Array.isArray(value)) {
    const items = value.map((item) => celValue(item, conditionKeys));
    return items.includes(AMBIGUOUS) ? new Proxy(items, { get: (_, at) => definite(Reflect.get(items, at)) }) : items;
  }
  return isRawNumber(value)
    ? fromNumberText(value.rawJSON)
    : fromObject(value as Record<string, unknown>, conditionKeys);
}

/** The `args` of a condition or a cost. Few of them are read, so lists and objects are converted only then. */
export const celArguments = (args: unknown, conditionKeys: ConditionKeys): unknown =>
  isObject(args) ? fromObject(args, conditionKeys, true) : celValue(args ?? {}, conditionKeys);

const celCallers = new WeakMap<Caller, unknown>();

/** The `caller` of a condition or a cost. */
export function celCaller(caller: Caller): unknown {
  if (!celCallers.has(caller))
    celCallers.set(caller, celValue({ id: caller.id, groups: caller.groups, claims: caller.claims }));
  return celCallers.get(caller);
}
