import type { ConfigCursor } from "../cursor.ts";
import type { Draft } from "../decode.ts";
import { matcher } from "../pattern.ts";
import type { AccessRule, Config } from "../schema.ts";
import { didYouMean } from "../suggest.ts";
import { canIssueKeys } from "./auth.ts";

interface Known {
  callers: Set<string>;
  groups: Set<string>;
  /** Whom a name that is not among these applies to. */
  others: string;
  suggestions: number;
}

/** Each takes a pass over all callers, and a config may name thousands that only have issued keys. */
const MAX_SUGGESTIONS = 50;

function hint(name: string, known: Known, key: "callers" | "groups", otherKey: typeof key): string {
  if (known[otherKey].has(name)) return `; did you mean ${otherKey}: [${name}]?`;
  return known.suggestions++ < MAX_SUGGESTIONS ? didYouMean(name, [...known[key]]) : "";
}

function checkAudience(
  audience: Pick<Draft<AccessRule>, "callers" | "groups">,
  cursor: ConfigCursor,
  known: Known,
): void {
  const { callers, groups, others } = known;
  for (const [pattern, item] of cursor.at("callers").each(audience.callers)) {
    if (pattern.includes("*") ? callers.values().some(matcher([pattern])) : callers.has(pattern)) continue;
    item.warn(`applies to ${others}: no key has the caller "${pattern}"${hint(pattern, known, "callers", "groups")}`);
  }
  for (const [group, item] of cursor.at("groups").each(audience.groups)) {
    if (groups.has(group)) continue;
    item.warn(`applies to ${others}: no key has the group "${group}"${hint(group, known, "groups", "callers")}`);
  }
}

function checkNames({ access, budgets }: Draft<Config>, root: ConfigCursor, known: Known): void {
  for (const [rule, cursor] of root.at("access").each(access)) checkAudience(rule, cursor, known);
  for (const [budget, cursor] of root.at("budgets").each(budgets)) {
    checkAudience(budget, cursor, known);
    for (const [override, item] of cursor.at("overrides").each(budget.overrides)) checkAudience(override, item, known);
  }
}

/** Warns of settings that do not fit the callers whom `auth` admits. */
export function checkCallers(config: Draft<Config>, root: ConfigCursor): void {
  const { keys = [], jwt = [], signIn, anonymous } = config.auth ?? {};
  const callers = new Set(keys.flatMap((key) => key?.caller ?? []));
  if (anonymous) callers.add("anonymous");
  // Tokens can name any caller and any group.
  const hasTokens = jwt.length > 0 || signIn !== undefined;
  if (hasTokens || keys.length === 0) return;
  const groups = new Set(keys.flatMap((key) => key?.groups ?? []).filter((group) => group !== undefined));
  const others = canIssueKeys(config, root) ? "nobody in the config" : "nobody";
  checkNames(config, root, { callers, groups, others, suggestions: 0 });
}
