import { celArguments, celCaller, conditionKeysOf } from "../access/cel-values.ts";
import { compileCost } from "../config/condition.ts";
import type { Cost } from "../config/schema.ts";
import { MAX_AMOUNT, MICROS } from "../config/units.ts";
import { TooManyValues } from "../protocol/large-json.ts";
import { Refusal } from "../protocol/refusal.ts";
import type { Caller } from "../runtime/caller.ts";

type Pricer = (args: unknown, caller: Caller) => number | Refusal;

/** The library's message can repeat a value of any length. */
const MAX_CAUSE_LENGTH = 200;

const pricers = new WeakMap<object, Pricer>();

function pricerFor(source: string): Pricer {
  const { evaluate, keys, reads } = compileCost(source);
  const conditionKeys = conditionKeysOf(keys);
  const names = reads.map((name) => `"${name}"`).join(", ");
  const advice = names ? `It depends on ${names}: check those arguments, or tell the user` : "Tell the user";
  const refusal = (problem: string): Refusal =>
    new Refusal({
      reason: "policy",
      ran: "no",
      detail: `the cost of this call ${problem}. Repeating it will fail. ${advice}.`,
    });

  return (args, caller) => {
    let value: unknown;
    try {
      value = evaluate({ args: celArguments(args, conditionKeys), caller: celCaller(caller) });
    } catch (error) {
      if (error instanceof TooManyValues) throw error;
      const [cause = ""] = (error as Error).message.split("\n");
      return refusal(`cannot be worked out (${cause.slice(0, MAX_CAUSE_LENGTH).toWellFormed()})`);
    }
    const cost = typeof value === "number" || typeof value === "bigint" ? Number(value) : Number.NaN;
    if (Number.isNaN(cost)) return refusal("cannot be worked out (the result is not a number)");
    if (cost < 0) return refusal(`would be negative (${cost})`);
    if (cost > MAX_AMOUNT) return refusal(`would be above ${MAX_AMOUNT}, the most that a call can cost`);
    // Math.abs, since -0 is not below 0.
    return Math.abs(Math.round(cost * MICROS));
  };
}

/** What a call costs, in millionths, or why it has no cost. */
export function costOf(cost: Cost, args: unknown, caller: Caller): number | Refusal {
  if (typeof cost === "number") return cost;
  return pricers.getOrInsertComputed(cost, () => pricerFor(cost.expression))(args, caller);
}
