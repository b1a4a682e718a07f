import type { Requester } from "../../catalog/catalog.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import type { Subscriber } from "../../gateway/subscriptions/subscriber.ts";
import { LIST_KINDS, notificationText, type RpcError } from "../../protocol/messages.ts";
import { BusyMap } from "../../runtime/busy-map.ts";
import type { Payload } from "../../runtime/payload.ts";
import type { Message } from "../request.ts";
import { type ClientSession, handshakeOf, type SessionUpdater } from "./client-session.ts";
import type { LegacyDispatcher, MessageContext } from "./dispatcher.ts";
import type { RunningRequest } from "./running-requests.ts";
import { streamNotification } from "./tasks.ts";

/** A legacy client on HTTP+SSE or stdio. Its session lives and ends with its one stream, so it needs no record in the store. */
export class StreamSession implements SessionUpdater {
  #session: ClientSession;
  readonly #inFlight = new BusyMap<RunningRequest, RunningRequest>();
  #subscriber: Subscriber | undefined;
  #stopLogs: (() => void) | undefined;
  #closed = false;

  constructor(
    private readonly gateway: Gateway,
    private readonly dispatcher: LegacyDispatcher,
    private readonly transport: "sse" | "stdio",
    /** Who opened the stream. */
    readonly requester: Requester & { session: string },
    readonly send: (message: Payload, droppable: boolean) => void,
  ) {
    this.#session = { id: requester.session, version: "2024-11-05", capabilities: {}, subscriptions: new Set() };
  }

  /** Whether replies are still due. */
  get busy(): boolean {
    return this.#inFlight.size > 0;
  }

  /** Returns the reply, if the message gets one. */
  async handle(requester: Requester, message: Message): Promise<Payload | undefined> {
    if (message.kind !== "request") {
      if (message.kind === "notification" && message.method === "notifications/initialized") this.#listen();
      await this.dispatcher.receive({ requester, session: this.#session }, message);
      return undefined;
    }
    if (message.method === "initialize") this.#session = { ...this.#session, ...handshakeOf(message.params) };
    let started: RunningRequest | undefined;
    const messageContext: MessageContext = {
      requester,
      transport: this.transport,
      session: this.#session,
      updater: this,
      canAsk: true,
      send: this.send,
      started: (running) => {
        started = running;
        this.#inFlight.set(running, running);
      },
    };
    const reply = await this.dispatcher.respond(messageContext, message);
    if (started) this.#inFlight.delete(started);
    return reply;
  }

  /** Changes are sent only once the client has said that its handshake is done, or has asked for some. */
  #listen(): Subscriber {
    const { capabilities, info, id } = this.#session;
    const requester = { ...this.requester, client: { capabilities, info, session: id } };
    this.#stopLogs ??= this.gateway.logs.listen(requester, {
      level: () => this.#session.logLevel,
      notify: (method, params) => this.send(notificationText(method, params), true),
    });
    this.#subscriber ??= this.gateway.subscribe(requester, LIST_KINDS, (method, params) =>
      this.send(streamNotification(method, params), false),
    );
    return this.#subscriber;
  }

  async setLevel(level: ClientSession["logLevel"]): Promise<void> {
    this.#session.logLevel = level;
  }

  async setSubscribed(uri: string, subscribed: boolean): Promise<RpcError | undefined> {
    if (this.#closed) return undefined;
    const subscriber = this.#listen();
    if (!subscribed) subscriber.unwatch(uri);
    const watching = subscribed ? subscriber.watch(uri) : undefined;
    this.#session.subscriptions[subscribed ? "add" : "delete"](uri);
    const refusal = await watching;
    if (refusal) this.#session.subscriptions.delete(uri);
    return refusal;
  }

  close(): void {
    this.#closed = true;
    this.#subscriber?.close();
    this.#stopLogs?.();
    for (const running of this.#inFlight.values()) running.abandon();
  }
}
