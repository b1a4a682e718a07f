import type { BudgetRequest } from "../../budget/budgets.ts";
import { costOf } from "../../budget/cost.ts";
import type { Ticket } from "../../budget/ticket.ts";
import { canonical } from "../../protocol/json.ts";
import { digestLargeArguments } from "../audit-entry.ts";
import type { ChargedState, ResolvedState, Target } from "../call.ts";
import { CallError } from "../call-error.ts";
import { labelsDecide, labelsOfCall, readSeen } from "../seen.ts";

/** What the call would be charged. Throws if its cost cannot be worked out. */
export function budgetRequestOf(state: ResolvedState): BudgetRequest {
  const { context, call, target, earlier } = state;
  const { id, kind } = target;
  return {
    caller: call.caller,
    id,
    kind,
    cost: earlier?.receipt?.cost ?? priceOf(state),
    ledgerId: ledgerIdOf(target),
    resumed: earlier?.receipt,
    repeat: context.budgets.watchesLoops(id)
      ? (state.argumentsDigest ?? canonical(call.params.arguments ?? {}))
      : undefined,
  };
}

function priceOf({
  context,
  call: { caller, params },
  target: { id, kind, name, entry, view },
}: ResolvedState): number {
  if (kind !== "tool" && !context.budgets.counts(caller, id)) return 0;
  const cost = costOf(entry?.cost ?? view.config.cost, kind === "resource" ? { uri: name } : params.arguments, caller);
  if (typeof cost !== "number") throw CallError.refused(cost);
  return cost;
}

/** Adds to the request what the store must verify and set of the caller's labels. */
function withLabels(request: BudgetRequest, state: ResolvedState): BudgetRequest {
  const { context, call, target, seen } = state;
  const added = labelsOfCall(state);
  if (!seen && added.length === 0) return request;
  const { labels } = context;
  const { id } = call.caller;
  const isNew = (label: string): boolean => !labels.known(id).some((known) => known.label === label);
  const needsLabels = labelsDecide(context) && (seen !== undefined || added.some(isNew));
  request.labels = labels.termsFor(id, target.id, seen?.labels, added);
  request.needsLabels = needsLabels;
  return request;
}

/**
 * Counts the call against its budgets, and sets its labels. A later round of a call that is already charged takes only
 * `concurrent` places. Resolves to nothing if the call was judged by labels that have changed, and must be judged anew.
 */
export async function charge<S extends ResolvedState>(state: S): Promise<ChargedState<S> | undefined> {
  const { context, call, target, earlier } = state;
  if (call.isLarge) await digestLargeArguments(state, context.budgets.watchesLoops(target.id));
  const request = withLabels(budgetRequestOf(state), state);
  const admission = await context.budgets.admit(request);
  if (!admission || "refusal" in admission) {
    await earlier?.putBack();
    if (admission) throw CallError.refused(admission.refusal);
    await readSeen(state);
    return undefined;
  }
  const { ticket } = admission;
  const { charge, chargeResult } = ticket.terms;
  if (charge.labels) context.labels.noteStored(call.caller.id, charge.labels, chargeResult.at);
  else if (request.labels?.added.length) context.labels.keepUnstored(call.caller.id, request.labels.added, target.id);
  if (ticket.charged && !state.earlierRoundMayHaveRun) state.cost = request.cost;
  return withTicket(state, ticket);
}

/** `charge` for a call that has used up an approval, which is good again unless the call is admitted. */
export async function chargeWithPermit<S extends ResolvedState>(state: S): Promise<ChargedState<S> | undefined> {
  try {
    return await charge(state);
  } finally {
    if (!state.ticket) {
      await state.permit?.giveBack();
      Object.assign(state, { permit: undefined, approver: undefined, approval: undefined });
    }
  }
}

/** A ticket that no phase has settled is kept, and its places are freed, when the call ends. */
export function withTicket<S extends ResolvedState>(state: S, ticket: Ticket): ChargedState<S> {
  state.scope.defer(() => ticket.finish());
  state.ticket = ticket;
  return state as ChargedState<S>;
}

/** A resource that is in no list counts under its template, so that the ledger is bounded. */
function ledgerIdOf({ kind, id, name, view: { cache, listing } }: Target): string {
  if (kind !== "resource" || listing?.lists(name)) return id;
  return `${cache.name}/resource:${listing?.templateFor(name) ?? "*"}`;
}

/** For a call of which no round has run. */
export async function refund(state: ChargedState): Promise<void> {
  state.cost = 0;
  await state.ticket.refund();
  await state.permit?.giveBack();
}
