import type { Requester } from "../../catalog/catalog.ts";
import type { Call } from "../../gateway/call.ts";
import { CallError } from "../../gateway/call-error.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { servesUpstream } from "../../gateway/routes.ts";
import { subscribable } from "../../gateway/subscriptions/subscriber.ts";
import { isLogLevel } from "../../protocol/client.ts";
import { isObject, type JsonObject, objectOf } from "../../protocol/json.ts";
import {
  Code,
  errorReply,
  Meta,
  Notification,
  notificationText,
  quoted,
  type Reply,
  replyPayload,
} from "../../protocol/messages.ts";
import { Refusal } from "../../protocol/refusal.ts";
import { Result } from "../../protocol/result.ts";
import { Cancellation } from "../../runtime/cancellation.ts";
import { FairShare } from "../../runtime/fair-share.ts";
import type { Payload } from "../../runtime/payload.ts";
import type { Store } from "../../store/store.ts";
import type { Message, RequestMessage } from "../request.ts";
import { splitMeta } from "../request.ts";
import { type ClientSession, type SessionUpdater, tooManySubscriptions } from "./client-session.ts";
import { LegacyClientStats } from "./client-stats.ts";
import { questionsFor } from "./content.ts";
import { type Answers, Questions } from "./questions.ts";
import { type RunningRequest, RunningRequests } from "./running-requests.ts";
import { LegacyTasks, legacyCapabilities, relatedTo } from "./tasks.ts";
import { legacyReply } from "./translate.ts";

/** What the transport provides for handling one message. */
export interface MessageContext {
  requester: Requester;
  transport: "http" | "sse" | "stdio";
  session: ClientSession;
  /** Absent where there is no session to keep anything in. */
  updater?: SessionUpdater;
  /** Whether a question can reach the client. */
  canAsk: boolean;
  send(text: string, droppable: boolean): void;
  /** Called for each request that starts, so that it can be cancelled when the client disconnects. */
  started(running: RunningRequest): void;
}

const EMPTY: Reply = { result: Result.of({}) };
/** @limit Characters of a URI in `resources/subscribe` | Refused */
const MAX_URI_LENGTH = 8192;
/** A server may reply `input_required` with no question, to be called again in a moment. */
const POLL_MS = 100;
const NO_SESSION = errorReply(
  Code.invalidRequest,
  "This needs a session: send initialize, then its Mcp-Session-Id header.",
);
const TOO_MANY_QUESTIONS = new Refusal({
  reason: "outcome_unknown",
  ran: "in_part",
  detail:
    "the server asked a question while too many others wait for answers (limits.calls). The call may have run in part.",
});
const UNANSWERED = new Refusal({
  reason: "timeout",
  ran: "in_part",
  detail:
    "a question to the client was not answered in time (limits.questionTimeout), so the call was cancelled. It may have run in part.",
});
const STOPPED = new Refusal({
  reason: "outcome_unknown",
  ran: "unknown",
  detail:
    "Switchyard had to stop while a question was open. The call may have run in part. Check its effect before you repeat it, or tell the user.",
});

/** A legacy upstream's -32042 reaches a legacy client as the error that it was. */
const needsInput = ({ result, untranslated }: Reply): boolean =>
  result?.outline.resultType === "input_required" && !untranslated;

