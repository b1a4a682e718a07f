import type { Config } from "../config/schema.ts";
import { Refusal } from "../protocol/refusal.ts";
import type { Caller } from "../runtime/caller.ts";
import { type ConditionKeys, celArguments, celCaller, celValue, conditionKeysOf } from "./cel-values.ts";
import { type Grounds, groundsOf } from "./grounds.ts";
import { compileRule, type Rule, type Seen } from "./rule.ts";
import { RuleIndex } from "./rule-index.ts";
import { isAmbiguous, MAX_URI_LENGTH, spellingsOf } from "./uri-spellings.ts";
import { AccessView, type MatchedRules } from "./view.ts";

/** `hidden` gets exactly the reply of a name that does not exist. */
export type Verdict = "allowed" | "hidden" | Refusal;

export interface Judgement {
  verdict: Verdict;
  /** The ask rules that take effect on a request that is allowed. */
  asks: Rule[];
  /** The rules with `mode: observe` that would have changed that. */
  observed: Rule[];
}

const ALLOWED: Judgement = { verdict: "allowed", asks: [], observed: [] };

/** Views and matched rules together. Past it, all are forgotten and worked out again as they are needed. */
const MAX_CACHED = 100_000;
const MAX_CACHED_ID_LENGTH = 256;
const RESOURCE = "/resource:";

function resourceOf(id: string): { upstream: string; uri: string } | undefined {
  const at = id.indexOf("/");
  return id.startsWith(RESOURCE, at) ? { upstream: id.slice(0, at), uri: id.slice(at + RESOURCE.length) } : undefined;
}

interface CachedView {
  key: string;
  view: AccessView;
  matchedById: Map<string, MatchedRules>;
  upstreams: Map<string, boolean>;
}

const AMBIGUOUS_URI = new Refusal({
  reason: "policy",
  ran: "no",
  detail:
    'access rules cannot judge a URI that has a "." or ".." segment, a NUL or many layers of encoding. ' +
    "Ask again with the resource's plain, full URI.",
});

const LONG_URI = new Refusal({
  reason: "policy",
  ran: "no",
  detail: `access rules cannot judge a URI of more than ${MAX_URI_LENGTH} characters. Use a shorter one.`,
});

/** Names the arguments but not the condition, which may speak of other callers. */
function refusal(rules: Rule[]): Refusal {
  const names = [...new Set(rules.flatMap((rule) => rule.reads))].map((name) => `"${name}"`);
  const advice = rules.some(({ variables }) => variables.has("seen"))
    ? `The rule depends on the tools that this caller has used lately${names.length > 0 ? `, and on ${names.join(", ")}` : ""}. Go on with other work`
    : names.length > 0
      ? `The rule depends on ${names.join(", ")}: use values that you may use`
      : "Go on with other work";
  return new Refusal({
    reason: "policy",
    ran: "no",
    detail: `an access rule does not allow this request. Repeating it will fail. ${advice}, or tell the user.`,
  });
}

/** Decides what a caller may see and do. With rules, only what one allows is allowed, and deny wins. */
export class Policy {
  readonly restricts: boolean;
  /** Whether a rule that is enforced reads `seen`. */
  readonly dependsOnLabels: boolean;
  readonly #rules: Rule[];
  readonly #index: RuleIndex;
  readonly #observesAllows: boolean;
  readonly #conditionKeys: ConditionKeys;
  readonly #fingerprint: string;
  readonly #byKey = new Map<string, CachedView>();
  #byCaller = new WeakMap<Caller, CachedView>();
  #cachedCount = 0;

  constructor(rules: Config["access"]) {
    this.restricts = rules !== undefined;
    this.#rules = (rules ?? []).map(compileRule);
    this.#index = new RuleIndex(this.#rules);
    this.dependsOnLabels = this.#rules.some(({ variables, isObserved }) => variables.has("seen") && !isObserved);
    this.#observesAllows = this.#rules.some(({ effect, isObserved }) => effect === "allow" && isObserved);
    this.#conditionKeys = conditionKeysOf(this.#rules.flatMap((rule) => rule.keys));
    this.#fingerprint = Bun.hash(JSON.stringify(rules ?? null)).toString(36);
  }

  /** Equal for callers who are shown the same things. It changes when the rules do. */
  viewKey(caller: Caller): string {
    return this.restricts ? this.#viewOf(caller).key : "";
  }

  /** Lists show what is conditionally allowed, and hide what is unconditionally denied. */
  shows(caller: Caller, id: string): boolean {
    if (!this.restricts) return true;
    const { view } = this.#viewOf(caller);
    const resource = resourceOf(id);
    return (resource ? view.matchResource(resource.upstream, resource.uri) : view.match(id)) !== "hidden";
  }

  /** Whether some expansion of the template could be allowed. */
  showsTemplate(caller: Caller, upstream: string, uriTemplate: string): boolean {
    return !this.restricts || this.#viewOf(caller).view.showsTemplate(upstream, uriTemplate);
  }

