import { createParser, type EventSourceMessage, type EventSourceParser } from "eventsource-parser";
import type { Limits, UpstreamConfig } from "../../config/schema.ts";
import type { Owner } from "../call.ts";
import type { Credentials } from "../credentials.ts";
import { asFailure, Failure, Oversize } from "../failure.ts";
import { HttpClient } from "../http/client.ts";
import type { HttpError, HttpExchange, HttpHandler, HttpRequest } from "../http/types.ts";

const MAX_REDIRECTS = 3;
const REDIRECTS = new Set([301, 302, 307, 308]);

export interface HttpReply {
  status: number;
  headers: Record<string, string>;
  /** Empty for an event stream. */
  body: string;
  streamed: boolean;
}

export interface Reader {
  head?(reply: HttpReply): void;
  event?(event: EventSourceMessage): void;
  eventId?(id: string): void;
  retry?(ms: number): void;
  done(reply: HttpReply): void;
  fail(failure: Failure): void;
}

/** The HTTP side of one upstream: its connections, its credentials and its URL. */
export class Endpoint {
  readonly url: URL;
  readonly client: HttpClient;
  /** Where the URL last redirected to, so that not every call makes the detour. */
  target: string;

  constructor(
    url: string,
    config: UpstreamConfig,
    readonly credentials: Credentials,
    readonly limits: () => Limits,
  ) {
    this.url = new URL(url);
    this.target = targetOf(this.url);
    this.client = new HttpClient(this.url, { ca: config.ca, connectTimeoutMs: config.connectTimeout });
  }

  forgetRedirect(): void {
    this.target = targetOf(this.url);
  }

  open(request: HttpRequest, owner: Owner, reader: Reader): Transit {
    return new Transit(this, request, owner, reader);
  }

  /** For a message that expects no answer. Whatever comes back, or nothing within `ms`, ends it. */
  deliver(request: HttpRequest, owner: Owner, ms: number): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        clearTimeout(timer);
        transit.abort();
        resolve();
      };
      const timer = setTimeout(finish, ms);
      const head = (reply: HttpReply): void => {
        if (reply.streamed) resolve();
      };
      const transit = this.open(request, owner, { head, done: finish, fail: finish });
    });
  }
}

export function targetOf(url: URL): string {
  return url.pathname + url.search;
}

/** One HTTP request, through redirects on its origin and one renewal of its token. */
export class Transit implements HttpHandler {
  #exchange: HttpExchange | undefined;
  #credential: Record<string, string> = {};
  #reply: HttpReply = { status: 0, headers: {}, body: "", streamed: false };
  #chunks: Buffer[] = [];
  #size = 0;
  #events: { parser: EventSourceParser; decoder: TextDecoder } | undefined;
  #redirects = 0;
  #renewed = false;
  #over = false;

  constructor(
    private readonly endpoint: Endpoint,
    private request: HttpRequest,
    private readonly owner: Owner,
    private readonly reader: Reader,
  ) {
    this.#start();
  }

  get sent(): boolean {
    return this.#exchange?.sent ?? false;
  }

  abort(): void {
    this.#over = true;
    this.#exchange?.abort();
  }

  #start(): void {
    this.#exchange = undefined;
    const credential = this.endpoint.credentials.headersFor(this.owner);
    if (!(credential instanceof Promise)) this.#send(credential);
    else credential.then(this.#send.bind(this), (error) => this.#stop(asFailure(error).beforeSending()));
  }

  #send(credential: Record<string, string>): void {
    if (this.#over) return;
    this.#credential = credential;
    const { method, target, headers, body } = this.request;
    this.#exchange = this.endpoint.client.send({ method, target, body, headers: { ...credential, ...headers } }, this);
  }

  #stop(failure: Failure): void {
    if (this.#over) return;
    this.abort();
    this.reader.fail(failure);
  }

  #redirect(location: string): void {
    const { endpoint } = this;
    const next = URL.parse(location, endpoint.url.origin + this.request.target);
    if (next?.origin !== endpoint.url.origin) {
      this.#stop(new Failure("rejected", "it redirects to another origin, where credentials are never sent"));
    } else if (++this.#redirects > MAX_REDIRECTS) {
      this.#stop(new Failure("rejected", "it redirects in a loop"));
    } else {
      this.#exchange?.abort();
      if (this.request.target === endpoint.target) endpoint.target = targetOf(next);
      this.request = { ...this.request, target: targetOf(next) };
      this.#start();
    }
  }

  head(status: number, headers: Record<string, string>): void {
    const limit = this.endpoint.limits().resultSize;
    if (REDIRECTS.has(status) && headers.location) this.#redirect(headers.location);
    else if (status === 401 && !this.#renewed && this.endpoint.credentials.renew(this.#credential)) {
      this.#renewed = true;
      this.#exchange?.abort();
      this.#start();
    } else if (Number(headers["content-length"]) > limit) this.#stop(new Oversize(limit));
    else {
      const streamed = status === 200 && /^text\/event-stream/i.test(headers["content-type"] ?? "");
      this.#reply = { status, headers, body: "", streamed };
      if (streamed) this.#events = { parser: this.#parser(limit), decoder: new TextDecoder() };
      this.reader.head?.(this.#reply);
    }
  }

  #parser(limit: number): EventSourceParser {
    return createParser({
      maxBufferSize: limit,
      onEvent: (event) => {
        if (event.data.length > limit) this.#stop(new Oversize(limit));
        if (!this.#over) this.reader.event?.(event);
      },
      onId: (id) => this.reader.eventId?.(id),
      onRetry: (ms) => this.reader.retry?.(ms),
      onError: (error) => {
        if (error.type === "max-buffer-size-exceeded") this.#stop(new Oversize(limit));
      },
    });
  }

  data(chunk: Buffer): void {
    if (this.#events) {
      this.#events.parser.feed(this.#events.decoder.decode(chunk, { stream: true }));
      return;
    }
    this.#chunks.push(chunk);
    this.#size += chunk.length;
    const limit = this.endpoint.limits().resultSize;
    if (this.#size > limit) this.#stop(new Oversize(limit));
  }

  end(): void {
    this.#over = true;
    const [only] = this.#chunks;
    if (only)
      this.#reply.body = utf8.decode(this.#chunks.length === 1 ? only : Buffer.concat(this.#chunks, this.#size));
    this.#chunks = [];
    this.reader.done(this.#reply);
  }

  fail(error: HttpError): void {
    this.#stop(new Failure(error.sent ? "lost" : "unreachable", error.message));
  }
}

const utf8 = new TextDecoder();
