import { Denial } from "../access/denial.ts";
import type { Gateway } from "../gateway/gateway.ts";
import { FairShare } from "../runtime/fair-share.ts";
import type { Payload } from "../runtime/payload.ts";
import { every } from "../runtime/waiting.ts";
import { EventStream } from "./event-stream.ts";
import { Rejection } from "./rejection.ts";
import type { AuthenticatedRequest } from "./request.ts";
import { KEEP_ALIVE_MS, keepAliveSeconds, READ_GRACE_S } from "./responder.ts";

export interface StreamOwner {
  /** Called when the stream has closed, for any reason. */
  closed(): void;
  /** Sent last when Switchyard ends the stream. */
  finalMessage?: string;
  /** Whether replies are still due on it. */
  busy?(): boolean;
}

/** A stream that stays open: `subscriptions/listen`, a session's GET stream, or HTTP+SSE. */
export interface LongStream {
  readonly events: EventStream;
  /** For what the client must not miss. If it has stopped reading, the stream is closed, so that it knows. */
  send(message: Payload): void;
  end(): void;
}

/** The open streams of this replica: counted, kept alive, and ended when their credential stops being valid. */
export class Streams {
  readonly #open = new Map<LongStream, { incoming: AuthenticatedRequest; owner: StreamOwner }>();
  readonly #stopTicking = every(KEEP_ALIVE_MS, () => this.#tick());
  readonly #share = new FairShare(
    () => this.gateway.context.config.limits.streams,
    () => this.gateway.context.authenticator.enabled,
  );

  constructor(private readonly gateway: Gateway) {}

  get size(): number {
    return this.#open.size;
  }

  open(incoming: AuthenticatedRequest, owner: StreamOwner): LongStream {
    const { request, server, caller } = incoming;
    if (!this.#share.take(caller.id)) {
      const held = this.#share.heldBy(caller.id);
      const message = `This replica already has ${this.size} open streams (limits.streams), ${held} of them yours.`;
      throw new Rejection(503, "overloaded", message, { headers: { "retry-after": "5" } });
    }
    // What a stream was asked for stays in memory with it.
    const body = incoming.body?.keep();
    const events = new EventStream(incoming, (aborted) => {
      body?.release();
      this.#share.release(caller.id);
      if (!aborted) server.timeout(request, keepAliveSeconds(this.gateway.context.config.limits));
      this.#open.delete(stream);
      owner.closed();
    });
    // It may end only at shutdown, when a client that used its connection again would lose that request.
    events.response.headers.set("connection", "close");
    const stream: LongStream = {
      events,
      send: (message) => {
        const { streamBuffer, resultSize } = this.gateway.context.config.limits;
        if (events.ending) return;
        // Replies are queued whole, so a stream that carries them may be behind by one of the largest size.
        if (events.backlog <= streamBuffer + (owner.busy ? resultSize : 0)) events.send(message);
        else events.abort();
      },
      end: () => {
        // Ending it again would restart the time that a stalled reader has left.
        if (events.ending) return;
        if (owner.finalMessage) events.send(owner.finalMessage);
        events.end();
        server.timeout(request, READ_GRACE_S);
      },
    };
    this.#open.set(stream, { incoming, owner });
    server.timeout(request, 0);
    return stream;
  }

  #tick(): void {
    for (const { events } of this.#open.keys()) events.keepAlive();
    void this.revalidate();
  }

  /** Ends the streams whose key was removed, whose token expired, or whose caller has other groups now. */
  async revalidate(): Promise<void> {
    for (const [stream, { incoming, owner }] of this.#open) {
      const { authenticator, catalog } = this.gateway.context;
      const identity = await authenticator.identify(incoming.headers, incoming.path);
      const { id, groups, claims } = incoming.caller;
      const isSame =
        identity instanceof Denial
          ? identity.status === 503
          : Bun.deepEquals([identity.id, identity.groups, identity.claims], [id, groups, claims]);
      const isValid = isSame && (incoming.route === undefined || catalog.has(incoming.route));
      if (!isValid && !owner.busy?.()) stream.end();
    }
  }

  /** Ends those on which no reply is due, so that their clients connect to another replica. */
  endIdle(): void {
    for (const [stream, { owner }] of this.#open) if (!owner.busy?.()) stream.end();
  }

  close(): void {
    this.#stopTicking();
    for (const stream of this.#open.keys()) stream.end();
  }
}
