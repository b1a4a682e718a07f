import { LRUCache } from "lru-cache";
import { HttpClient } from "./client.ts";
import {
  AddressRefused,
  HttpError,
  type HttpRequest,
  type HttpRequestHandle,
  InvalidRequest,
  RequestTimeout,
  ResponseTooLarge,
  type TlsSettings,
} from "./types.ts";
import { basicToken, hostnameOf, targetOf } from "./url.ts";

/** Origins whose connections are kept for reuse. Those of a forgotten one close when they have been idle. */
const MAX_ORIGINS = 64;
const BODILESS = new Set([204, 205, 304]);

export interface FetchOptions {
  /** For the whole request, from looking up the name to the last byte of the body. */
  timeoutMs: number;
  /** The largest response body, after decompression. */
  maxBytes: number;
  tls?: TlsSettings;
  /**
   * For URLs that strangers choose. Every IP address of the host must pass, and the connection is made to one of
   * those, so that a second lookup cannot give another.
   */
  allowAddress?(address: string): boolean;
}

/** A request may have a `timeoutMs` of its own. Rejects with an `HttpError`, which knows whether the request may have reached the server. */
export type Fetch = (input: string | URL | Request, init?: RequestInit & { timeoutMs?: number }) => Promise<Response>;

/**
 * A `fetch` with Switchyard's rules for TLS and proxies. It resolves once the whole body is there, follows no redirect,
 * and never sends a request twice.
 */
export function createFetch({ timeoutMs, maxBytes, tls, allowAddress }: FetchOptions): Fetch {
  const clients = new LRUCache<string, HttpClient>({ max: MAX_ORIGINS });

  async function clientFor(url: URL): Promise<HttpClient> {
    const address = allowAddress && (await checkedAddress(url, allowAddress));
    const key = `${url.origin} ${address}`;
    const client = clients.get(key) ?? new HttpClient(url, { tls, address, connectTimeoutMs: timeoutMs });
    clients.set(key, client);
    return client;
  }

  return async (input, init) => {
    const request = parseRequest(input, init);
    const url = new URL(request.url);
    const { signal } = request;
    const { promise, resolve, reject } = Promise.withResolvers<Response>();
    let handle: HttpRequestHandle | undefined;
    let ended = false;

    const send = async (): Promise<void> => {
      const [client, message] = await Promise.all([clientFor(url), messageOf(request, url)]);
      if (ended) return;
      const chunks: Buffer[] = [];
      let size = 0;
      let head: { status: number; headers: Record<string, string> };
      handle = client.send(message, {
        head(status, headers) {
          head = { status, headers };
          if (status > 599) reject(new HttpError(`malformed reply: status ${status}`, true));
          // Some HTTP+SSE servers answer every GET with their stream, which never ends.
          const wantsDocument = request.method === "GET" && message.headers.accept === "application/json";
          if (wantsDocument && headers["content-type"]?.startsWith("text/event-stream"))
            reject(new HttpError("it answered with an event stream, and not with JSON", true));
        },
        data(chunk) {
          size += chunk.length;
          if (size > maxBytes) reject(new ResponseTooLarge(maxBytes));
          else chunks.push(chunk);
        },
        end() {
          if (head.status <= 599) resolve(responseOf(url, head.status, head.headers, Buffer.concat(chunks)));
        },
        fail: reject,
      });
    };
    const abort = (): void => reject(new HttpError("aborted", handle?.sent ?? false, { cause: signal.reason }));
    const ms = init?.timeoutMs ?? timeoutMs;
    const timer = setTimeout(() => reject(new RequestTimeout(ms, handle?.sent ?? false)), ms);
    signal.addEventListener("abort", abort);
    if (signal.aborted) abort();
    else send().catch(reject);
    try {
      return await promise;
    } finally {
      ended = true;
      clearTimeout(timer);
      signal.removeEventListener("abort", abort);
      handle?.abort();
    }
  };
}

function parseRequest(input: string | URL | Request, init: RequestInit | undefined): Request {
  let request: Request;
  try {
    request = input instanceof Request ? new Request(input, init) : new Request(String(input), init);
  } catch {
    // The runtime's message quotes the value, which may be a secret.
    throw new InvalidRequest("invalid URL, method or header");
  }
  if (!/^https?:/.test(request.url)) throw new InvalidRequest("the URL is not http or https");
  return request;
}

async function messageOf(request: Request, url: URL): Promise<HttpRequest> {
  const headers: Record<string, string> = Object.fromEntries(request.headers);
  const token = basicToken(url);
  if (token) headers.authorization ??= `Basic ${token}`;
  return {
    method: request.method,
    target: targetOf(url),
    headers,
    body: [Buffer.from(await request.arrayBuffer())],
  };
}

function responseOf(url: URL, status: number, fields: Record<string, string>, body: Buffer): Response {
  const headers = new Headers();
  for (const [name, values] of Object.entries(fields))
    for (const value of values.split("\n")) headers.append(name, value);
  const response = new Response(BODILESS.has(status) ? null : body, { status, headers });
  return Object.defineProperty(response, "url", { value: url.origin + targetOf(url) });
}

async function checkedAddress(url: URL, allow: (address: string) => boolean): Promise<string> {
  const { lookup } = await import("node:dns/promises");
  // IPv4 first, since only one address is tried, and many networks have no route for IPv6.
  const found = await lookup(hostnameOf(url), { all: true, order: "ipv4first" }).catch((cause) => {
    throw new HttpError("host not found", false, { cause });
  });
  const [first] = found;
  if (!first || !found.every(({ address }) => allow(address))) throw new AddressRefused();
  return first.address;
}
