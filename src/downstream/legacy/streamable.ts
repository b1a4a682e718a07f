import type { Gateway } from "../../gateway/gateway.ts";
import type { Subscriber } from "../../gateway/subscriptions/subscriber.ts";
import { LIST_KINDS, notificationText, type RequestId, type RpcError } from "../../protocol/messages.ts";
import { DEFAULT_VERSION, LEGACY_VERSIONS } from "../../protocol/versions.ts";
import { Peers } from "../../store/peers.ts";
import type { Store } from "../../store/store.ts";
import { Rejection } from "../rejection.ts";
import type { AuthenticatedRequest, Message, RequestMessage } from "../request.ts";
import { Responder } from "../responder.ts";
import type { LongStream, Streams } from "../streams.ts";
import { type ClientSession, handshakeOf, type SessionUpdater, tooManySubscriptions } from "./client-session.ts";
import type { LegacyDispatcher, MessageContext } from "./dispatcher.ts";
import type { RunningRequest } from "./running-requests.ts";
import { levelChange, SessionStore, type StoredSession, streamChange, subscriptionChange } from "./session-store.ts";
import { streamNotification } from "./tasks.ts";

const SESSION_HEADER = "mcp-session-id";
const NO_SUBSCRIPTIONS = new Set<string>();

function unknownSession(id: RequestId | null = null): Rejection {
  return new Rejection(
    404,
    "unknown_session",
    "Session not found. Send initialize, without Mcp-Session-Id, for a new one.",
    { id },
  );
}

function storeDown(what: string): Rejection {
  return new Rejection(503, "store_down", `${what} while Redis is down.`, { headers: { "retry-after": "2" } });
}

interface GetStream {
  stream: LongStream;
  subscriber: Subscriber;
  logLevel: ClientSession["logLevel"];
}

/** Streamable HTTP of 2025, for clients with a session and for plain POSTs without one. */
export class StreamableHandler {
  readonly sessions: SessionStore;
  /** The GET streams on this replica, by session. */
  readonly #getStreams = new Map<string, GetStream>();
  readonly #syncs: Peers<{ id: string; uri: string }, RpcError | undefined>;

