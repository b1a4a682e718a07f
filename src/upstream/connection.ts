import { BusyMap } from "../protocol/busy-map.ts";
import { isObject, type JsonObject, objectOf, parseExact } from "../protocol/json.ts";
import { memberText } from "../protocol/json-spans.ts";
import {
  Code,
  errorReply,
  isRequestId,
  Meta,
  Notice,
  notificationText,
  type Reply,
  type RequestId,
  replyText,
  requestText,
} from "../protocol/messages.ts";
import { OUTLINE_FROM, outline } from "../protocol/outline.ts";
import { Result } from "../protocol/result.ts";
import type { Owner } from "./call.ts";
import { Causes } from "./causes.ts";
import { Exchange, type Listener, type Request } from "./exchange.ts";
import { Failure, Oversize } from "./failure.ts";
import type { Dial, Inbox, Wire } from "./wire/wire.ts";

/** A request from the upstream to us. */
export interface Question {
  id: RequestId;
  method: string;
  params?: JsonObject;
}

/** What a connection cannot settle by itself. `origin` is the request that the message is known to belong to. */
export interface Peer {
  notice(method: string, params: JsonObject, origin: Exchange | undefined): void;
  question?(question: Question, origin: Exchange | undefined): void;
}

function replyOf(message: JsonObject, text: string, resultText: string | undefined): Reply | undefined {
  if (isObject(message.result)) return { result: new Result(message.result, resultText ?? memberText(text, "result")) };
  if (message.error === undefined || message.error === null) {
    return "result" in message ? errorReply(Code.internalError, "The upstream's result is not an object.") : undefined;
  }
  const { error } = parseExact(text) as JsonObject;
  const { code, message: said } = objectOf(error);
  if (Number.isInteger(code) && typeof said === "string") return { error } as Reply;
  return errorReply(Code.internalError, "The upstream answered with a malformed error.", error);
}

/** Our ids and progress tokens are numbers, which some servers give back as text. NaN for anything else. */
function ourId(value: unknown): number {
  return typeof value === "number" || typeof value === "string" ? Number(value) : Number.NaN;
}

