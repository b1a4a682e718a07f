import { matcher } from "../config/pattern.ts";
import type { Rule } from "./rule.ts";
import { allowMatcher, denyLiterals, denyMatcher, foldedIds, spellingsOf } from "./uri-spellings.ts";

/** One pattern of a rule. */
interface RulePattern {
  rule: Rule;
  matches(id: string): boolean;
  /** `id` is as the caller sent it, and `folded` holds its other spellings. */
  matchesResource(id: string, folded: readonly string[]): boolean;
}

/** Three characters in a row as one number. Two that get the same number only cost a needless try. */
const nextTrigram = (last: number, text: string, at: number): number =>
  ((last << 8) | (text.charCodeAt(at) & 0xff)) & 0xffffff;

function trigramsOf(literals: string[]): number[] {
  const all: number[] = [];
  for (const text of literals)
    for (let at = 0, trigram = 0; at < text.length; at++) {
      trigram = nextTrigram(trigram, text, at);
      if (at >= 2) all.push(trigram);
    }
  return all;
}

function compilePattern(rule: Rule, pattern: string): RulePattern {
  const matches = matcher([pattern]);
  if (rule.effect === "allow") return { rule, matches, matchesResource: allowMatcher(pattern) };
  const matchesFolded = denyMatcher(pattern);
  return { rule, matches, matchesResource: (id, folded) => matches(id) || matchesFolded(folded) };
}

/**
 * Finds the rules that fit an id without trying them all. Each pattern is filed under three characters that an id must
 * hold to fit it: those that the fewest other patterns have.
 */
export class RuleIndex {
  readonly #byTrigram = new Map<number, RulePattern[]>();
  /** Patterns such as `*`, which are tried on every id. */
  readonly #short: RulePattern[] = [];

  constructor(rules: Rule[]) {
    const filed = rules.flatMap((rule) =>
      rule.patterns.flatMap((text) => {
        const pattern = compilePattern(rule, text);
        const forms = [text.split("*"), ...(rule.effect === "allow" ? [] : [denyLiterals(text)])];
        return forms.map((literals) => ({ pattern, trigrams: trigramsOf(literals) }));
      }),
    );
    const users = Map.groupBy(
      filed.flatMap(({ trigrams }) => trigrams),
      (trigram) => trigram,
    );
    const countOf = (trigram: number): number => users.get(trigram)?.length ?? 0;
    for (const { pattern, trigrams } of filed) {
      const [rarest] = trigrams.sort((a, b) => countOf(a) - countOf(b));
      const list = rarest === undefined ? this.#short : this.#byTrigram.getOrInsertComputed(rarest, () => []);
      if (list.at(-1) !== pattern) list.push(pattern);
    }
  }

  /** Of the rules `among`, in the order of the config. */
  rulesFor(id: string, among: ReadonlySet<Rule>): Rule[] {
    return this.#find([id], among, ({ matches }) => matches(id));
  }

  /** The same for a URI. Without `mayDeny`, all those rules allow, and so need none of its other spellings. */
  rulesForResource(upstream: string, uri: string, among: ReadonlySet<Rule>, mayDeny: boolean): Rule[] {
    const prefix = `${upstream}/resource:`;
    const [id, folded] = [prefix + uri, mayDeny ? foldedIds(prefix, spellingsOf(uri)) : []];
    return this.#find([id, ...folded], among, ({ matchesResource }) => matchesResource(id, folded));
  }

  #find(ids: string[], among: ReadonlySet<Rule>, fits: (pattern: RulePattern) => boolean): Rule[] {
    const lists = new Set([this.#short]);
    for (const id of this.#byTrigram.size > 0 ? ids : [])
      for (let at = 0, trigram = 0; at < id.length; at++) {
        trigram = nextTrigram(trigram, id, at);
        const list = this.#byTrigram.get(trigram);
        if (list) lists.add(list);
      }
    const found = new Set<Rule>();
    for (const list of lists)
      for (const pattern of list) if (among.has(pattern.rule) && fits(pattern)) found.add(pattern.rule);
    return [...found].sort((a, b) => a.index - b.index);
  }
}
