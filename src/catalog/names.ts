import { digest } from "../protocol/json.ts";

const SAFE = /^[A-Za-z0-9_-]+$/;
const HASH_LENGTH = 8;
export const PORTABLE_LENGTH = 64;

const sanitize = (text: string): string => text.replace(/[^A-Za-z0-9_-]+/g, "_");
const hashOf = (...parts: string[]): string => digest(JSON.stringify(parts)).slice(0, HASH_LENGTH);

/** With `__` inside it or `_` at its end, `<upstream>__<name>` could be read in two ways. */
function isPlainUpstream(upstream: string): boolean {
  return SAFE.test(upstream) && !upstream.includes("__") && !upstream.endsWith("_");
}

function slugOf(upstream: string): string {
  return isPlainUpstream(upstream)
    ? upstream
    : sanitize(upstream).replace(/_+/g, "_").replace(/^_|_$/g, "") || "server";
}

/** Leaves at least half of a cut name to the tool. */
function headOf(upstream: string, maxLength: number): string {
  return `${slugOf(upstream).slice(0, Math.floor((maxLength - HASH_LENGTH - 3) / 2))}__`;
}

/** `<upstream>__<name>`. It depends on nothing else, so no other server's tools can ever change it. */
export function exposedName(upstream: string, name: string, maxLength: number): string {
  const plain = `${upstream}__${name}`;
  if (isPlainUpstream(upstream) && SAFE.test(name) && plain.length <= maxLength) return plain;
  const room = maxLength - HASH_LENGTH - 1;
  const whole = `${slugOf(upstream)}__${sanitize(name)}`;
  const readable = whole.length <= room ? whole : (headOf(upstream, maxLength) + sanitize(name)).slice(0, room);
  return `${readable}_${hashOf(upstream, name)}`;
}

/** What is left of a name that this upstream's list could hold, or undefined. It may have been cut or hashed. */
export function afterPrefix(upstream: string, exposed: string, maxLength: number): string | undefined {
  if (!exposed.includes("__")) return undefined;
  const head = [`${slugOf(upstream)}__`, headOf(upstream, maxLength)].find((start) => exposed.startsWith(start));
  return head === undefined ? undefined : exposed.slice(head.length);
}

/** The upstream as it is written in a URI. */
export function uriLabel(upstream: string): string {
  return SAFE.test(upstream) ? upstream : `${slugOf(upstream)}.${hashOf(upstream)}`;
}

/** Why a model provider may refuse a tool of this name, and with it the whole request. */
export function nameObjection(name: string, clientPrefix = ""): string | undefined {
  if (!SAFE.test(name)) return 'has other characters than letters, digits, "_" and "-"';
  if (name.length > PORTABLE_LENGTH) return `is longer than ${PORTABLE_LENGTH} characters`;
  if (/^[\d-]/.test(name)) return 'does not start with a letter or "_"';
  const isTooLong = clientPrefix.length + name.length > PORTABLE_LENGTH;
  return isTooLong
    ? `is longer than ${PORTABLE_LENGTH} characters once a client has put "${clientPrefix}" before it`
    : undefined;
}
