import { defer } from "./scratch.ts";

/** Streamable HTTP of 2026-07-28, Streamable HTTP with sessions, and HTTP+SSE. */
export const UPSTREAM_KINDS = ["modern", "legacy", "sse"];

export const text = (value) => ({
  content: [{ type: "text", text: typeof value === "string" ? value : JSON.stringify(value) }],
});

function eventStream(headers = {}, onCancel = () => {}) {
  let controller: ReadableStreamDefaultController | undefined;
  const body = new ReadableStream({
    start(started) {
      controller = started;
    },
    cancel() {
      controller = undefined;
      onCancel();
    },
  });
  return {
    response: new Response(body, { headers: { "content-type": "text/event-stream", ...headers } }),
    write: (chunk) => controller?.enqueue(chunk),
    send: (message) => controller?.enqueue(`data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`),
    close() {
      controller?.close();
      controller = undefined;
    },
  };
}

/**
 * A hand-written server in the test's own process, which shows all that it was sent.
 *
 * - `tools` maps a name to `(args, call) => result`, or to `{ run, ...definition }`.
 * - `methods` maps any method to `(params, call) => result`, and wins over what is built in. Throw `{ code, message }`
 *   for an error.
 * - `call` has `message`, `raw`, `headers`, `session`, `cancelled`, `notify(method, params)` and, in the legacy kinds,
 *   `ask(method, params)`, which answers the client's whole response.
 * - `intercept(request, message)` may answer a `Response` in the server's place.
 */
export function startUpstream(
  kind,
  {
    tools = {},
    methods = {},
    capabilities = undefined,
    instructions = undefined,
    intercept = undefined,
    port = 0,
  } = {},
) {
  const received = [];
  const sessions = new Map();
  const listens = new Set();
  const questions = new Map();
  const definitionOf = ([name, { run: _run, ...rest }]) => ({ name, inputSchema: { type: "object" }, ...rest });
  const about = () => ({ capabilities: capabilities ?? { tools: { listChanged: true } }, instructions });
  const builtIn = {
    ...(kind === "modern"
      ? { "server/discover": () => ({ supportedVersions: ["2026-07-28"], ...about() }) }
      : {
          initialize: () => ({
            protocolVersion: kind === "sse" ? "2024-11-05" : "2025-11-25",
            serverInfo: { name: kind, version: "1" },
            ...about(),
          }),
          ping: () => ({}),
        }),
    "tools/list": () => ({ tools: Object.entries(tools).map(definitionOf) }),
    "tools/call": ({ name, arguments: args }, call) => {
      if (!tools[name]) throw { code: -32602, message: `No tool ${name}` };
      return (tools[name].run ?? tools[name])(args, call);
    },
  };

  async function answer(call, send) {
    const { id, method, params = {} } = call.message;
    call.notify = (method, params) => send({ method, params });
    call.ask = (method, params) =>
      new Promise((resolve) => {
        const id = crypto.randomUUID();
        questions.set(id, resolve);
        send({ id, method, params });
      });
    try {
      const handler = methods[method] ?? builtIn[method];
      if (!handler) throw { code: -32601, message: "Method not found" };
      const result = await handler(params, call);
      return { id, result: kind === "modern" ? { resultType: "complete", ...result } : result };
    } catch (error) {
      return { id, error: { code: error.code ?? -32603, message: error.message, data: error.data } };
    }
  }

  /** JSON for a lone reply, and a stream as soon as anything comes before it. */
  function respond(call, headers) {
    return new Promise((resolve) => {
      let stream: ReturnType<typeof eventStream>;
      const send = (message) => {
        stream ??= eventStream(headers);
        resolve(stream.response);
        stream.send(message);
      };
      answer(call, send).then((reply) => {
        if (!stream) return resolve(Response.json({ jsonrpc: "2.0", ...reply }, { headers }));
        stream.send(reply);
        stream.close();
      });
    });
  }

  function listen({ id, params }) {
    const stream = eventStream({}, () => listens.delete(entry));
    const _meta = { "io.modelcontextprotocol/subscriptionId": id };
    const entry = {
      filter: params.notifications,
      send: (method, params) => stream.send({ method, params: { ...params, _meta } }),
    };
    listens.add(entry);
    entry.send("notifications/subscriptions/acknowledged", { notifications: params.notifications });
    return stream.response;
  }

  function openSession() {
    const session = { id: crypto.randomUUID(), state: {}, stream: undefined };
    sessions.set(session.id, session);
    return session;
  }

  function hear({ message, session }) {
    if (message.method === undefined) questions.get(message.id)?.(message);
    if (message.method !== "notifications/cancelled") return;
    const call = received.find(
      (call) => call.session === session && call.message.method && call.message.id === message.params.requestId,
    );
    if (call) call.cancelled = true;
  }

  async function serve(request) {
    const raw = await request.text();
    const message = raw ? JSON.parse(raw) : undefined;
    const intercepted = await intercept?.(request, message);
    if (intercepted) return intercepted;
    const { pathname, searchParams } = new URL(request.url);
    if (kind === "sse" && pathname.includes("/.well-known/")) return new Response(null, { status: 404 });
    if (kind === "sse" && request.method === "GET") {
      const session = openSession();
      session.stream = eventStream({}, () => sessions.delete(session.id));
      session.stream.write(`event: endpoint\ndata: /messages?session=${session.id}\n\n`);
      return session.stream.response;
    }
    const claimed = kind === "sse" ? searchParams.get("session") : request.headers.get("mcp-session-id");
    const session = kind === "legacy" && message?.method === "initialize" ? openSession() : sessions.get(claimed);
    if (kind !== "modern" && !session)
      return new Response("No valid session", { status: claimed ? 404 : kind === "sse" ? 405 : 400 });
    if (!message) {
      if (kind === "modern") return new Response(null, { status: 405 });
      if (request.method === "DELETE") return Response.json(sessions.delete(session.id));
      session.stream = eventStream();
      session.stream.write(": open\n\n");
      return session.stream.response;
    }
    const call = { message, raw, headers: new Headers(request.headers), session, cancelled: false };
    received.push(call);
    if (message.id === undefined || message.method === undefined) hear(call);
    else if (kind === "sse") answer(call, session.stream.send).then(session.stream.send);
    else if (kind === "modern" && message.method === "subscriptions/listen") return listen(message);
    else {
      if (kind === "modern") request.signal.addEventListener("abort", () => Object.assign(call, { cancelled: true }));
      return respond(call, session && { "mcp-session-id": session.id });
    }
    return new Response(null, { status: 202 });
  }

  const start = (port) => Bun.serve({ hostname: "127.0.0.1", port, idleTimeout: 0, fetch: serve });
  let server = start(port);
  const { port: boundPort } = server;
  const stop = () => {
    sessions.clear();
    listens.clear();
    void server.stop(true);
  };
  defer(stop);
  return {
    url: `http://127.0.0.1:${boundPort}/${kind === "sse" ? "sse" : "mcp"}`,
    tools,
    received,
    sessions,
    listens,
    /** The calls of one method, in order. */
    calls: (method = "tools/call") => received.filter(({ message }) => message.method === method),
    /** Sends a notification on every stream that belongs to no call. */
    broadcast(method, params = undefined) {
      for (const entry of listens) entry.send(method, params);
      for (const { stream } of sessions.values()) stream?.send({ method, params });
    },
    /** Cuts every connection and forgets every session. */
    stop,
    /** Listens again on the same port. */
    start() {
      server = start(boundPort);
    },
  };
}