  constructor(
    private readonly gateway: Gateway,
    private readonly dispatcher: LegacyDispatcher,
    private readonly streams: Streams,
    private readonly store: Store,
  ) {
    this.sessions = new SessionStore(
      store,
      () => gateway.context.config.limits,
      (id) => void this.#sync(id),
    );
    this.#syncs = new Peers(store.bus, "subscribe", async ({ body }) => ({
      body: await this.#sync(body.id, body.uri),
    }));
    store.bus.onGap(() => {
      for (const id of this.#getStreams.keys()) void this.#sync(id);
    });
  }

  /** A session belongs to one caller and route. Any other gets "not found". */
  #checkOwner(
    found: Awaited<ReturnType<SessionStore["find"]>>,
    { caller, route }: AuthenticatedRequest,
    id?: RequestId,
  ): StoredSession | undefined {
    if (found === "unavailable") return undefined;
    if (found?.caller !== caller.id || found.route !== (route ?? "")) throw unknownSession(id);
    return found;
  }

  async #createSession(
    { caller, route }: AuthenticatedRequest,
    { id, params }: RequestMessage,
  ): Promise<StoredSession> {
    const { enabled } = this.gateway.context.authenticator;
    if (await this.sessions.makeRoom(caller.id, enabled, (session) => this.#getStreams.has(session)))
      return this.sessions.create(caller.id, route, handshakeOf(params));
    const message = `This replica already has ${this.sessions.size} sessions in use (limits.sessions).`;
    throw new Rejection(503, "overloaded", message, { id, headers: { "retry-after": "60" } });
  }

  async post(incoming: AuthenticatedRequest, body: Message | Message[]): Promise<Response> {
    const { headers, caller, route } = incoming;
    const messages = Array.isArray(body) ? body : [body];
    const requests = messages.filter((message) => message.kind === "request");
    const handshake = requests.find(({ method }) => method === "initialize");
    if (handshake && messages.length > 1)
      throw new Rejection(400, "malformed", "initialize may not be part of a batch.");

    const claimed = handshake ? null : headers.get(SESSION_HEADER);
    let stored: StoredSession | undefined;
    if (handshake) stored = await this.#createSession(incoming, handshake);
    else if (claimed !== null) stored = this.#checkOwner(await this.sessions.find(claimed), incoming, requests[0]?.id);
    // While Redis is down a session from another replica cannot be read, and its plain calls are served without it.
    const version = stored
      ? ""
      : (LEGACY_VERSIONS.find((known) => known === headers.get("mcp-protocol-version")) ?? DEFAULT_VERSION);
    const session: ClientSession = stored ?? { version, capabilities: {}, subscriptions: NO_SUBSCRIPTIONS };
    const requester = { caller, headers, route, session: stored?.id ?? claimed?.slice(0, 64) };

    for (const message of messages) {
      if (message.kind === "request") continue;
      const isUnroutable = message.kind === "answer" && claimed !== null && !stored;
      if (!isUnroutable && (await this.dispatcher.receive({ requester, session }, message))) continue;
      if (isUnroutable || !this.store.up) throw storeDown("An answer cannot reach the replica that asked");
      throw new Rejection(
        410,
        "replica_gone",
        "The replica that asked this question has stopped, and its call with it.",
      );
    }
    if (requests.length === 0) return new Response(null, { status: 202 });

    const inFlight: RunningRequest[] = [];
    const responder = new Responder(incoming, this.gateway.context.config.limits, () => {
      // Without a session nothing else can cancel a call, or fetch its result.
      for (const running of inFlight) stored ? running.disconnect() : running.abandon();
    });
    const messageContext: MessageContext = {
      requester,
      transport: "http",
      session,
      updater: stored && new StoredSessionUpdater(this, stored.id),
      canAsk: stored !== undefined && responder.canStream,
      send: (text, droppable) => responder.send(text, droppable),
      started: (running) => inFlight.push(running),
    };
    const options = { isBatch: Array.isArray(body), headers: handshake && stored && { [SESSION_HEADER]: stored.id } };
    const replying = requests.map((request) => {
      const reply = this.dispatcher.respond(messageContext, request);
      return requests.length > 1 ? reply.then((payload) => payload && responder.holdOrSend(payload)) : reply;
    });
    void Promise.all(replying).then((replies) =>
      responder.finish(
        replies.filter((reply) => reply !== undefined),
        options,
      ),
    );
    return responder.response;
  }

  async #requireSession(incoming: AuthenticatedRequest): Promise<StoredSession> {
    const id = incoming.headers.get(SESSION_HEADER);
    if (id === null) {
      throw new Rejection(
        405,
        "method",
        "This is an MCP endpoint: POST JSON-RPC to it. HTTP+SSE clients connect to /sse.",
        { headers: { allow: "POST" } },
      );
    }
    const session = this.#checkOwner(await this.sessions.find(id), incoming);
    if (!session) throw storeDown("Sessions cannot be read");
    return session;
  }

  /** Opens the session's notification stream. It replaces an older one, which may be half-open. */
  async get(incoming: AuthenticatedRequest): Promise<Response> {
    const { id, capabilities, info, logLevel } = await this.#requireSession(incoming);
    const requester = { ...incoming, session: id, client: { capabilities, info, session: id } };
    await this.sessions.change(id, streamChange(this.store.bus.replica));
    this.#getStreams.get(id)?.stream.end();
    const stream = this.streams.open(incoming, {
      closed: () => {
        subscriber.close();
        stopLogs();
        if (this.#getStreams.get(id)?.stream === stream) this.#getStreams.delete(id);
      },
    });
    const subscriber = this.gateway.subscribe(requester, LIST_KINDS, (method, params) =>
      stream.send(streamNotification(method, params)),
    );
    const getStream = { stream, subscriber, logLevel };
    const stopLogs = this.gateway.logs.listen(requester, {
      level: () => getStream.logLevel,
      notify: (method, params) => {
        // A full buffer closes the stream at the next change, so log lines get only half of it.
        if (stream.events.backlog < this.gateway.context.config.limits.streamBuffer / 2)
          stream.send(notificationText(method, params));
      },
    });
    this.#getStreams.set(id, getStream);
    stream.events.keepAlive();
    await this.#sync(id);
    return stream.events.response;
  }

  async delete(incoming: AuthenticatedRequest): Promise<Response> {
    const { id } = await this.#requireSession(incoming);
    if (!(await this.sessions.end(id))) throw storeDown("A session cannot be ended");
    this.#getStreams.get(id)?.stream.end();
    return new Response(null, { status: 200 });
  }

  /** Makes a stream on this replica match its session. Returns the refusal to subscribe to `uri`, if there is one. */
  async #sync(id: string, uri?: string): Promise<RpcError | undefined> {
    if (!this.#getStreams.has(id)) return undefined;
    const session = await this.sessions.reread(id);
    const getStream = this.#getStreams.get(id);
    if (!getStream || session === "unavailable") return undefined;
    if (session?.stream !== this.store.bus.replica) {
      getStream.stream.end();
      return undefined;
    }
    getStream.logLevel = session.logLevel;
    const { subscriber } = getStream;
    const watched = new Set(subscriber.uris);
    for (const removed of watched.difference(session.subscriptions)) subscriber.unwatch(removed);
    const wanted = [...session.subscriptions].filter((each) => each === uri || !watched.has(each));
    const refusals = await Promise.all(wanted.map((each) => subscriber.watch(each)));
    return uri === undefined ? undefined : refusals[wanted.indexOf(uri)];
  }

  async setLevel(id: string, level: string): Promise<void> {
    await this.sessions.change(id, levelChange(level));
    await this.#sync(id);
  }

  /** Waits for the replica that has the stream, so that an update right after the reply is not missed. */
  async setSubscribed(id: string, uri: string, subscribed: boolean): Promise<RpcError | undefined> {
    const session = await this.sessions.change(id, subscriptionChange(uri, subscribed));
    const limit = this.gateway.context.config.limits.subscriptions;
    let refusal: RpcError | undefined;
    // Concurrent requests each passed the limit check before any of them was saved.
    if (subscribed && session && session.subscriptions.size > limit) refusal = tooManySubscriptions(limit);
    else if (session?.stream === this.store.bus.replica) {
      const subscriber = this.#getStreams.get(id)?.subscriber;
      if (subscribed) refusal = await subscriber?.watch(uri);
      else subscriber?.unwatch(uri);
    } else if (session?.stream !== undefined) {
      const synced = await this.#syncs.ask(session.stream, { id, uri });
      if (typeof synced !== "string") refusal = synced.body;
    }
    if (refusal) await this.sessions.change(id, subscriptionChange(uri, false));
    return refusal;
  }
}

class StoredSessionUpdater implements SessionUpdater {
  constructor(
    private readonly handler: StreamableHandler,
    private readonly id: string,
  ) {}

  setLevel(level: string): Promise<void> {
    return this.handler.setLevel(this.id, level);
  }

  setSubscribed(uri: string, subscribed: boolean): Promise<RpcError | undefined> {
    return this.handler.setSubscribed(this.id, uri, subscribed);
  }
}
