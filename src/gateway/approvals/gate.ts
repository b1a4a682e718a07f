import { canonicalDigest } from "../../protocol/canonical-bytes.ts";
import type { JsonObject } from "../../protocol/json.ts";
import { readBulk, Skeleton } from "../../protocol/large-json.ts";
import type { Reply } from "../../protocol/messages.ts";
import { isLoopback } from "../../runtime/loopback.ts";
import { byteLengthOf } from "../../runtime/payload.ts";
import { idOnReplica, randomId } from "../../runtime/random-id.ts";
import { within } from "../../runtime/waiting.ts";
import { cancelled } from "../../upstream/errors.ts";
import { textReply } from "../builtin/tool.ts";
import type { ApprovalAsk, Ask, ResolvedState } from "../call.ts";
import { CallError } from "../call-error.ts";
import { shownArguments } from "../fixed-arguments.ts";
import { askToConfirm } from "../phases/confirm.ts";
import { type Presented, presentOwn } from "../phases/present.ts";
import type { RequestState } from "../request.ts";
import { APPROVAL_HANDLE, DEFAULT_WAIT_MS, waitForTask } from "../tasks/waiting.ts";
import { type Approvals, MAX_ARGUMENT_BYTES, type StoredCall, TooManyRequests } from "./approvals.ts";
import { approvalUrl, askAgainInOutage, awaitedApprovers, refusalFor } from "./refusals.ts";
import {
  type ApprovalRequest,
  aliasesOf,
  approvalState,
  approverOf,
  bindsEqualCall,
  isJustDenied,
  isOpenRequest,
  needsOf,
  toolOf,
} from "./request.ts";

/** Of the keys that have made one call, the latest are kept. */
const MAX_KEYS = 16;
/** A replica that has used an approval starts its task within this time, unless it has stopped. */
const START_MS = 10_000;
const POLL_MS = 50;
const GIVE_BACK_MS = 2000;

const RESULT_GONE = textReply(
  "This approval has been used, and its call's result is not kept. The call may have run: check its effect before you repeat it.",
  { isError: true },
);

/** A call's state, with the requests of its gateway. */
type Held = ResolvedState<RequestState>;

const notHeld = (why: string, next: string): CallError =>
  CallError.forbidden(`this call needs approval, but nobody was asked, because ${why}. ${next}`);

/** The text of a `StoredCall`. */
function storedCall({ call, target }: Held, { name, uri, arguments: args }: JsonObject): string {
  const shown = target.kind === "resource" ? { uri: target.name } : (shownArguments({ call, target }) ?? {});
  const params = target.kind === "resource" ? { uri } : { name, arguments: args ?? {} };
  const isSame = shown === args || JSON.stringify(shown) === JSON.stringify(params.arguments);
  return JSON.stringify({ params, route: call.route, shown: isSame ? undefined : shown } satisfies StoredCall);
}

function announce({ context, call }: Held, request: ApprovalRequest): void {
  const { id, caller, tool, needs, expiresAt } = request;
  // A link that goes to other people must not lead to a host that the caller has named.
  const isOwnHost = isLoopback(URL.parse(`http://${call.headers.get("host")}`)?.hostname ?? "");
  const url = approvalUrl(context, isOwnHost ? call : { ...call, headers: new Headers() }, request);
  context.events.emit("approval_requested", {
    id,
    caller,
    tool,
    rule: needs.map(({ source }) => source).join(", "),
    approvers: awaitedApprovers(request, caller),
    expiresAt: new Date(expiresAt).toISOString(),
    url: ["0.0.0.0", "[::]"].includes(new URL(url).hostname) ? undefined : url,
  });
}

async function open(approvals: Approvals, state: Held, asks: ApprovalAsk[], digest: string, text: string) {
  const { context, call, target } = state;
  const { caller } = call;
  const { signIn } = context.config.auth ?? {};
  const createdAt = Date.now();
  const given = {
    id: APPROVAL_HANDLE + randomId(),
    caller: caller.id,
    aliases: aliasesOf(caller),
    keys: caller.key === undefined ? [] : [caller.key],
    maySignIn: (signIn !== undefined && caller.id.startsWith(`${signIn.name}:`)) || undefined,
    kind: target.kind,
    tool: toolOf(target),
    digest,
    needs: needsOf(asks, context.config),
    sentBefore: approvals.equalTo(caller.id, digest).find(({ end }) => end?.state === "used")?.end?.at,
    createdAt,
    expiresAt: createdAt + context.config.approvals.expireAfter,
    waitMs: Math.min(DEFAULT_WAIT_MS, target.entry?.detachAfter ?? DEFAULT_WAIT_MS),
  };
  const request = await approvals.add(given, text).catch((error) => {
    const next = "Try again when earlier requests have ended, or tell the user.";
    throw error instanceof TooManyRequests ? notHeld(error.message, next) : error;
  });
  announce(state, request);
  return request;
}

