import type { FileSink } from "bun";
import type { Denial } from "../../access/denial.ts";
import type { Requester } from "../../catalog/catalog.ts";
import type { Limits } from "../../config/schema.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { objectOf } from "../../protocol/json.ts";
import { Meta, Notification, replyPayload } from "../../protocol/messages.ts";
import { MODERN_VERSION } from "../../protocol/versions.ts";
import { Cancellation } from "../../runtime/cancellation.ts";
import { memory } from "../../runtime/memory.ts";
import { MessageWriter } from "../../runtime/message-writer.ts";
import type { Payload } from "../../runtime/payload.ts";
import { randomId } from "../../runtime/random-id.ts";
import type { Store } from "../../store/store.ts";
import { log } from "../../telemetry/log.ts";
import { LISTEN } from "../../upstream/upstream.ts";
import { LegacyDispatcher } from "../legacy/dispatcher.ts";
import { StreamSession } from "../legacy/stream-session.ts";
import { checkEnvelope, claimsModern, rejectModernBatch, runModern } from "../modern.ts";
import { listen } from "../modern-listen.ts";
import { asRejection, Rejection } from "../rejection.ts";
import { type Message, parseBody, type RequestMessage } from "../request.ts";
import { RequestBody } from "../request-body.ts";
import { jsonArray } from "../responder.ts";
import type { StreamOwner } from "../streams.ts";
import { type Line, linesOf, requestIdOf } from "./input.ts";

/** The one client that has started this process. Each request says which era it is of. */
export class StdioConnection {
  readonly #output: MessageWriter;
  readonly #legacy: StreamSession;
  /** Modern requests and open subscriptions, by the JSON of their id. */
  readonly #cancellations = new Map<string, Cancellation>();
  readonly #subscriptions = new Set<StreamOwner>();
  readonly #handling = new Set<Promise<void>>();

  constructor(
    private readonly gateway: Gateway,
    store: Store,
    private readonly requester: Requester,
    /** Returns why the requester's credential does not hold at this moment, if it does not. */
    private readonly checkCaller: () => Promise<Denial | undefined>,
    sink: FileSink,
    /** The client has closed its end of the output, or has stopped reading it. */
    private readonly onGone: () => void,
  ) {
    const unread = memory.reserve(requester.caller.id, "replies");
    this.#output = new MessageWriter(sink, onGone, (change) => unread.add(change));
    const withSession = { ...requester, session: randomId() };
    this.#legacy = new StreamSession(gateway, new LegacyDispatcher(gateway, store), "stdio", withSession, this.#send);
  }

  get #limits(): Limits {
    return this.gateway.context.config.limits;
  }

  /** Resolves at the end of the input. While the client does not read its replies, no further request is read. */
  async read(input: AsyncIterable<Uint8Array>): Promise<void> {
    for await (const line of linesOf(input, () => this.#limits.requestSize)) {
      if (this.#output.backlog > this.#limits.streamBuffer) await this.#output.flushed();
      await this.#accept(line);
    }
  }

  /** Resolves when every request so far has its reply. */
  async idle(): Promise<void> {
    await Promise.all(this.#handling);
  }

  flushed(): Promise<void> {
    return this.#output.flushed();
  }

  /** Cancels what is in flight, and ends the subscriptions. */
  close(): void {
    for (const { finalMessage } of this.#subscriptions) if (finalMessage) this.#output.write(finalMessage);
    for (const cancellation of this.#cancellations.values()) cancellation.cancel();
    this.#legacy.close();
  }

  /** For what is no reply. What the client must not miss cannot be queued for ever. */
  readonly #send = (message: Payload, droppable: boolean): void => {
    const { streamBuffer, resultSize } = this.#limits;
    const { backlog } = this.#output;
    if (droppable && backlog >= streamBuffer) return;
    if (backlog > streamBuffer + resultSize) this.onGone();
    else this.#output.write(message);
  };

  /** Resolves once the line's messages have begun, so that a cancellation never overtakes its request. */
  async #accept(line: Line): Promise<void> {
    const body = new RequestBody(this.requester.caller.id, this.#limits);
    let replying: Promise<Payload | undefined>;
    try {
      const json = await body.readLine(line.chunks, line.size);
      const isBlank = typeof json === "string" && json.trim() === "";
      const denial = await this.checkCaller();
      replying = isBlank ? Promise.resolve(undefined) : this.#replyToAll(parseBody(json, this.#limits), denial);
    } catch (error) {
      replying = Promise.reject(error);
    }
    const handling = replying
      .catch((error) => errorText(error, line))
      .then((reply) => {
        if (reply !== undefined) this.#output.write(reply);
        body.release();
        this.#handling.delete(handling);
      });
    this.#handling.add(handling);
  }

  async #replyToAll(body: Message | Message[], denial: Denial | undefined): Promise<Payload | undefined> {
    if (!Array.isArray(body)) return this.#replyTo(body, denial);
    rejectModernBatch(body, null);
    const all = await Promise.all(body.map((one) => this.#replyTo(one, denial)));
    const replies = all.filter((reply) => reply !== undefined);
    return replies.length > 0 ? jsonArray(replies) : undefined;
  }

  #replyTo(message: Message, denial: Denial | undefined): Promise<Payload | undefined> {
    // Answers and cancellations still pass, so that the calls in flight can end.
    if (denial && message.kind === "request")
      return Promise.resolve(new Rejection(denial.status, denial.code, denial.message, { id: message.id }).text);
    if (message.kind === "request" && claimsModern(message, null)) return this.#serveModern(message);
    // A notification does not say its era.
    if (message.kind === "notification" && message.method === Notification.cancelled)
      this.#cancellations.get(JSON.stringify(message.params.requestId))?.cancel();
    return this.#legacy.handle(this.#legacy.requester, message);
  }

  async #serveModern(message: RequestMessage): Promise<Payload | undefined> {
    const { gateway, requester } = this;
    const { id, method, params } = message;
    const version = objectOf(params._meta)[Meta.version];
    const client = checkEnvelope(message, typeof version === "string" ? version : null);
    gateway.context.metrics.clientRequest("stdio", "modern", MODERN_VERSION);
    const [key, cancellation] = [JSON.stringify(id), new Cancellation()];
    if (this.#cancellations.has(key)) throw new Rejection(400, "protocol", "This id is in use.", { id });
    this.#cancellations.set(key, cancellation);
    const send = (text: Payload, droppable = false): void => {
      if (!cancellation.cancelled) this.#send(text, droppable);
    };
    if (method !== LISTEN) {
      const reply = await runModern(gateway, requester, message, client, { send, cancellation });
      this.#cancellations.delete(key);
      return cancellation.cancelled ? undefined : replyPayload(id, reply);
    }
    cancellation.onCancel(() => this.#cancellations.delete(key));
    const open = (owner: StreamOwner) => {
      if (this.#subscriptions.size >= this.#limits.streams)
        throw new Rejection(503, "overloaded", "Too many subscriptions are open (limits.streams).", { id });
      this.#subscriptions.add(owner);
      cancellation.onCancel(() => {
        this.#subscriptions.delete(owner);
        owner.closed();
      });
      return { send };
    };
    await listen(gateway, requester, message, client, open).catch((error) => {
      cancellation.cancel();
      throw error;
    });
    return undefined;
  }
}

function errorText(error: unknown, line: Line): string {
  if (!(error instanceof Rejection)) log.error({ err: error }, "a request failed inside Switchyard");
  const rejection = asRejection(error);
  rejection.id ??= requestIdOf(line);
  return rejection.text;
}