  /** Whether the caller may use anything that fits a pattern of ids. */
  showsPattern(caller: Caller, pattern: string): boolean {
    return !this.restricts || this.#viewOf(caller).view.mayAllow(pattern);
  }

  /** Whether the caller may use anything of the upstream. */
  reaches(caller: Caller, upstream: string): boolean {
    if (!this.restricts) return true;
    const { view, upstreams } = this.#viewOf(caller);
    return upstreams.get(upstream) ?? this.#cache(upstreams, upstream, view.reaches(upstream));
  }

  /** For a resource, a condition sees `args.uri`, and that of a deny or ask rule is tried on every spelling. */
  judge(caller: Caller, id: string, args: unknown, seen: Seen): Judgement {
    if (!this.restricts) return ALLOWED;
    const { view, matchedById } = this.#viewOf(caller);
    let matched = matchedById.get(id);
    if (!matched) {
      const resource = resourceOf(id);
      if (!resource) matched = this.#cache(matchedById, id, view.match(id));
      else if (!this.reaches(caller, resource.upstream)) matched = "hidden";
      else if (resource.uri.length > MAX_URI_LENGTH) return { ...ALLOWED, verdict: LONG_URI };
      else if (isAmbiguous(resource.uri)) return { ...ALLOWED, verdict: AMBIGUOUS_URI };
      else matched = view.matchResource(resource.upstream, resource.uri);
    }
    if (matched === "allowed") return ALLOWED;
    const holds = this.#testFor(caller, id, args, seen);
    if (matched === "hidden") {
      const observed = this.#observesAllows ? this.rulesFor(caller, id).filter((rule) => rule.isObserved) : [];
      return {
        verdict: "hidden",
        asks: [],
        observed: observed.filter((rule) => rule.effect === "allow" && holds(rule)),
      };
    }
    const { allows, denies, asks, observed } = matched;
    const denying = denies.find(holds);
    const verdict = denying
      ? refusal([denying])
      : allows.length === 0 || allows.some(holds)
        ? "allowed"
        : refusal(allows);
    const isAllowed = verdict === "allowed";
    if (isAllowed && asks.length + observed.length === 0) return ALLOWED;
    return {
      verdict,
      asks: isAllowed ? asks.filter(holds) : [],
      observed: observed.filter((rule) => (rule.effect === "allow") !== isAllowed && holds(rule)),
    };
  }

  /** The caller's rules that fit the id, whatever their conditions say. */
  rulesFor(caller: Caller, id: string): Rule[] {
    if (!this.restricts) return [];
    const { view } = this.#viewOf(caller);
    const resource = resourceOf(id);
    if (!resource) return view.rulesFor(id);
    return resource.uri.length > MAX_URI_LENGTH ? [] : view.rulesForResource(resource.upstream, resource.uri);
  }

  /** For operators: the rules behind a verdict. Nothing where no rule had a say. */
  grounds(caller: Caller, id: string, args: unknown, seen: Seen): Grounds | undefined {
    const uri = resourceOf(id)?.uri ?? "";
    if (!this.restricts || uri.length > MAX_URI_LENGTH || isAmbiguous(uri)) return undefined;
    return groundsOf(this.rulesFor(caller, id), this.#testFor(caller, id, args, seen));
  }

  /** Gives the test of whether a rule takes effect on this request. */
  #testFor(caller: Caller, id: string, args: unknown, seen: Seen): (rule: Rule) => boolean {
    const who = celCaller(caller);
    const uri = resourceOf(id)?.uri;
    let given: unknown;
    return ({ when, effect, variables }) => {
      if (!when) return true;
      if (uri !== undefined)
        return (effect === "allow" ? [uri] : spellingsOf(uri)).some((each) => when(celValue({ uri: each }), who, seen));
      if (variables.has("args")) given ??= celArguments(args, this.#conditionKeys);
      return when(given, who, seen);
    };
  }

  #viewOf(caller: Caller): CachedView {
    const known = this.#byCaller.get(caller);
    if (known) return known;
    const rules = this.#rules.filter((rule) => rule.appliesTo(caller));
    const key = `${this.#fingerprint}:${rules.map((rule) => rule.index).join()}`;
    let shared = this.#byKey.get(key);
    if (!shared) {
      this.#makeRoom();
      shared = { key, view: new AccessView(rules, this.#index), matchedById: new Map(), upstreams: new Map() };
      this.#byKey.set(key, shared);
    }
    this.#byCaller.set(caller, shared);
    return shared;
  }

  #cache<T>(cache: Map<string, T>, id: string, value: T): T {
    if (id.length <= MAX_CACHED_ID_LENGTH) {
      this.#makeRoom();
      cache.set(id, value);
    }
    return value;
  }

  #makeRoom(): void {
    if (++this.#cachedCount <= MAX_CACHED) return;
    this.#cachedCount = 1;
    this.#byKey.clear();
    this.#byCaller = new WeakMap();
  }
}