/** Gives an open request what the checks ask for now, and its arguments if the store has lost them. */
async function join(
  approvals: Approvals,
  state: Held,
  asks: ApprovalAsk[],
  before: ApprovalRequest,
  text: () => string,
) {
  const { context, call } = state;
  const keys = [...new Set(before.keys.concat(call.caller.key ?? []))].slice(-MAX_KEYS);
  // The labels that caused the request often expire before it is decided. Its needs then stay, to name its approver.
  const isMet = asks.length === 0 && approvalState(before) === "approved";
  const request = { ...before, keys, needs: isMet ? before.needs : needsOf(asks, context.config) };
  if (JSON.stringify(request) !== JSON.stringify(before)) await approvals.save(request);
  if (approvalState(request) !== "pending") return request;
  if (!(await approvals.hasCall(request))) await approvals.saveCall(request, text());
  const isNew = request.needs.some(({ rule }) => !before.needs.some((need) => need.rule === rule));
  if (isNew || approvalState(before) === "approved") announce(state, request);
  return request;
}

/**
 * The request that lets this call run, or that has run it. Throws a `CallError` while there is none. `given` are the
 * params as the caller sent them. A call that nothing asks about any more uses up its open request, if it has one.
 */
async function requireApproval(
  approvals: Approvals,
  state: Held,
  asks: ApprovalAsk[],
  given: JsonObject,
): Promise<ApprovalRequest | undefined> {
  const { context, call, target } = state;
  const { caller, params, approval: handle } = call;
  if (call.isLarge && asks.length > 0) {
    if (byteLengthOf(Skeleton.of(params).payload) > MAX_ARGUMENT_BYTES)
      throw notHeld(
        `its arguments are over ${MAX_ARGUMENT_BYTES / 2 ** 20} MiB`,
        "Send smaller ones, or tell the user.",
      );
    // The upstream must get the values that the approver saw, also where a key stands twice.
    readBulk(params.arguments);
  }
  const digest = await canonicalDigest([target.kind, target.id, shownArguments(state) ?? {}]);
  if (asks.length === 0 && !handle && !approvals.equalTo(caller.id, digest).some(bindsEqualCall)) return undefined;
  const text = (): string => storedCall(state, given);
  const find = async (): Promise<ApprovalRequest | undefined> => {
    const awaited = handle === undefined ? undefined : approvals.get(handle);
    if (awaited && !isOpenRequest(awaited)) return awaited;
    const equal = approvals.equalTo(caller.id, digest);
    const denied = equal[0]?.end?.state === "denied" ? equal[0] : undefined;
    if (denied && isJustDenied(denied)) return denied;
    const before = equal.find(isOpenRequest) ?? (asks.length === 0 ? awaited : undefined);
    if (before) return join(approvals, state, asks, before, text);
    if (asks.length === 0) return undefined;
    throw refusalFor(context, call, await open(approvals, state, asks, digest, text()), denied);
  };
  const request = await approvals.exclusively(caller.id, find).catch(askAgainInOutage);
  if (request && !["approved", "used"].includes(approvalState(request))) throw refusalFor(context, call, request);
  return request;
}

/** Uses the approval up for this call, and sets its `permit`. False if another request has, or it has ended. */
async function usePermit(approvals: Approvals, state: Held, request: ApprovalRequest): Promise<boolean> {
  const { context, call } = state;
  const task = idOnReplica(context.tasks.replica);
  if (call.cancellation.cancelled) throw CallError.fromUpstream("", cancelled(false));
  if (!(await approvals.use(request, task).catch(askAgainInOutage))) return false;
  state.approver = approverOf(request);
  state.approval = request.id;
  state.permit = { task, giveBack: () => within(GIVE_BACK_MS, approvals.giveBack(request, task)) };
  return true;
}

/** For a request that this one cannot use: the result of the run that did use it, or else why there is none. */
export async function followRun(
  approvals: Approvals,
  state: RequestState,
  { id }: ApprovalRequest,
  cancel = false,
): Promise<Reply> {
  const { context, call } = state;
  for (; ; await Bun.sleep(POLL_MS)) {
    const request = approvals.get(id);
    if (!request) return RESULT_GONE;
    const { task, at = 0 } = request.end ?? {};
    if (task === undefined || request.kind !== "tool") throw refusalFor(context, call, request);
    const reply = await waitForTask(state, task, { handle: id, cancel });
    if (reply || Date.now() > at + START_MS || call.cancellation.cancelled) return reply ?? RESULT_GONE;
  }
}

/**
 * The phase between the checks and the charge. Gives nothing if the call may go on, with `permit` set if an approval
 * lets it. The user confirms last, since an approver may take hours.
 */
export async function passApproval(
  approvals: Approvals,
  state: Held,
  asks: Ask[],
  given: JsonObject,
): Promise<Presented | undefined> {
  const ofApprovers = asks.filter((ask) => ask.of === "approvers");
  const request = await requireApproval(approvals, state, ofApprovers, given);
  if (!state.earlier && !request?.end && ofApprovers.length < asks.length) {
    state.approver = request && approverOf(request);
    return askToConfirm(state);
  }
  if (!request || (await usePermit(approvals, state, request))) return undefined;
  const reply = await followRun(approvals, state, request);
  state.isRecordedElsewhere = true;
  return presentOwn(state, reply);
}
