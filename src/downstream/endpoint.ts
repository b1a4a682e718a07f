import type { Server } from "bun";
import { Hono, type Context as HonoContext } from "hono";
import { cors } from "hono/cors";
import { routePath } from "../access/audiences.ts";
import { Denial } from "../access/denial.ts";
import { presentedKeyId } from "../access/keys.ts";
import type { Config } from "../config/schema.ts";
import type { Gateway } from "../gateway/gateway.ts";
import { mayUseRoute } from "../gateway/routes.ts";
import type { JsonScanner } from "../protocol/json-scanner.ts";
import { Code, quoted } from "../protocol/messages.ts";
import type { Caller } from "../runtime/caller.ts";
import { RateLimit } from "../runtime/rate-limit.ts";
import { callersTurn } from "../runtime/waiting.ts";
import type { Pages } from "../signin/pages/pages.ts";
import type { Store } from "../store/store.ts";
import { log } from "../telemetry/log.ts";
import { LegacyDispatcher } from "./legacy/dispatcher.ts";
import { SseHandler } from "./legacy/sse.ts";
import { StreamableHandler } from "./legacy/streamable.ts";
import { claimsModern, ModernHandler, rejectModernBatch } from "./modern.ts";
import { RebindingGuard } from "./rebinding-guard.ts";
import { asRejection, Rejection } from "./rejection.ts";
import { type AuthenticatedRequest, parseBody } from "./request.ts";
import { RequestBody } from "./request-body.ts";
import { Streams } from "./streams.ts";

type Env = { Bindings: { server: Server<undefined> } };
type Base = "/mcp" | "/sse";

const METADATA = "/.well-known/oauth-protected-resource";
const MCP_URL = /^https?:\/\/[^/]+\/mcp$/;
const SSE_URL = /^https?:\/\/[^/]+\/sse\?/;
/** Our ids have no character that a URL escapes. */
const SESSION_ID = /[?&]sessionId=([^&]*)/;
const ROUTES = "The routes are /mcp, /mcp/<upstream>, /mcp/<toolset>, and the same under /sse.";

/** The MCP port: authenticates the request, reads it, and passes it to the handler for its era. */
export class McpEndpoint {
  readonly streams: Streams;
  readonly legacy: LegacyDispatcher;
  readonly streamable: StreamableHandler;
  /** Set at shutdown: each response then closes its connection, so that the next request goes to another replica. */
  draining = false;
  readonly #modern: ModernHandler;
  readonly sse: SseHandler;
  readonly #guards = new WeakMap<Config, RebindingGuard>();
  readonly #failedSignIns = new RateLimit();
  readonly #app = new Hono<Env>({ strict: false });
  /** The same routes behind CORS, for browsers. Middleware on `#app` would add to the CPU of every call. */
  readonly #browserApp = new Hono<Env>({ strict: false });

  constructor(
    private readonly gateway: Gateway,
    store: Store,
    /** The routes for people and for OAuth. */
    pages: () => Promise<Pages>,
  ) {
    this.streams = new Streams(gateway);
    this.legacy = new LegacyDispatcher(gateway, store);
    this.#modern = new ModernHandler(gateway, this.streams);
    this.streamable = new StreamableHandler(gateway, this.legacy, this.streams, store);
    this.sse = new SseHandler(gateway, this.legacy, this.streams, store);
    this.#browserApp.use(
      cors({ origin: (origin) => origin, exposeHeaders: ["Mcp-Session-Id", "WWW-Authenticate"], maxAge: 600 }),
    );
    const notFound = () => this.#reject(new Rejection(404, "unknown_route", `No such route. ${ROUTES}`));
    for (const app of [this.#app, this.#browserApp]) {
      for (const base of ["/mcp", "/sse"] as const) {
        app.all(base, (c) => this.#serve(c.req.raw, c.env.server, base, undefined));
        app.all(`${base}/:upstream`, (c) => this.#serve(c.req.raw, c.env.server, base, c.req.param("upstream")));
        app.get(`${METADATA}${base}/:upstream?`, (c) => this.#metadata(c, routePath(base, c.req.param("upstream"))));
      }
      app.get(METADATA, (c) => this.#metadata(c, ""));
      app.get("/.well-known/jwks.json", (c) => this.#keySet(c));
      app.notFound(async (c) => {
        // A client that was given the bare URL is told where the routes are.
        const isClient = c.req.header("accept")?.includes("text/event-stream") && c.req.path === "/";
        return isClient ? notFound() : (await pages()).app.fetch(c.req.raw, { notFound });
      });
    }
  }

  readonly fetch = (request: Request, server: Server<undefined>): Response | Promise<Response> => {
    const { config } = this.gateway.context;
    const guard = this.#guards.get(config) ?? this.#guards.getOrInsert(config, new RebindingGuard(config));
    const [host, origin] = [request.headers.get("host"), request.headers.get("origin")];
    if (!guard.allowsHost(host)) {
      return this.#reject(
        new Rejection(
          403,
          "host",
          `The Host ${quoted(host)} is not allowed. Add it to allowedHosts, or set publicUrl.`,
        ),
      );
    }
    if (origin !== null && !guard.allowsOrigin(origin)) {
      return this.#reject(
        new Rejection(403, "origin", `The Origin ${quoted(origin)} is not allowed. Add it to allowedOrigins.`),
      );
    }
    if (origin !== null) return this.#browserApp.fetch(request, { server });
    // Nearly all requests are for these two paths, and need no router.
    const { url } = request;
    const base = MCP_URL.test(url) ? "/mcp" : SSE_URL.test(url) && "/sse";
    return base ? this.#serve(request, server, base, undefined) : this.#app.fetch(request, { server });
  };

  #reject(rejection: Rejection): Response {
    this.gateway.context.metrics.rejections.inc({ reason: rejection.reason });
    return rejection.response();
  }

  #keySet(c: HonoContext<Env>): Response | Promise<Response> {
    const { config, signer } = this.gateway.context;
    if (!Object.values(config.upstreams).some(({ identity, mirror }) => identity || mirror?.identity))
      return c.notFound();
    return c.json(signer.keySet, 200, { "cache-control": "max-age=60" });
  }

  /** Served for any upstream name, so that it does not reveal which exist. */
  #metadata(c: HonoContext<Env>, path: string): Response | Promise<Response> {
    const metadata = this.gateway.context.authenticator.metadata(new URL(c.req.url).origin, path);
    return metadata ? c.json(metadata) : c.notFound();
  }

