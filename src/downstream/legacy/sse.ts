import type { Requester } from "../../catalog/catalog.ts";
import { forwardedHeaders, tradesToken } from "../../config/schema.ts";
import type { Gateway } from "../../gateway/gateway.ts";
import { type JsonScanner, scanJson } from "../../protocol/json-scanner.ts";
import { LARGE_FROM } from "../../protocol/large-json.ts";
import { withOpening } from "../../protocol/refusal.ts";
import { type Caller, subjectTokenOf } from "../../runtime/caller.ts";
import { isLoopback } from "../../runtime/loopback.ts";
import type { Reservation } from "../../runtime/memory.ts";
import { byteLengthOf, type Payload, textOf } from "../../runtime/payload.ts";
import { idOnReplica, replicaOf } from "../../runtime/random-id.ts";
import { PEER_FAILURES, Peers } from "../../store/peers.ts";
import type { Store } from "../../store/store.ts";
import { holdsOurCredential } from "../../upstream/auth/credentials.ts";
import { hostWithoutPort } from "../rebinding-guard.ts";
import { Rejection } from "../rejection.ts";
import type { AuthenticatedRequest } from "../request.ts";
import { type Message, parseBody } from "../request.ts";
import type { LongStream, Streams } from "../streams.ts";
import type { LegacyDispatcher } from "./dispatcher.ts";
import { StreamSession } from "./stream-session.ts";

const TRACE_HEADERS = ["traceparent", "tracestate", "baggage"];
/** How long a client waits before it connects again: the usual time, and that for one which is sent to another replica. */
const RETRY_MS = 3000;
const QUICK_RETRY_MS = 50;

/** A POST that came to another replica than its stream. */
interface RelayedPost {
  id: string;
  route?: string;
  caller: Caller;
  headers: [string, string][];
}

interface OpenSession {
  client: StreamSession;
  stream: LongStream;
  openedAt: number;
}

function responseFor(isAccepted: boolean): Response {
  if (isAccepted) return new Response(null, { status: 202 });
  throw new Rejection(404, "unknown_session", "Session not found: its event stream has closed. Connect again.");
}

/** HTTP+SSE of 2024-11-05. A session's id names the replica that has its stream, and POSTs are relayed to it. */
export class SseHandler {
  readonly #sessions = new Map<string, OpenSession>();
  readonly #relay: Peers<RelayedPost, boolean>;

