import type { html } from "hono/html";
import { showInvisible } from "../../catalog/lock.ts";
import { scrub } from "../../telemetry/redact.ts";

export type Html = ReturnType<typeof html>;

const NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 6 });
const SPANS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
  ["s", 1000],
] as const;

/** Text that a caller or an upstream chose. Secrets go before the cut, which could leave half of one. */
export function shown(text: string, maxLength = 200): string {
  const clean = scrub(text);
  return showInvisible(clean.length > maxLength ? `${clean.slice(0, maxLength)}…` : clean).toWellFormed();
}

/** An error may quote a URL, whose user, password or query can be a credential that the config does not know as one. */
export function shownError(message: string): string {
  const bare = scrub(message)
    .slice(0, 4000)
    .replace(/:\/\/[^\s/]*@/g, "://")
    .replace(/(:\/\/[^\s?"']*)\?[^\s"']+/g, "$1?…");
  return shown(bare, 2000);
}

export const number = (value: number): string => NUMBER.format(value);

export const counted = (count: number, noun: string): string => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms: number): string {
  const [unit, size] = SPANS.find(([, size]) => ms >= 2 * size) ?? SPANS[3];
  return `${Math.max(0, Math.floor(ms / size))} ${unit}`;
}

export const ago = (time: number): string =>
  Date.now() - time < 2000 ? "just now" : `${duration(Date.now() - time)} ago`;