/** Speaks the revisions up to 2025-11-25 to a client, over any of their transports, and 2026-07-28 to the gateway. */
export class LegacyDispatcher {
  readonly questions: Questions;
  readonly running: RunningRequests;
  readonly clients = new LegacyClientStats();
  /** Open questions. */
  readonly #asking = new FairShare(
    () => this.gateway.context.config.limits.calls,
    () => this.gateway.context.authenticator.enabled,
  );
  readonly #tasks: LegacyTasks;
  #stopped = false;

  constructor(
    private readonly gateway: Gateway,
    { bus, records }: Store,
  ) {
    this.#tasks = new LegacyTasks(records, (call) => gateway.handle(call));
    this.questions = new Questions(bus);
    this.running = new RunningRequests(bus);
  }

  /** At shutdown: cancels the open questions, so that their calls get a reply. */
  stop(): void {
    this.#stopped = true;
    this.running.cancelAll();
  }

  /** For a notification or an answer. False if it could not be forwarded to the replica that waits for it. */
  async receive(
    { requester, session }: Pick<MessageContext, "requester" | "session">,
    message: Exclude<Message, RequestMessage>,
  ): Promise<boolean> {
    if (message.kind === "answer")
      return session.id === undefined || this.questions.answer(session.id, message.id, message.body);
    if (message.method === Notification.cancelled)
      await this.running.cancel(RunningRequests.key(session.id ?? requester.caller.id, message.params.requestId));
    if (message.method === Notification.rootsChanged) await this.#rootsChanged(requester);
    return true;
  }

  /** The reply, or undefined if the client cancelled the request. */
  async respond(messageContext: MessageContext, request: RequestMessage): Promise<Payload | undefined> {
    const { requester, session, transport } = messageContext;
    this.gateway.context.metrics.clientRequest(transport, "legacy", session.version);
    this.clients.record(requester.caller.id, transport, session);
    const running = this.running.begin(RunningRequests.key(session.id ?? requester.caller.id, request.id));
    messageContext.started(running);
    try {
      const reply = await this.#dispatch(messageContext, request, running);
      if (running.abandoned) return undefined;
      const translated = legacyReply(request.method, session.version, reply);
      return replyPayload(request.id, translated instanceof Promise ? await translated : translated);
    } finally {
      this.running.end(running);
    }
  }

  async #rootsChanged(requester: Requester): Promise<void> {
    const { context } = this.gateway;
    const names = Object.keys(context.config.upstreams).filter((name) => servesUpstream(context, requester, name));
    const views = names.flatMap((name) => context.catalog.view(name, requester) ?? []);
    await Promise.all(views.map(({ cache, owner }) => cache.upstream.rootsChanged?.(owner)));
  }

  #dispatch(messageContext: MessageContext, request: RequestMessage, running: RunningRequest): Reply | Promise<Reply> {
    const { method, params } = request;
    if (method === "ping") return EMPTY;
    if (method === "initialize") return this.#initialize(messageContext, request, running);
    if (method === "logging/setLevel") return this.#setLevel(messageContext, params.level);
    if (method === "resources/subscribe" || method === "resources/unsubscribe")
      return this.#subscribe(messageContext, method, params.uri);
    const call = this.#callOf(messageContext, request, running);
    if (method.startsWith("tasks/") || (method === "tools/call" && isObject(params.task)))
      return this.#tasks.serve(call, objectOf(params.task), (first) => this.#runRounds(messageContext, first, running));
    return this.#runRounds(messageContext, call, running);
  }

  #callOf(
    { requester, session, canAsk, send }: MessageContext,
    { id, method, params: all, isLarge }: RequestMessage,
    running: RunningRequest,
  ): Call {
    const { params, meta } = splitMeta(all);
    // Before `logging/setLevel` the level is the server's choice. Without a session nobody could ever lower it.
    const takesAnyLevel = session.logLevel === undefined && session.id !== undefined;
    const logLevel = takesAnyLevel ? "debug" : session.logLevel;
    return {
      caller: requester.caller,
      headers: requester.headers,
      route: requester.route,
      session: requester.session,
      method,
      params,
      meta,
      client: {
        capabilities: canAsk ? session.capabilities : {},
        info: session.info,
        session: session.id,
        logLevel,
        takesAnyLevel,
      },
      requestId: id,
      isLarge,
      version: session.version,
      notify: (notification, notificationParams) => send(notificationText(notification, notificationParams), true),
      cancellation: running.cancellation,
    };
  }

  async #initialize(messageContext: MessageContext, request: RequestMessage, running: RunningRequest): Promise<Reply> {
    const reply = await this.gateway.handle(
      this.#callOf(messageContext, { ...request, method: "server/discover" }, running),
    );
    if (!reply.result) return reply;
    const { capabilities, instructions, _meta } = reply.result.outline;
    return {
      result: Result.of({
        protocolVersion: messageContext.session.version,
        capabilities: legacyCapabilities(objectOf(capabilities)),
        serverInfo: objectOf(_meta)[Meta.serverInfo],
        instructions,
      }),
    };
  }

  async #setLevel({ updater }: MessageContext, level: unknown): Promise<Reply> {
    if (!isLogLevel(level)) return errorReply(Code.invalidParams, `${quoted(level)} is no log level.`);
    await updater?.setLevel(level);
    return EMPTY;
  }

  async #subscribe({ requester, session, updater }: MessageContext, method: string, uri: unknown): Promise<Reply> {
    const { context } = this.gateway;
    const limit = context.config.limits.subscriptions;
    if (typeof uri !== "string" || uri.length > MAX_URI_LENGTH) {
      return errorReply(Code.invalidParams, `params.uri must be a string of at most ${MAX_URI_LENGTH} characters.`);
    }
    const subscribed = method === "resources/subscribe";
    if (subscribed) {
      try {
        await subscribable(context, requester, uri);
      } catch (error) {
        if (error instanceof CallError) return error.replyTo(method);
        throw error;
      }
      if (session.subscriptions.size >= limit && !session.subscriptions.has(uri))
        return { error: tooManySubscriptions(limit) };
    }
    if (!updater) return NO_SESSION;
    const error = await updater.setSubscribed(uri, subscribed);
    return error ? { error } : EMPTY;
  }

  /** Repeats the call with the client's answers for as long as the upstream replies `input_required`. */
  async #runRounds(messageContext: MessageContext, first: Call, running: RunningRequest): Promise<Reply> {
    const waitingSince = Date.now();
    let reply = await this.gateway.handle(first);
    if (!needsInput(reply)) return reply;
    while (needsInput(reply)) reply = await this.#nextRound(messageContext, { ...first, waitingSince }, running, reply);
    // This client cannot retry a round that was refused, so a call that is still parked must not wait for it.
    running.cancellation.cancel();
    return reply;
  }

  async #nextRound(
    messageContext: MessageContext,
    first: Call,
    running: RunningRequest,
    { result, onWithdrawn }: Reply,
  ): Promise<Reply> {
    const { inputRequests, requestState } = objectOf(result?.exact());
    const asked = questionsFor(objectOf(inputRequests), messageContext.session.version);
    const requests = first.awaitsResult ? relatedTo(first.params.taskId, asked) : asked;
    const [caller, count] = [first.caller.id, Object.keys(requests).length];
    if (!this.#asking.take(caller, count)) return TOO_MANY_QUESTIONS.replyTo(first.method);
    const answers = await this.#ask(messageContext, requests, running, onWithdrawn).finally(() =>
      this.#asking.release(caller, count),
    );
    if (!answers) return (this.#stopped ? STOPPED : UNANSWERED).replyTo(first.method);
    const { inputResponses, unanswered } = answers;
    return this.gateway.handle({ ...first, params: { ...first.params, inputResponses, requestState }, unanswered });
  }

  async #ask(
    { session, send }: MessageContext,
    requests: JsonObject,
    running: RunningRequest,
    onWithdrawn: Reply["onWithdrawn"],
  ): Promise<Answers | undefined> {
    if (Object.keys(requests).length === 0) await Bun.sleep(POLL_MS);
    const ms = this.gateway.context.config.limits.questionTimeout;
    const asking = new Cancellation();
    running.cancellation.onCancel(() => asking.cancel());
    const unwatch = onWithdrawn?.(() => asking.cancel());
    const answers = await running
      .whileAsking(() => this.questions.ask(session.id ?? "", requests, (text) => send(text, false), asking, ms))
      .finally(unwatch);
    // The round after withdrawn questions tells what became of their task.
    return answers ?? (asking.cancelled && !running.cancellation.cancelled ? { inputResponses: {} } : undefined);
  }
}
