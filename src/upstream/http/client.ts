import { Connection, type Pool } from "./connection.ts";
import { Exchange } from "./exchange.ts";
import { encodeRequest } from "./request.ts";
import { type Route, routeTo } from "./route.ts";
import { HttpError, type HttpExchange, type HttpHandler, type HttpRequest } from "./types.ts";

const MAX_IDLE_CONNECTIONS = 256;
const SWEEP_MS = 500;

/**
 * An HTTP/1.1 keep-alive client for one origin. Unlike `fetch`, it knows whether a request was written, retires a
 * connection before the server does, and queues nothing. It follows no redirect and never writes a request twice.
 */
export class HttpClient {
  /** Or why no request can be sent. */
  private route: Route | HttpError;
  private readonly open = new Set<Connection>();
  /** Last in, first out, so that the connections of a burst fall out of use. */
  private readonly idle: Connection[] = [];
  private sweeper: Timer | undefined;

  private readonly pool: Pool = {
    release: (connection) => {
      if (this.idle.push(connection) > MAX_IDLE_CONNECTIONS) this.idle[0]?.close();
      this.sweeper ??= setInterval(() => this.sweep(), SWEEP_MS).unref();
    },
    forget: (connection) => {
      this.open.delete(connection);
      const at = this.idle.indexOf(connection);
      if (at >= 0) this.idle.splice(at, 1);
    },
    redial: (exchange, request) => {
      if (this.route instanceof HttpError) exchange.fail(this.route.message);
      else if (!exchange.settled) this.connect(this.route).start(exchange, request);
    },
  };

  /** `ca` is PEM text, trusted besides the usual roots. */
  constructor(
    origin: URL,
    private readonly options: { ca?: string; connectTimeoutMs: number },
  ) {
    try {
      this.route = routeTo(origin, options.ca);
    } catch (error) {
      this.route = new HttpError((error as Error).message, false);
    }
  }

  /** The handler is never called before this returns. */
  send(request: HttpRequest, handler: HttpHandler): HttpExchange {
    const { route } = this;
    if (route instanceof HttpError) return refused(handler, route);
    const bytes = encodeRequest(request, route);
    if (bytes instanceof HttpError) return refused(handler, bytes);
    const exchange = new Exchange(handler);
    (this.takeIdle() ?? this.connect(route)).start(exchange, bytes);
    return exchange;
  }

  /** Ends every connection. Requests in flight fail, as do later ones. */
  close(): void {
    this.route = new HttpError("client closed", false);
    clearInterval(this.sweeper);
    for (const connection of this.open) connection.close(this.route.message);
  }

  private connect(route: Route): Connection {
    const connection = new Connection(route, this.options.connectTimeoutMs, this.pool);
    this.open.add(connection);
    return connection;
  }

  private takeIdle(): Connection | undefined {
    const now = performance.now();
    for (let connection = this.idle.pop(); connection; connection = this.idle.pop()) {
      if (now < connection.expiresAt) return connection;
      connection.close();
    }
    return undefined;
  }

  private sweep(): void {
    const now = performance.now();
    for (const connection of this.idle.filter(({ expiresAt }) => expiresAt <= now)) connection.close();
    if (this.idle.length > 0) return;
    clearInterval(this.sweeper);
    this.sweeper = undefined;
  }
}

function refused(handler: HttpHandler, error: HttpError): HttpExchange {
  const exchange = new Exchange(handler);
  queueMicrotask(() => exchange.failWith(error));
  return exchange;
}
