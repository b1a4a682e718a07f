import type { Limits } from "../config/schema.ts";
import { LARGE_FROM } from "../protocol/large-json.ts";
import { CallTimer } from "../runtime/call-timer.ts";
import { memory, type Reservation } from "../runtime/memory.ts";
import { byteLengthOf, type Payload, piecesOf } from "../runtime/payload.ts";
import { EventStream } from "./event-stream.ts";
import { JSON_HEADERS } from "./rejection.ts";
import type { AuthenticatedRequest } from "./request.ts";
import { ResponseStream } from "./response-stream.ts";

/** Bun copies these much faster than it reads an object of headers. */
const JSON_ONLY = new Headers(JSON_HEADERS);

export const KEEP_ALIVE_MS = 10_000;
/** How long a client has to read the end of a stream. */
export const READ_GRACE_S = 120;

/**
 * Bun's idle time-out for a connection between requests. It takes at most 255 s, so anything longer is none (0). One that
 * was set for a request stays on its connection, so a stream sets this one again when it has been read.
 */
export function keepAliveSeconds({ keepAliveTimeout }: Limits): number {
  return keepAliveTimeout > 255_000 ? 0 : Math.ceil(keepAliveTimeout / 1000);
}

interface ReplyOptions {
  status?: number;
  headers?: Record<string, string>;
  isBatch?: boolean;
}

export function jsonArray(items: Payload[]): Payload {
  if (items.every((item) => typeof item === "string")) return `[${items.join(",")}]`;
  return [...items.flatMap((item, index) => [index === 0 ? "[" : ",", ...piecesOf(item)]), "]"];
}

/**
 * The response to one POST. Its headers wait for the first message, since that decides the status and the form: JSON
 * for a lone reply, and an event stream where something comes before it.
 */
export class Responder {
  readonly response: Promise<Response>;
  readonly #resolve: (response: Response) => void;
  readonly #accept: string;
  readonly #request: Reservation | undefined;
  /** The replies of a batch that wait for its last. */
  #held: Reservation | undefined;
  #stream: EventStream | undefined;
  #keepAliveTimer = new CallTimer(KEEP_ALIVE_MS, () => this.#keepAlive());
  #finished = false;

  constructor(
    private readonly incoming: AuthenticatedRequest,
    private readonly limits: Limits,
    private readonly onDisconnect: () => void,
  ) {
    const { promise, resolve } = Promise.withResolvers<Response>();
    this.response = promise;
    this.#resolve = resolve;
    this.#accept = incoming.headers.get("accept") ?? "*/*";
    this.#request = incoming.body?.keep();
    const { signal } = incoming.request;
    // Not at once: the caller has yet to start the calls that a disconnect cancels.
    if (signal.aborted) queueMicrotask(() => this.#disconnected());
    else signal.addEventListener("abort", () => this.#disconnected());
  }

  #disconnected(): void {
    if (!this.#finished) this.onDisconnect();
  }

  get #listsEventStream(): boolean {
    return this.#accept.includes("text/event-stream");
  }

  /** Whether anything but the reply can reach the client. */
  get canStream(): boolean {
    return this.#listsEventStream || this.#accept.includes("*/*") || this.#accept.includes("text/*");
  }

  #keepAlive(): void {
    this.#keepAliveTimer = new CallTimer(KEEP_ALIVE_MS, () => this.#keepAlive());
    // Bun would close the connection of a silent call as idle.
    this.incoming.server.timeout(this.incoming.request, 0);
    // A client that takes anything, as curl does, would not expect a slow call to change form.
    if (this.#stream || this.#listsEventStream) this.#open().keepAlive();
  }

  #open(): EventStream {
    if (!this.#stream) {
      this.#stream = new EventStream(this.incoming, (aborted) => {
        if (aborted) this.#disconnected();
        else this.incoming.server.timeout(this.incoming.request, keepAliveSeconds(this.limits));
      });
      this.#resolve(this.#stream.response);
    }
    return this.#stream;
  }

  /** A notification or a question. Notifications are dropped while the client is not reading. */
  send(text: string, droppable: boolean): void {
    if (this.#finished || !this.canStream) return;
    const stream = this.#open();
    if (!droppable || stream.backlog < this.limits.streamBuffer) stream.send(text);
  }

  /** For one reply of a batch: returns it, for `finish`, unless so much waits already that it is better sent now. */
  holdOrSend(reply: Payload): Payload | undefined {
    this.#held ??= memory.reserve(this.incoming.caller.id, "replies");
    const bytes = byteLengthOf(reply);
    if (this.#listsEventStream && this.#held.bytes + bytes > this.limits.streamBuffer) {
      this.#open().send(reply);
      return undefined;
    }
    this.#held.add(bytes);
    return reply;
  }

  /** With no reply, the request was cancelled. */
  finish(replies: Payload[], { status = 200, headers, isBatch }: ReplyOptions): void {
    this.#finished = true;
    this.#request?.release();
    this.#held?.release();
    this.#keepAliveTimer.stop();
    const acceptsJson =
      !this.#listsEventStream || this.#accept.includes("application/json") || this.#accept.includes("*/*");
    if (!this.#stream && (status !== 200 || (replies.length > 0 ? acceptsJson : !this.canStream))) {
      const body = isBatch ? jsonArray(replies) : replies[0];
      if (replies.length === 0 || !body) this.#resolve(new Response(null, { status: 202 }));
      else this.#resolve(this.#json(body, { status, headers: headers ? { ...JSON_HEADERS, ...headers } : JSON_ONLY }));
      return;
    }
    const stream = this.#open();
    for (const name in headers) stream.response.headers.set(name, headers[name] as string);
    for (const reply of replies) stream.send(reply);
    stream.end();
    this.incoming.server.timeout(this.incoming.request, READ_GRACE_S);
  }

  #json(body: Payload, init: ResponseInit): Response {
    if (typeof body === "string" && body.length < LARGE_FROM) return new Response(body, init);
    const stream = new ResponseStream(this.incoming, init, (aborted) => {
      if (!aborted) this.incoming.server.timeout(this.incoming.request, keepAliveSeconds(this.limits));
    });
    stream.write(piecesOf(body));
    stream.end();
    this.incoming.server.timeout(this.incoming.request, READ_GRACE_S);
    return stream.response;
  }
}
