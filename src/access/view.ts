import { overlap } from "../config/pattern.ts";
import type { Effect } from "../config/sections/policy.ts";
import type { Rule } from "./rule.ts";
import type { RuleIndex } from "./rule-index.ts";
import { MAX_URI_LENGTH } from "./uri-spellings.ts";

/** What the rules say of an id before its arguments are known. An empty `allows` means that no condition is needed. */
export type MatchedRules = "allowed" | "hidden" | { allows: Rule[]; denies: Rule[]; asks: Rule[]; observed: Rule[] };

/** Stands for any text. No pattern holds it, so only a `*` can match it. */
const ANYTHING = "\uffff";
const EXPRESSION = /\{[^{}]*\}/g;

export const enforced = (rules: Rule[], effect: Effect): Rule[] =>
  rules.filter((rule) => rule.effect === effect && !rule.isObserved);

const alwaysDenies = ({ effect, isObserved, when }: Rule): boolean => effect === "deny" && !isObserved && !when;

function combineRules(matching: Rule[]): MatchedRules {
  if (matching.length === 0) return "hidden";
  const [allows, denies, asks] = [enforced(matching, "allow"), enforced(matching, "deny"), enforced(matching, "ask")];
  const observed = matching.filter((rule) => rule.isObserved);
  if (allows.length === 0 || denies.some(alwaysDenies)) return "hidden";
  if (allows.every((rule) => rule.when)) return { allows, denies, asks, observed };
  return matching.length === allows.length ? "allowed" : { allows: [], denies, asks, observed };
}

/** The rules that apply to a caller. Callers with the same rules share one. */
export class AccessView {
  readonly #rules: Set<Rule>;
  readonly #mayDeny: boolean;
  /** The allow patterns that no deny rule cancels as a whole. */
  readonly #allowPatterns: string[];

  constructor(
    rules: Rule[],
    private readonly index: RuleIndex,
  ) {
    this.#rules = new Set(rules);
    this.#mayDeny = rules.some((rule) => rule.effect !== "allow");
    this.#allowPatterns = enforced(rules, "allow")
      .flatMap((rule) => rule.patterns)
      .filter((allowed) => !this.#deniesAll(allowed));
  }

  match(id: string): MatchedRules {
    return combineRules(this.rulesFor(id));
  }

  rulesFor(id: string): Rule[] {
    return this.index.rulesFor(id, this.#rules);
  }

  matchResource(upstream: string, uri: string): MatchedRules {
    return uri.length > MAX_URI_LENGTH ? "hidden" : combineRules(this.rulesForResource(upstream, uri));
  }

  rulesForResource(upstream: string, uri: string): Rule[] {
    return this.index.rulesForResource(upstream, uri, this.#rules, this.#mayDeny);
  }

  showsTemplate(upstream: string, uriTemplate: string): boolean {
    if (uriTemplate.length > MAX_URI_LENGTH) return false;
    if (!this.mayAllow(`${upstream}/resource:${uriTemplate.replace(EXPRESSION, "*")}`)) return false;
    // RFC 6570: an expression with one of these operators expands to text that starts with it.
    const sample = uriTemplate.replace(EXPRESSION, (part) => (/^\{([?&#/])/.exec(part)?.[1] ?? "") + ANYTHING);
    return !this.rulesForResource(upstream, sample).some(alwaysDenies);
  }

  reaches(upstream: string): boolean {
    return this.mayAllow(`${upstream}/*`);
  }

  /** Whether some id that fits the pattern could be allowed. */
  mayAllow(pattern: string): boolean {
    return this.#allowPatterns.some((allowed) => overlap(allowed, pattern)) && !this.#deniesAll(pattern);
  }

  #deniesAll(pattern: string): boolean {
    return this.rulesFor(pattern.replaceAll("*", ANYTHING)).some(alwaysDenies);
  }
}
