import { LRUCache } from "lru-cache";
import { type Matcher, matcher } from "../config/pattern.ts";
import type { BudgetConfig } from "../config/schema.ts";
import { BUDGET_UNITS } from "../config/units.ts";
import type { Caller } from "../runtime/caller.ts";
import { keyPart } from "../store/keys.ts";
import { type Counter, placeKeys, type Unit } from "../store/meter.ts";
import type { BudgetGrant } from "./grants.ts";

const MAX_IDS = 50_000;
const MAX_SELECTIONS = 256;

export interface BudgetCounter extends Counter {
  readonly budget: BudgetConfig;
  /** With `scope: group`, the group whose counter this is. */
  readonly group?: string;
  /** The part of the limit that this caller has by grants, and when the first of them ends. */
  readonly granted?: { amount: number; until: number };
}

/** What one caller's calls to one id count against. */
export interface Plan {
  readonly counters: readonly BudgetCounter[];
  readonly placeKeys: readonly string[];
}

type Identity = Pick<Caller, "id" | "groups">;

export function appliesTo({ callers, groups }: Pick<BudgetConfig, "callers" | "groups">, identity: Identity): boolean {
  if (!callers && !groups) return true;
  return Boolean(
    (callers && matcher(callers)(identity.id)) || groups?.some((group) => identity.groups.includes(group)),
  );
}

export const unitOf = (budget: BudgetConfig): Unit =>
  BUDGET_UNITS.find((unit) => budget[unit] !== undefined) ?? "calls";

function grantedOf(grants: readonly BudgetGrant[], budget: string, unit: Unit): BudgetCounter["granted"] {
  const counted = grants.filter((grant) => grant.budget === budget && grant.unit === unit);
  if (counted.length === 0) return undefined;
  const amount = counted.reduce((sum, grant) => sum + grant.amount, 0);
  return { amount, until: Math.min(...counted.map(({ until }) => Date.parse(until))) };
}

/** The first override that has the caller's exact name wins; failing that, the first that fits by pattern or group. */
function limitOf(budget: BudgetConfig, unit: Unit, identity: Identity): number | undefined {
  const overrides = budget.overrides.filter((override) => override[unit] !== undefined);
  const override =
    overrides.find(({ callers }) => callers?.includes(identity.id)) ?? overrides.find((o) => appliesTo(o, identity));
  return (override ?? budget)[unit];
}

/** The key holds the unit and window but not the limit: a new limit keeps the count, and a new meaning starts afresh. */
export function countersOf(
  budget: BudgetConfig,
  identity: Identity,
  grants: readonly BudgetGrant[] = [],
): BudgetCounter[] {
  const observe = budget.mode === "observe";
  const groups = [...new Set(identity.groups)].filter((group) => budget.groups?.includes(group) ?? true);
  return (budget.scope === "group" ? groups : [undefined]).flatMap((group) =>
    BUDGET_UNITS.filter((unit) => budget[unit] !== undefined).map((unit) => {
      const granted = grantedOf(grants, budget.name, unit);
      const own = limitOf(budget, unit, group === undefined ? identity : { id: identity.id, groups: [group] }) ?? 0;
      const limit = own + (granted?.amount ?? 0);
      const window = unit === "concurrent" ? 0 : (budget.per ?? budget.resets ?? 0);
      const subject = budget.scope === "all" ? "all" : `${budget.scope}=${keyPart(group ?? identity.id)}`;
      const key = `${unit === "concurrent" ? unit : `${unit}:${window}`}:${keyPart(budget.name)}|${subject}`;
      // 0.07 * 100 is slightly above 7.
      const warnFrom = observe ? 0 : Math.ceil(Number(((budget.warnAt ?? 0) * limit).toPrecision(15)));
      return { key, unit, window, limit, observe, warnFrom, budget, group, granted };
    }),
  );
}

/** Selects the budgets for a call, and remembers the selection for each id and each caller. */
export class Plans {
  readonly #matchers: (Matcher | undefined)[];
  /** For a tool, one digit for each budget: whether it counts that tool. */
  readonly #selections = new LRUCache<string, string>({ maxSize: MAX_IDS, sizeCalculation: () => 1 });
  /** By selection first: selections are few, and a cache for each caller would take more memory than its plans. */
  readonly #plans = new LRUCache<string, WeakMap<Caller, Plan>>({
    max: MAX_SELECTIONS,
    memoMethod: () => new WeakMap(),
  });

  constructor(
    readonly budgets: readonly BudgetConfig[],
    /** By caller. */
    readonly grants: ReadonlyMap<string, BudgetGrant[]>,
  ) {
    this.#matchers = budgets.map(({ match }) => match && matcher(match));
  }

  all(caller: Caller, budgets = this.budgets): BudgetCounter[] {
    return budgets.flatMap((budget) =>
      appliesTo(budget, caller) ? countersOf(budget, caller, this.grants.get(caller.id)) : [],
    );
  }

  of(caller: Caller, id: string, isTool: boolean): Plan {
    const selection = isTool ? this.#selectTool(id) : this.#select(id, false);
    const plans = this.#plans.get(selection) ?? this.#plans.memo(selection);
    let plan = plans.get(caller);
    if (!plan) {
      const selected = this.budgets.filter((_, index) => selection[index] === "1");
      const counters = this.all(caller, selected);
      plan = { counters, placeKeys: placeKeys(counters) };
      plans.set(caller, plan);
    }
    return plan;
  }

  #selectTool(id: string): string {
    let selection = this.#selections.get(id);
    if (selection === undefined) {
      selection = this.#select(id, true);
      this.#selections.set(id, selection);
    }
    return selection;
  }

  #select(id: string, isTool: boolean): string {
    return this.#matchers.map((matches) => Number(matches ? matches(id) : isTool)).join("");
  }
}
