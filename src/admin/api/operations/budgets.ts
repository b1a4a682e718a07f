import { z } from "zod";
import { budgetSubjects } from "../../../budget/budget-events.ts";
import { addGrant, type BudgetGrant, GRANTS } from "../../../budget/grants.ts";
import { clearLoops } from "../../../budget/loop-guard.ts";
import { appliesTo, countersOf, unitOf } from "../../../budget/plans.ts";
import type { BudgetConfig } from "../../../config/schema.ts";
import { amount, BUDGET_UNITS, MICROS } from "../../../config/units.ts";
import { forgetOccasion } from "../../../telemetry/notify/occasions.ts";
import { latestChanges, recordChange } from "../../changes.ts";
import { budgetUsage, caller, nameField, operator, outcome, reason, time, timeAfter, warning } from "../fields.ts";
import { AUTH_SECTIONS, knownGroups, knownKeys } from "../known-callers.ts";
import { requestId, requestName, shareReply } from "../once.ts";
import { type OperationContext, operation, serverOf } from "../operation.ts";
import { OperationError } from "../operation-error.ts";
import { lifetime } from "../typed-input.ts";
import { callerWarning, changeOutcome, refuseUnlessWritable } from "../warnings.ts";

const grant = z.object({
  id: z.string(),
  caller,
  budget: z.string(),
  unit: z.enum(BUDGET_UNITS),
  amount: z.number(),
  since: time,
  until: time,
  reason,
  operator,
});

const shown = (id: string, stored: BudgetGrant): z.output<typeof grant> => ({
  id,
  ...stored,
  amount: stored.amount / (stored.unit === "spend" ? MICROS : 1),
});

function budgetNamed(wanted: string, budgets: BudgetConfig[]): BudgetConfig {
  const budget = budgets.find(({ name }) => name === wanted);
  if (budget) return budget;
  const known = budgets.map(({ name }) => name).join(", ") || "none";
  throw new OperationError(400, `no budget is named "${wanted}". The config has: ${known}`, "budget");
}

/** Only a key's groups are known beforehand. */
async function budgetWarning(budget: BudgetConfig, id: string, context: OperationContext) {
  const withKeys = await knownKeys(context, id);
  const identities = withKeys.length > 0 ? withKeys : [{ groups: budget.groups ?? [] }];
  if (identities.some(({ groups }) => appliesTo(budget, { id, groups }))) return undefined;
  return `budget "${budget.name}" does not apply to "${id}", so the grant changes nothing`;
}

export const createGrant = operation({
  summary: "Give one caller more of one budget, for a time",
  method: "POST",
  path: "grants",
  input: z.strictObject({
    caller,
    budget: nameField.describe("The budget's name."),
    amount: amount
      .refine((micros) => micros > 0, "must be above zero")
      .describe("How much more, in the budget's unit."),
    for: lifetime(366).describe("Such as 1h, or its end."),
    reason,
    requestId,
  }),
  output: grant.extend(outcome),
  changes: true,
  sections: ["budgets"],
  optionalSections: AUTH_SECTIONS,
  async run({ caller, amount: micros, reason, requestId, for: ms = 0, ...input }, context) {
    const budget = budgetNamed(input.budget, context.config.budgets);
    const unit = unitOf(budget);
    const amount = unit === "spend" ? micros : micros / MICROS;
    if (!Number.isInteger(amount))
      throw new OperationError(400, `budget "${budget.name}" counts calls, so expected a whole number`, "amount");
    const warning = (await callerWarning(caller, context)) ?? (await budgetWarning(budget, caller, context));
    refuseUnlessWritable(context);
    const name = requestName(context, requestId, "grant", caller, budget.name, amount, reason);
    return shareReply(context, name, async () => {
      const [since, until] = [timeAfter(0), timeAfter(ms)];
      const wanted = { caller, budget: budget.name, unit, amount, since, until, reason, operator: context.operator };
      const { id, grant, isNew, saved } = await addGrant(context.store, wanted, name);
      const made = shown(id, grant);
      // A command that gave up on a late store has left no record.
      const earlier = isNew ? [] : await latestChanges(context.store).catch(() => [{ grant: id }]);
      const details = { caller, grant: id, budget: made.budget, amount: made.amount, until: made.until, reason };
      if (!earlier.some((change) => change.grant === id)) await recordChange(context, "grant_created", details);
      return { ...made, ...changeOutcome(context, saved, warning) };
    });
  },
});