  /**
   * Only failures are limited, so a valid credential passes from any address, however many fail behind the same ingress.
   * A missing or expired one is not counted: its 401 is what sends a client to sign in.
   */
  #rejectionOf(denial: Denial, request: Request, server: Server<undefined>, path: string): Rejection {
    const { authenticator, config } = this.gateway.context;
    const challenge = authenticator.challenge(denial, new URL(request.url).origin, path);
    const headers: Record<string, string> = challenge ? { "www-authenticate": challenge } : { "retry-after": "5" };
    const isWrong = denial.status <= 401 && denial.code !== "missing_credential" && !denial.code.startsWith("expired_");
    const limit = config.limits.failedSignInsPerMinute;
    const address = server.requestIP(request)?.address ?? "";
    if (isWrong || denial.code === "expired_key" || denial.status === 403) {
      const fields = { reason: denial.code, key: presentedKeyId(request.headers), address, ...denial.formerKey };
      if (denial.formerKey) this.gateway.context.history.addRefusedKey(denial.formerKey, denial.code === "expired_key");
      this.gateway.context.audit().securityEvent("credential_refused", fields, address);
    }
    const waitMs = isWrong ? this.#failedSignIns.take(address, limit) : 0;
    if (waitMs === 0) return new Rejection(denial.status, denial.code, denial.message, { headers, code: Code.refused });
    headers["retry-after"] = String(Math.ceil(waitMs / 1000));
    const message = `${denial.message} More than ${limit} sign-ins a minute fail from this address (limits.failedSignInsPerMinute).`;
    return new Rejection(429, "failed_sign_ins", message, { headers, code: Code.refused });
  }

  #authorize(identity: Caller, route: string | undefined): void {
    const { context } = this.gateway;
    if (route !== undefined && !mayUseRoute(context, identity, route)) {
      throw new Rejection(404, "unknown_route", `There is no upstream or toolset ${quoted(route)}. ${ROUTES}`);
    }
    if (identity.key) context.keyUses.note(identity.key);
  }

  async #serve(request: Request, server: Server<undefined>, base: Base, route: string | undefined): Promise<Response> {
    const { headers, method } = request;
    const path = routePath(base, route);
    let response: Response;
    let body: RequestBody | undefined;
    try {
      const identified = this.gateway.context.authenticator.identify(headers, path);
      const caller = identified instanceof Promise ? await identified : identified;
      if (caller instanceof Denial) throw this.#rejectionOf(caller, request, server, path);
      this.#authorize(caller, route);
      if (method === "POST") body = new RequestBody(caller.id, this.gateway.context.config.limits);
      const incoming: AuthenticatedRequest = { request, server, headers, caller, route, path, body };
      if (!body) response = await this.#serveGetOrDelete(incoming, base);
      else {
        const json = await body.read(request, headers);
        await callersTurn(caller.id);
        const sseSession = base === "/sse" ? (SESSION_ID.exec(request.url)?.[1] ?? null) : null;
        // A client that has moved on to Streamable HTTP may keep its /sse URL.
        response = await (sseSession === null ? this.#post(incoming, json) : this.sse.post(incoming, sseSession, json));
      }
    } catch (error) {
      if (!(error instanceof Rejection) && !request.signal.aborted)
        log.error({ err: error }, "a request failed inside Switchyard");
      response = this.#reject(asRejection(error));
    }
    body?.release();
    if (this.draining) response.headers.set("connection", "close");
    return response;
  }

  #serveGetOrDelete(incoming: AuthenticatedRequest, base: Base): Response | Promise<Response> {
    const { method } = incoming.request;
    if (method === "DELETE") return this.streamable.delete(incoming);
    if (method !== "GET")
      throw new Rejection(405, "method", "Use POST, GET or DELETE.", { headers: { allow: "POST, GET, DELETE" } });
    return base === "/sse" && !incoming.headers.has("mcp-session-id")
      ? this.sse.get(incoming)
      : this.streamable.get(incoming);
  }

  #post(incoming: AuthenticatedRequest, json: string | JsonScanner): Response | Promise<Response> {
    const body = parseBody(json, this.gateway.context.config.limits);
    const version = incoming.headers.get("mcp-protocol-version");
    if (Array.isArray(body)) {
      rejectModernBatch(body, version);
    } else if (claimsModern(body, version)) {
      return body.kind === "request"
        ? this.#modern.serve(incoming, body, version)
        : new Response(null, { status: 202 });
    }
    return this.streamable.post(incoming, body);
  }
}