  constructor(
    private readonly gateway: Gateway,
    private readonly dispatcher: LegacyDispatcher,
    private readonly streams: Streams,
    private readonly store: Store,
  ) {
    this.#relay = new Peers(store.bus, "sse", ({ body: { id, route, caller, headers }, data = "" }) => {
      const { limits } = gateway.context.config;
      const body = parseBody(byteLengthOf(data) < LARGE_FROM ? textOf(data) : scanJson(data, limits.jsonDepth), limits);
      return { body: this.#accept(this.#sessions.get(id), { caller, route, headers: new Headers(headers) }, body) };
    });
  }

  get(incoming: AuthenticatedRequest): Response {
    const id = idOnReplica(this.store.bus.replica);
    const send = (message: Payload, droppable: boolean): void => {
      if (!droppable || stream.events.backlog < this.gateway.context.config.limits.streamBuffer) stream.send(message);
    };
    const client = new StreamSession(this.gateway, this.dispatcher, "sse", { ...incoming, session: id }, send);
    const stream = this.streams.open(incoming, {
      busy: () => client.busy,
      closed: () => {
        client.close();
        this.#sessions.delete(id);
      },
    });
    this.#sessions.set(id, { client, stream, openedAt: Date.now() });
    stream.events.send(`${this.#endpointFor(incoming)}?sessionId=${id}`, "endpoint");
    // A client keeps the last value from stream to stream.
    stream.events.write([`retry: ${RETRY_MS}\n`]);
    return stream.events.response;
  }

  /** Ends the streams on which no reply is due. A client's calls fail until it has a new one, so it is told not to wait. */
  sendClientsOn(minAgeMs = 0): void {
    for (const { client, stream, openedAt } of this.#sessions.values()) {
      if (client.busy || Date.now() - openedAt < minAgeMs) continue;
      stream.events.write([`retry: ${QUICK_RETRY_MS}\n`]);
      stream.end();
    }
  }

  /** Clients refuse an endpoint on another origin, so `publicUrl` is only for those that came by it. */
  #endpointFor({ headers, path }: AuthenticatedRequest): string {
    const { publicUrl } = this.gateway.context.config;
    if (publicUrl === undefined) return path;
    const url = new URL(publicUrl);
    const host = headers.get("host") ?? "";
    const isLocal = isLoopback(hostWithoutPort(host));
    if (headers.has("x-forwarded-for") || (isLocal ? host === url.host : hostWithoutPort(host) === url.hostname))
      return publicUrl + path;
    // This is a port-forward, or a proxy on this machine that strips the prefix. A relative reference suits both.
    return isLocal && url.pathname !== "/" ? `.${path.slice(path.lastIndexOf("/"))}` : path;
  }

  post(incoming: AuthenticatedRequest, id: string, json: string | JsonScanner): Response | Promise<Response> {
    const body = parseBody(json, this.gateway.context.config.limits);
    const open = this.#sessions.get(id);
    const replica = open ? undefined : replicaOf(id);
    if (!replica || replica === this.store.bus.replica)
      return responseFor(this.#accept(open, incoming, body, incoming.body));
    return this.#relayTo(replica, id, incoming, typeof json === "string" ? json : json.finish().pieces).then(
      responseFor,
    );
  }

  /** Only the headers and token that an upstream may need go through Redis. */
  async #relayTo(
    replica: string,
    id: string,
    { caller, route, headers: all }: AuthenticatedRequest,
    data: Payload,
  ): Promise<boolean> {
    if (!this.store.up) {
      const message = withOpening(
        "no",
        "this session's stream is on another replica, which cannot be reached while Redis is down.",
      );
      throw new Rejection(503, "store_down", message, { headers: { "retry-after": "2" } });
    }
    const upstreams = Object.values(this.gateway.context.config.upstreams).flatMap((one) =>
      one.mirror ? [one, one.mirror] : [one],
    );
    const names = new Set([
      ...TRACE_HEADERS,
      "host",
      ...upstreams.flatMap((upstream) => forwardedHeaders(upstream).map(({ from }) => from)),
    ]);
    const headers = [...all].filter(([name, value]) => names.has(name) && !holdsOurCredential(value, caller, all));
    const token = upstreams.some(({ oauth }) => tradesToken(oauth?.grant)) ? subjectTokenOf(caller) : undefined;
    const post = { id, route, caller: { ...caller, token }, headers };
    const relayed = await this.#relay.ask(replica, post, { data, caller: caller.id, waitsForReturn: true });
    if (relayed === "silent") {
      throw new Rejection(
        503,
        "replica_gone",
        "The replica that has this session's stream did not answer. The request may have run.",
      );
    }
    if (relayed === "gone") return false;
    if (typeof relayed !== "string") return relayed.body;
    const message = `the replica that has this session's stream ${PEER_FAILURES[relayed]}. Connect again.`;
    throw new Rejection(503, "replica_gone", withOpening("no", message));
  }

  #accept(
    open: OpenSession | undefined,
    { caller, route, headers }: Requester,
    body: Message | Message[],
    source?: { keep(): Reservation },
  ): boolean {
    // The call would run, and its reply be dropped.
    if (!open || open.stream.events.ending) return false;
    const { client } = open;
    if (client.requester.caller.id !== caller.id || client.requester.route !== route) return false;
    const requester = { caller, route, headers, session: client.requester.session };
    const reservation = source?.keep();
    const messages = Array.isArray(body) ? body : [body];
    let left = messages.length;
    const answer = async (message: Message): Promise<void> => {
      try {
        const reply = await client.handle(requester, message);
        if (reply !== undefined) client.send(reply, false);
      } finally {
        if (--left === 0) reservation?.release();
      }
    };
    for (const message of messages) void answer(message);
    return true;
  }
}