export const listGrants = operation({
  summary: "List the grants in force",
  method: "GET",
  path: "grants",
  input: z.strictObject({ caller: caller.optional() }),
  output: z.object({ grants: z.array(grant) }),
  changes: false,
  async run({ caller }, { store }) {
    const grants = [...(await GRANTS.in(store).read())].map(([id, stored]) => shown(id, stored));
    const wanted = grants.filter((each) => each.caller === (caller ?? each.caller));
    return { grants: wanted.sort((a, b) => a.since.localeCompare(b.since)) };
  },
});

export const revokeGrant = operation({
  summary: "End a grant before its time",
  method: "DELETE",
  path: "grants/{id}",
  input: z.strictObject({ id: nameField.describe("The grant's id.") }),
  output: grant.extend(outcome),
  changes: true,
  async run({ id }, context) {
    const grants = GRANTS.in(context.store);
    const stored = (await grants.read()).get(id);
    if (!stored) throw new OperationError(404, `No grant in force has the id "${id}".`);
    const saved = await grants.set({ [id]: null });
    await recordChange(context, "grant_revoked", { caller: stored.caller, grant: id, budget: stored.budget });
    return { ...shown(id, stored), ...(!saved && changeOutcome(context, saved)) };
  },
});

export const getBudgets = operation({
  summary: "Show what one caller has used and left of each budget",
  method: "GET",
  path: "budgets",
  input: z.strictObject({ caller }),
  output: z.object({
    groups: z.array(z.string()).describe("Those of its keys and its recent calls, which select the budgets."),
    budgets: z.array(budgetUsage),
  }),
  changes: false,
  async run({ caller: id }, context) {
    const groups = (await knownGroups(context, id)) ?? [];
    return { groups, budgets: await serverOf(context).gateway.context.budgets.usage({ id, groups, claims: {} }) };
  },
});

export const resetBudgets = operation({
  summary: "Clear what one caller has used of its own budgets. The ledger stays as it is",
  method: "POST",
  path: "budget-resets",
  input: z.strictObject({ caller, budget: nameField.optional().describe("Only this budget.") }),
  output: z.object({ caller, reset: z.array(z.string()).describe("The budgets that had a count."), warning }),
  changes: true,
  sections: ["budgets"],
  optionalSections: AUTH_SECTIONS,
  async run({ caller, budget: wanted }, context) {
    const { store, config } = context;
    const only = wanted === undefined ? undefined : budgetNamed(wanted, config.budgets);
    const counters = (only ? [only] : config.budgets)
      .filter(({ scope }) => scope === "caller")
      .flatMap((budget) => countersOf(budget, { id: caller, groups: [] }))
      .filter(({ unit }) => unit !== "concurrent");
    if (only && counters.length === 0) {
      const why = only.scope === "caller" ? "counts running calls" : "is shared with other callers";
      throw new OperationError(400, `"${only.name}" ${why}, so it cannot be reset for one caller`, "budget");
    }
    const found = await Promise.all(counters.map(({ key }) => store.meter.reset([key])));
    const reset = counters.filter((_, at) => found[at]).map(({ budget }) => budget.name);
    await Promise.all(counters.flatMap(({ key }) => budgetSubjects(key)).map((one) => forgetOccasion(store, one)));
    if (reset.length > 0) await recordChange(context, "budgets_reset", { caller, budgets: reset });
    const groups = (await knownGroups(context, caller).catch(() => undefined)) ?? [];
    const shared = (only ? [] : config.budgets)
      .filter((budget) => budget.scope !== "caller" && unitOf(budget) !== "concurrent")
      .filter((budget) => appliesTo(budget, { id: caller, groups }))
      .map(({ name }) => `"${name}"`);
    const stays = `what is used of ${shared.join(" and ")} stays, since other callers share that; a grant gives this one more`;
    return { caller, reset, warning: shared.length > 0 ? stays : undefined };
  },
});

export const resetLoops = operation({
  summary: "Clear one caller's counts of repeated calls",
  method: "POST",
  path: "loop-resets",
  input: z.strictObject({ caller }),
  output: z.object({ caller, ...outcome }),
  changes: true,
  optionalSections: AUTH_SECTIONS,
  async run({ caller }, context) {
    const warning = await callerWarning(caller, context);
    refuseUnlessWritable(context);
    const saved = await clearLoops(context.store, caller);
    await recordChange(context, "loops_reset", { caller });
    return { caller, warning, ...(!saved && changeOutcome(context, saved, warning)) };
  },
});