/** JSON-RPC over one wire: requests are multiplexed under our own ids and progress tokens. */
export class Connection implements Inbox {
  readonly wire: Wire;
  peer: Peer | undefined;
  /** Why it takes no new requests. */
  ended: Failure | undefined;
  readonly #pending = new BusyMap<number, Exchange>();
  readonly causes = new Causes(this.#pending);
  readonly #ending = Promise.withResolvers<Failure>();
  readonly #closed = Promise.withResolvers<void>();
  #closing = false;

  constructor(
    dial: Dial,
    /** Whose credential goes with messages that belong to no request. */
    public owner: Owner,
  ) {
    this.wire = dial(this);
  }

  get whenEnded(): Promise<Failure> {
    return this.#ending.promise;
  }

  /** Resolves once the wire is closed and its child, if any, has gone. */
  get closed(): Promise<void> {
    return this.#closed.promise;
  }

  start(request: Request, listener: Listener): Exchange {
    const exchange = new Exchange(this, request, listener);
    const { method, params, meta } = request;
    if (this.ended) {
      exchange.fail(new Failure("stale", this.ended.message));
      return exchange;
    }
    this.#pending.set(exchange.id, exchange);
    const _meta = meta?.progressToken === undefined ? meta : { ...meta, progressToken: exchange.id };
    this.wire.request(requestText(exchange.id, method, _meta ? { ...params, _meta } : params), exchange);
    return exchange;
  }

  /** A request of our own, with one deadline. */
  ask(request: Omit<Request, "deadlines" | "owner">, ms: number, owner = this.owner): Promise<Reply> {
    const deadlines = { idleTimeout: ms, timeout: ms };
    return new Promise((reply, fail) => this.start({ ...request, owner, deadlines }, { reply, fail }));
  }

  async tell(method: string, params?: JsonObject): Promise<void> {
    if (!this.#closing) await this.wire.post(notificationText(method, params), this.owner);
  }

  answer(id: RequestId, reply: Reply): void {
    if (!this.#closing) void this.wire.post(replyText(id, reply), this.owner);
  }

  tellCancelled(exchange: Exchange, reason: string): void {
    const { id, request } = exchange;
    if (!this.wire.cancelsByClosing) this.causes.abandoned(exchange);
    // A handshake may not be cancelled, and an old server that ignored the probe should hear no more of it.
    const isHandshake = request.method === "initialize" || request.method === "server/discover";
    if (!this.wire.cancelsByClosing && !isHandshake) void this.tell(Notice.cancelled, { requestId: id, reason });
  }

  forget(exchange: Exchange): void {
    this.#pending.delete(exchange.id);
    if (this.ended && this.#pending.size === 0) this.#close();
  }

  receive(text: string, origin?: Exchange): boolean {
    const outlined = text.length < OUTLINE_FROM ? undefined : outline(text);
    let message: unknown;
    try {
      message = JSON.parse(outlined?.skeleton ?? text);
    } catch {
      return false;
    }
    try {
      if (isObject(message)) return this.#dispatch(message, text, outlined?.result, origin);
      if (!Array.isArray(message)) return false;
      const batch = (parseExact(text) as unknown[]).filter(isObject);
      return batch.map((element) => this.receive(JSON.stringify(element), origin)).includes(true);
    } catch (error) {
      // Nesting so deep that it cannot be written out again, or a flaw in a part that the outline left out.
      if (error instanceof RangeError || error instanceof SyntaxError) return false;
      throw error;
    }
  }

  #dispatch(message: JsonObject, text: string, resultText: string | undefined, origin: Exchange | undefined): boolean {
    if (typeof message.method === "string") {
      const { id, params } = parseExact(text) as JsonObject;
      if (!isRequestId(id)) this.#notice(message.method, objectOf(params), origin);
      else this.#question({ id, method: message.method, params: isObject(params) ? params : undefined }, origin);
      return true;
    }
    const reply = replyOf(message, text, resultText);
    if (!reply) return false;
    const id = ourId(message.id);
    const exchange = Number.isNaN(id) ? reply.error && (origin ?? this.#probe()) : this.#pending.get(id);
    if (!exchange) this.causes.acquit(id);
    // A reply on one request's stream never settles another request, which may be another caller's.
    else if (!origin || origin === exchange) exchange.reply(reply);
    return true;
  }

  /** An old server may refuse `server/discover` without naming its id. */
  #probe(): Exchange | undefined {
    return this.#pending.values().find((exchange) => exchange.request.method === "server/discover");
  }

  #question(question: Question, origin: Exchange | undefined): void {
    if (question.method === "ping") this.answer(question.id, { result: Result.of({}) });
    else if (this.peer?.question) this.peer.question(question, origin);
    else this.answer(question.id, errorReply(Code.methodNotFound, "Method not found"));
  }

  #notice(method: string, params: JsonObject, origin: Exchange | undefined): void {
    if (method !== Notice.progress) {
      this.peer?.notice(
        method,
        params,
        origin ?? this.#pending.get(ourId(objectOf(params._meta)[Meta.subscriptionId])),
      );
      return;
    }
    const exchange = this.#pending.get(ourId(params.progressToken));
    if (!exchange || (origin && origin !== exchange)) return;
    exchange.progressed();
    exchange.listener.notify?.(method, params);
  }

  /** Takes no new requests, and closes when those in flight have ended. */
  retire(failure: Failure): void {
    if (this.ended) return;
    this.ended = failure;
    this.#ending.resolve(failure);
    for (const exchange of this.#pending.values()) if (!exchange.request.deadlines) exchange.abandon(failure);
    if (this.#pending.size === 0) this.#close();
  }

  broke(failure: Failure): void {
    this.retire(failure);
    // Over HTTP each request has a connection of its own, which tells its fate better than we can here.
    if (this.wire.transport !== "http") this.close(failure);
  }

  /** Fails all that is in flight. */
  close(failure: Failure): void {
    this.retire(failure);
    for (const exchange of this.#pending.values()) {
      if (exchange.sent && failure instanceof Oversize) exchange.fail(failure);
      else exchange.fail(new Failure(exchange.sent ? "lost" : "unreachable", failure.message));
    }
  }

  #close(): void {
    if (this.#closing) return;
    this.#closing = true;
    void this.wire.close(this.owner).finally(this.#closed.resolve);
  }
}
