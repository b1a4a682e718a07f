import { overlap } from "../config/pattern.ts";
import { accessRule } from "../config/sections/policy.ts";
import type { ToolsetConfig } from "../config/sections/toolsets.ts";
import { ANONYMOUS } from "../runtime/caller.ts";
import { Policy } from "./policy.ts";

/** What a caller is shown, which does not depend on a call's arguments. */
export type Visibility = Pick<Policy, "shows" | "showsTemplate" | "showsPattern" | "reaches">;

/** A toolset's patterns. They are matched as those of an allow rule are, so no spelling of a URI gets round them. */
export class Toolset {
  readonly #patterns: Policy;
  /** The patterns that may fit an id of each upstream. */
  readonly #byUpstream = new Map<string, string[]>();

  constructor(
    readonly name: string,
    readonly config: ToolsetConfig,
  ) {
    this.#patterns = new Policy([accessRule.parse({ allow: config.tools })]);
  }

  /** For tools and prompts. */
  has(id: string): boolean {
    return this.#patterns.shows(ANONYMOUS, id);
  }

  hasResource(upstream: string, uri: string): boolean {
    return this.#patterns.judge(ANONYMOUS, `${upstream}/resource:${uri}`, undefined, () => []).verdict === "allowed";
  }

  /** What the rules show, of what is in the toolset. */
  narrow(policy: Visibility): Visibility {
    const own = this.#patterns;
    return {
      shows: (caller, id) => this.has(id) && policy.shows(caller, id),
      showsTemplate: (caller, upstream, template) =>
        own.showsTemplate(ANONYMOUS, upstream, template) && policy.showsTemplate(caller, upstream, template),
      showsPattern: (caller, pattern) => own.showsPattern(ANONYMOUS, pattern) && policy.showsPattern(caller, pattern),
      reaches: (caller, upstream) =>
        own.reaches(ANONYMOUS, upstream) &&
        policy.reaches(caller, upstream) &&
        this.#patternsOf(upstream).some((pattern) => policy.showsPattern(caller, pattern)),
    };
  }

  #patternsOf(upstream: string): string[] {
    const fits = (pattern: string): boolean => overlap(pattern, `${upstream}/*`);
    return this.#byUpstream.getOrInsertComputed(upstream, () => this.config.tools.filter(fits));
  }
}
