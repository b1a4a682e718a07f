import type { Reply } from "../protocol/messages.ts";
import { log } from "../telemetry/log.ts";
import { readTraceContext } from "../telemetry/trace-context.ts";
import { digestLargeArguments } from "./audit-entry.ts";
import type { Call, CallState } from "./call.ts";
import { type CallError, callErrorOf } from "./call-error.ts";
import type { Context } from "./context.ts";
import { NotificationQueue, Presented, present } from "./phases/present.ts";
import { record } from "./phases/record.ts";

export interface Ending {
  reply: Reply;
  /** Where the reply is Switchyard's own. */
  error: CallError | undefined;
}

/** `startedAt` is for a call that another replica began. Only a request that has just come gets a span. */
export function beginCall<C extends Context>(context: C, call: Call, startedAt?: number): CallState & { context: C } {
  const { requestId, version: protocolVersion, session: sessionId } = call;
  const now = Date.now();
  const parent = readTraceContext(call.meta, call.headers);
  const span = (startedAt === undefined ? context.tracer : undefined)?.start(call.method, parent, {
    requestId: typeof requestId === "object" ? requestId.rawJSON : requestId?.toString(),
    protocolVersion,
    sessionId,
  });
  return {
    context,
    call,
    scope: new DisposableStack(),
    startedAt: startedAt ?? now,
    clockAtStart: performance.now() - (now - (startedAt ?? now)),
    clockAtSend: undefined,
    clockAtAnswer: undefined,
    span,
    trace: span?.context ?? parent,
    notifications: new NotificationQueue(call),
    // Named now, so that the object need not grow at each phase.
    target: undefined,
    ticket: undefined,
    notice: undefined,
    earlierRoundMayHaveRun: call.params.requestState !== undefined,
    cost: 0,
  };
}

/**
 * The one ending of requests and tasks. Whatever becomes of `work`, the reply passes the filters, the call is recorded
 * once, and all that it held is freed. Never rejects.
 */
export async function endCall(state: CallState, work: Promise<Reply | Presented>): Promise<Ending> {
  const { method } = state.call;
  let outgoing: Reply | Presented;
  let error: CallError | undefined;
  try {
    outgoing = await work;
  } catch (thrown) {
    error = callErrorOf(thrown);
    if (state.earlierRoundMayHaveRun) error = error.inLaterRound();
    outgoing = { ...error.replyTo(method), isOwn: true };
  }
  let reply: Reply;
  try {
    if (state.notifications.flushed) await state.notifications.flushed;
    ({ reply } = outgoing instanceof Presented ? outgoing : await present(state, outgoing));
  } catch (thrown) {
    // What a filter could not check must not leave.
    error = callErrorOf(thrown);
    reply = error.replyTo(method);
  }
  try {
    using _held = state.scope;
    if (state.call.isLarge) await digestLargeArguments(state);
    record(state, reply, error);
  } catch (err) {
    log.error({ err }, "a call could not be recorded");
  }
  return { reply, error };
}
