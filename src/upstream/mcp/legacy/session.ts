import type { LoggingLevel } from "@modelcontextprotocol/server";
import { admitsLevel, isQuestion } from "../../../protocol/client.ts";
import type { JsonObject } from "../../../protocol/json.ts";
import {
  Code,
  changedList,
  errorReply,
  isInvocation,
  LIST_KINDS,
  Meta,
  Notification,
} from "../../../protocol/messages.ts";
import { Result } from "../../../protocol/result.ts";
import { within } from "../../../runtime/waiting.ts";
import { log } from "../../../telemetry/log.ts";
import { sessionMode } from "../../auth/credentials.ts";
import { asUpstreamError, cancelled, UpstreamError } from "../../errors.ts";
import { LISTEN, type Owner, type UpstreamCall, type UpstreamReply } from "../../upstream.ts";
import type { AdapterContext, UpstreamAdapter } from "../adapter.ts";
import { awaitConnection } from "../adapter.ts";
import type { RpcConnection, RpcHandler, ServerRequest } from "../rpc-connection.ts";
import type { RpcRequest } from "../rpc-request.ts";
import { handshake, type Offer, type ServerHandshake } from "./handshake.ts";
import { LegacyCall } from "./legacy-call.ts";
import { LegacyTask, relatedTaskOf } from "./legacy-task.ts";
import { areOfOneClient, QuestionRouter } from "./question-router.ts";
import { Roots } from "./roots.ts";
import { Subscriptions } from "./subscriptions.ts";
import { urlDeclined } from "./translate.ts";

const SET_LEVEL_WAIT_MS = 500;

function callsOf(requests: RpcRequest[]): LegacyCall[] {
  return requests.flatMap(({ listener, request }) =>
    listener instanceof LegacyCall && listener.running && isInvocation(request.method) ? [listener] : [],
  );
}

/** One legacy session, over any of the three legacy transports. */
export class LegacySession implements UpstreamAdapter, RpcHandler {
  readonly era = "legacy";
  /** Resolves to the session after the handshake. */
  readonly ready: Promise<LegacySession>;
  /** Why the handshake failed. */
  refusal: UpstreamError | undefined;
  /** Finer than a millisecond, in which several sessions may be used. */
  lastUsed = performance.now();
  #uses = 0;
  /** By the upstream's ids. */
  readonly #tasks = new Map<unknown, LegacyTask>();
  readonly #router: QuestionRouter;
  readonly #roots: Roots | undefined;
  readonly #key: string;
  readonly #subscriptions: Subscriptions;
  #handshake: ServerHandshake | undefined;
  #level: { level: LoggingLevel; setting?: Promise<unknown> } | undefined;
  #pingWorks = false;

  constructor(
    private readonly context: AdapterContext,
    readonly connection: RpcConnection,
    offer: Offer,
  ) {
    connection.handler = this;
    this.#key = connection.owner.key;
    this.#subscriptions = new Subscriptions(connection, context.config.connectTimeout);
    this.#router = new QuestionRouter(context.config.idleTimeout, (question) => this.#unrouted(question));
    this.#roots = this.#key !== "" && offer.client.capabilities.roots ? new Roots(connection) : undefined;
    this.ready = handshake(connection, context, offer).then(
      (negotiated) => {
        this.#handshake = negotiated;
        this.#roots?.awaitReaction();
        return this;
      },
      (error) => {
        this.refusal = asUpstreamError(error).beforeSending();
        throw this.refusal;
      },
    );
    // The call that opened the session may have ended without waiting for it.
    this.ready.catch(() => {});
  }

  get version(): string {
    return this.#handshake?.version ?? "";
  }

  get offeredVersion(): string | undefined {
    return this.#handshake?.offered;
  }

  get idle(): boolean {
    return this.#uses === 0 && this.#tasks.size === 0;
  }

  get isReady(): boolean {
    return this.#handshake !== undefined;
  }

  rootsChanged(): void {
    if (this.#handshake) this.#roots?.changed();
  }

  serves(owner: Owner): boolean {
    if (this.connection.ended) return false;
    return owner.key === this.#key || (!owner.personal && this.connection.transport.sessionless === true);
  }

  send(call: UpstreamCall): Promise<UpstreamReply> {
    const declined = urlDeclined(call.method, call.params);
    if (declined) return Promise.resolve(declined);
    // The same caller may come with a newer token, which the session's own messages then need too.
    if (call.owner.personal) this.connection.owner = call.owner;
    this.#count(call, 1);
    const release = (): void => this.#count(call, -1);
    if (this.#handshake && !this.#roots && !this.#ensureLogLevel(call)) return this.#dispatch(call, release);
    return this.#prepare(call).then(
      (question) => (question ? Promise.resolve(question).finally(release) : this.#dispatch(call, release)),
      (failure) => {
        release();
        throw failure;
      },
    );
  }

  /** Waits until the call may be sent, or returns the question that its client must answer first. */
  async #prepare(call: UpstreamCall): Promise<UpstreamReply | undefined> {
    await awaitConnection(this.ready, call, this.context.config, "timeout");
    await this.#ensureLogLevel(call);
    return isInvocation(call.method) && call.client.capabilities.roots ? this.#roots?.questionBefore(call) : undefined;
  }

  #count({ method }: UpstreamCall, change: 1 | -1): void {
    this.#uses += change;
    this.lastUsed = performance.now();
    if (isInvocation(method)) this.#router.reconsider();
  }

