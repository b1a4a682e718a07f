import { type Condition, compileCondition } from "../config/condition.ts";
import { matcher } from "../config/pattern.ts";
import type { AccessRule } from "../config/schema.ts";
import type { Effect } from "../config/sections/policy.ts";
import { TooManyValues } from "../protocol/large-json.ts";
import type { Caller } from "../runtime/caller.ts";
import type { SeenLabel } from "./labels.ts";

/** Gives the caller's labels. It is called only for a condition that reads them. */
export type Seen = () => readonly SeenLabel[];

export interface Rule {
  index: number;
  effect: Effect;
  /** With `mode: observe`. */
  isObserved: boolean;
  approvers: AccessRule["approvers"];
  patterns: string[];
  appliesTo(caller: Caller): boolean;
  /** Whether the rule takes effect. When its condition fails, an allow rule does not, and the others do. */
  when?: (args: unknown, caller: unknown, seen: Seen) => boolean;
  /** The text of `when`. */
  source?: string;
  /** The names of the arguments that `when` reads. */
  reads: string[];
  /** Every key that `when` looks for, at any depth. */
  keys: string[];
  /** Which of `args`, `caller` and `seen` it reads. */
  variables: ReadonlySet<string>;
  /** The labels that it names. */
  labels: string[];
}

function takesEffect({ evaluate, variables }: Condition, restricts: boolean): Rule["when"] {
  const readsSeen = variables.has("seen");
  return (args, caller, seenOf) => {
    const seen = readsSeen ? seenOf().map(({ label }) => label) : undefined;
    try {
      const result: unknown = evaluate({ args, caller, seen });
      return typeof result === "boolean" ? result : restricts;
    } catch (error) {
      if (error instanceof TooManyValues) throw error;
      return restricts;
    }
  };
}

export function compileRule(rule: AccessRule, index: number): Rule {
  const { callers, groups, when } = rule;
  const effect = rule.deny ? "deny" : rule.ask ? "ask" : "allow";
  const patterns = rule[effect] ?? [];
  const named = matcher(callers ?? []);
  const members = new Set(groups);
  const condition = when === undefined ? undefined : compileCondition(when);
  return {
    index,
    effect,
    isObserved: rule.mode === "observe",
    approvers: rule.approvers,
    patterns,
    appliesTo: (caller) => (!callers && !groups) || named(caller.id) || caller.groups.some((name) => members.has(name)),
    when: condition && takesEffect(condition, effect !== "allow"),
    keys: condition?.keys ?? [],
    reads: condition?.reads ?? [],
    variables: condition?.variables ?? new Set(),
    labels: condition?.labels ?? [],
    source: when,
  };
}
