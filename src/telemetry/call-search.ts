import { type Matcher, matcher } from "../config/pattern.ts";
import { parseExact } from "../protocol/json.ts";
import { endOfTurn } from "../runtime/waiting.ts";
import { callerOf, type History } from "../store/history.ts";

/** The fields that a search reads. A line has more, and one of an earlier release lacks the optional ones. */
export interface AuditLine {
  time: string;
  caller: string;
  id: string;
  outcome: string;
  session?: string;
  [field: string]: unknown;
}

export interface CallFilter {
  /** Patterns, of which one must fit. */
  caller?: string[];
  tool?: string[];
  /** `caller` and `tool` then match any part of a name, in either case. */
  partial?: boolean;
  outcome?: string[];
  /** In milliseconds. */
  slowerThan?: number;
  session?: string;
  /** In milliseconds since the epoch. `since` is included, and `until` is not. */
  since?: number;
  until?: number;
}

/** The outcomes of the calls that Switchyard did not let through. */
export const REFUSED_OUTCOMES = [
  "budget",
  "loop",
  "policy",
  "sign_in",
  "approval",
  "unavailable",
  "unknown",
  "invalid",
];
/** @limit Characters in one reply of a search for calls | It ends, with a `next` to go on from */
const MAX_FOUND_LENGTH = 8 * 2 ** 20;

/** A tool may be given by its id, by its name on `/mcp`, or by its name alone. */
const toolPatterns = (tool: string): string[] => [tool, tool.replace("__", "/"), `*/${tool}`];

function nameMatcher(patterns: string[] | undefined, partial: boolean | undefined): Matcher {
  if (!patterns) return () => true;
  if (!partial) return matcher(patterns);
  const isPart = matcher(patterns.map((pattern) => `*${pattern.toLowerCase()}*`));
  return (name) => isPart(name.toLowerCase());
}

/** False for most lines of other callers, which then need not be parsed. */
function callerSieve({ caller, partial }: CallFilter): (text: string) => boolean {
  if (!caller) return () => true;
  const isCaller = nameMatcher(caller, partial);
  return (text) => {
    const written = callerOf(text);
    return written === "" || written.includes("\\") || isCaller(written);
  };
}

export function callMatcher(filter: CallFilter): (line: AuditLine) => boolean {
  const { session, since = Number.NEGATIVE_INFINITY, until = Number.POSITIVE_INFINITY } = filter;
  const isCaller = nameMatcher(filter.caller, filter.partial);
  const isTool = nameMatcher(filter.tool?.flatMap(toolPatterns), filter.partial);
  const outcomes = filter.outcome?.flatMap((outcome) => (outcome === "refused" ? REFUSED_OUTCOMES : [outcome]));
  return (line) => {
    if (!isCaller(line.caller) || !isTool(line.id) || outcomes?.includes(line.outcome) === false) return false;
    if (filter.slowerThan !== undefined && !(Number(line.durationMs) > filter.slowerThan)) return false;
    const time = Date.parse(line.time);
    return time >= since && time < until && (session === undefined || line.session === session);
  };
}

/** A request with a key that has expired or was revoked never becomes a call, but its caller asks why it was refused. */
export function refusedKeyLine(time: string, caller: string, key: unknown, hasExpired: boolean): AuditLine {
  const reason = `Its key ${key} ${hasExpired ? "has expired" : "was revoked"}, so the request got HTTP 401. It needs a new key.`;
  return { v: 1, time, caller, key, method: "credential", id: "", outcome: "sign_in", reason, cost: 0 };
}

export const newestFirst = (a: AuditLine, b: AuditLine): number => Date.parse(b.time) - Date.parse(a.time);

export interface FoundCalls {
  calls: AuditLine[];
  /** If more may match: the `before` that goes on from here. */
  next?: number;
  /** The `after` with which a later search gives only what was added since this one. */
  latest: number;
}

/** The matching calls that ended last, among the lines numbered from `after` and below `before`. */
export async function searchHistory(
  history: History,
  filter: CallFilter,
  { limit, after = 0, before = Number.MAX_SAFE_INTEGER }: { limit: number; after?: number; before?: number },
): Promise<FoundCalls> {
  const [mayMatch, matches] = [callerSieve(filter), callMatcher(filter)];
  const calls: AuditLine[] = [];
  let length = 0;
  let page = await history.read(after, before);
  const latest = page.end;
  while (page.lines[0]) {
    for (const [number, text] of page.lines.toReversed()) {
      if (!mayMatch(text) || !matches(JSON.parse(text))) continue;
      if (calls.length === limit || length > MAX_FOUND_LENGTH)
        return { calls: calls.sort(newestFirst), next: number + 1, latest };
      calls.push(parseExact(text) as AuditLine);
      length += text.length;
    }
    await endOfTurn();
    page = await history.read(after, page.lines[0][0]);
  }
  return { calls: calls.sort(newestFirst), latest };
}