  #dispatch(call: UpstreamCall, release: () => void): Promise<UpstreamReply> {
    if (call.cancellation.cancelled) return Promise.reject(cancelled(false)).finally(release);
    if (call.method === LISTEN) return this.#subscriptions.listen(call).finally(release);
    if (call.method !== "server/discover") {
      const onTask = call.asTask ? this.#follow.bind(this) : undefined;
      return new LegacyCall(this.context, this.connection, call, release, onTask).start();
    }
    const { capabilities, instructions, serverInfo } = this.#handshake ?? {};
    const result = Result.of({ capabilities, instructions, _meta: { [Meta.serverInfo]: serverInfo } });
    return Promise.resolve({ result }).finally(release);
  }

  #follow(created: JsonObject, call: UpstreamCall, progressToken?: number): UpstreamReply | UpstreamError {
    const task = new LegacyTask(this.context, this.connection, call, created, progressToken, () => {
      this.#tasks.delete(created.taskId);
      this.lastUsed = performance.now();
    });
    this.#tasks.set(created.taskId, task);
    return task.start();
  }

  /** A session has one log level, so it goes down to the lowest that any call wants, and each call filters. */
  #ensureLogLevel({ client: { logLevel: level, takesAnyLevel } }: UpstreamCall): Promise<unknown> | undefined {
    if (!level || (takesAnyLevel && !this.#level) || !this.#handshake?.capabilities.logging) return undefined;
    if (!admitsLevel(this.#level?.level, level)) {
      const requested = this.connection.request(
        { method: "logging/setLevel", params: { level } },
        this.context.config.connectTimeout,
      );
      const state: { level: LoggingLevel; setting?: Promise<unknown> } = { level };
      state.setting = within(SET_LEVEL_WAIT_MS, Promise.allSettled([requested])).then(() => {
        state.setting = undefined;
      });
      this.#level = state;
    }
    return this.#level?.setting;
  }

  /** Any reply passes, an error too. A server that has never replied to a ping may not implement it. */
  async check(): Promise<void> {
    const request = (method: string) =>
      this.connection.request({ method, params: {} }, this.context.config.connectTimeout);
    try {
      await request("ping");
      this.#pingWorks = true;
    } catch (error) {
      const { kind } = error as UpstreamError;
      if (kind === "unreachable" || kind === "stale" || kind === "rejected" || this.#pingWorks) throw error;
      const listed = LIST_KINDS.find((name) => this.#handshake?.capabilities[name]);
      if (listed && (kind === "timeout" || kind === "mismatch" || kind === "lost")) await request(`${listed}/list`);
    }
  }

  /** The running calls that a message can be for. They are all one caller's. */
  #callsFor(origin: RpcRequest | undefined): LegacyCall[] {
    return callsOf(origin ? [origin] : this.connection.attribution.candidates());
  }

  question(question: ServerRequest, origin: RpcRequest | undefined): void {
    const { id, method } = question;
    if (!isQuestion(method) || (method === "roots/list" && !this.context.config.roots)) {
      this.connection.respond(id, errorReply(Code.methodNotFound, "Method not found"));
      return;
    }
    const related = relatedTaskOf(question.params);
    const task = origin?.listener instanceof LegacyTask ? origin.listener : this.#tasks.get(related);
    if (task) {
      task.question(question);
      return;
    }
    // A question of a task that has been given up must not reach whoever calls next.
    const calls = related === undefined || origin ? this.#callsFor(origin) : [];
    const [first] = calls;
    if (first && origin) first.question(question);
    else if (first) this.#router.route(question, calls);
    else this.#unrouted(question);
  }

  #unrouted({ id, method }: ServerRequest): void {
    const { connection, context } = this;
    if (method === "roots/list" && this.#roots) {
      this.#roots.asked(id);
      return;
    }
    // Where callers have sessions of their own, Switchyard's is expected to have no roots.
    if (method !== "roots/list" || sessionMode(context.config) === "shared") {
      const advice = "sessions: per-caller gives each caller a session";
      log.warn(
        { upstream: context.name, method },
        `refused a question that no single caller can have caused; ${advice}`,
      );
    }
    const reason = "Switchyard cannot tell which call this request belongs to, so it cannot ask a client. Try again.";
    connection.respond(id, errorReply(Code.internalError, reason));
    // Replacing a session loses its state, so that is left until a question has shown the need.
    if (connection.attribution.isUnsafe)
      connection.retire(new UpstreamError("stale", "its session was replaced, since a cancelled call may still ask"));
  }

  notification(method: string, params: JsonObject, origin: RpcRequest | undefined): void {
    const kind = changedList(method);
    if (kind) this.context.listChanged(kind, this.#key ? this.connection.owner : origin?.request.owner);
    else if (method === Notification.updated) this.#subscriptions.updated(params);
    else if (method === Notification.cancelled) this.#cancelQuestion(params.requestId);
    else if (!this.#tasks.has(relatedTaskOf(params))) {
      const calls = this.#callsFor(origin);
      const carrier = areOfOneClient(calls) ? (calls.findLast((call) => !call.asking) ?? calls[0]) : undefined;
      if (carrier) carrier.notify(method, params);
      else if (method === Notification.log && this.#key) this.context.logged(this.connection.owner, params);
    }
  }

  laterProgress(token: number, params: JsonObject): void {
    for (const task of this.#tasks.values()) if (task.progressToken === token) task.progressed(params);
  }

  #cancelQuestion(id: unknown): void {
    this.#router.cancel(id);
    this.#roots?.cancel(id);
    for (const task of this.#tasks.values()) task.cancelQuestion(id);
    for (const call of callsOf([...this.connection.attribution.running()])) call.cancelQuestion(id);
  }
}
