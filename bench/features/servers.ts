// All that Switchyard talks to, on one port in the benchmark's own process, so that a row can drive and count it.
import { EventEmitter } from "node:events";
import { Meta } from "../../src/protocol/messages.ts";
import { withTasks } from "../../src/protocol/tasks.ts";
import { serve } from "../../test/support/http-server.ts";
import { catalogOf, prose, skillFile } from "./data.ts";

const LISTS = {
  "tools/list": "tools",
  "prompts/list": "prompts",
  "resources/list": "resources",
  "resources/templates/list": "resourceTemplates",
  "skills/list": "skills",
};
const capabilities = {
  tools: { listChanged: true },
  prompts: {},
  resources: { subscribe: true },
  completions: {},
  logging: {},
  extensions: { "io.modelcontextprotocol/skills": {} },
};
/** Only the server with this seed has tasks, since each call of such a server is prepared to become one. */
export const WITH_TASKS = 8;
const LINE = prose(1, 12);
const said = (text: string) => ({ content: [{ type: "text", text }] });

/** `run` gets a function that sends a message, and the stream ends with its promise. */
function eventStream(run: (send: (message: object) => void) => Promise<unknown>): Response {
  let isOpen = true;
  const start = (controller) =>
    void run(
      (message) => isOpen && controller.enqueue(`data: ${JSON.stringify({ jsonrpc: "2.0", ...message })}\n\n`),
    ).then(() => isOpen && controller.close());
  const cancel = () => {
    isOpen = false;
  };
  return new Response(new ReadableStream({ start, cancel }), { headers: { "content-type": "text/event-stream" } });
}

/** Every tool says `text` back. Its other arguments make it notify, ask, hang or become a task first. */
export function startServers() {
  const catalogs = new Map<string, ReturnType<typeof catalogOf>>();
  const listeners = new Set<{ path: string; uris: Set<string>; tools: boolean; notify(method, params?): void }>();
  const tasks = new Map<string, object>();
  /** `hanging <text>`, `cancelled <text>`, `answer <id>`, `served <path>`, and the name of each sink that gets a post. */
  const events = new EventEmitter();
  const next = (event: string) => new Promise((resolve) => events.once(event, resolve));
  const catalogAt = (path: string) =>
    catalogs.getOrInsertComputed(path, () => catalogOf(Number(path.split("/")[2]), Number(path.split("/")[3])));

  function call({ id, params }, { headers, signal }: Request, isModern: boolean): object | Response {
    const { text, header, progress = 0, logs = 0, ask, hang, task } = params.arguments ?? {};
    if (task) {
      const createdAt = new Date().toISOString();
      const fields = { taskId: crypto.randomUUID(), createdAt, lastUpdatedAt: createdAt, ttlMs: 600_000 };
      tasks.set(fields.taskId, { ...fields, status: task, result: task === "completed" ? said(text) : undefined });
      return { resultType: "task", ...fields, status: "working" };
    }
    if (ask && isModern)
      return params.inputResponses ? said(text) : { resultType: "input_required", inputRequests: { question: ask } };
    if (!ask && !hang && progress + logs === 0) return said(header && !headers.get(header) ? `No ${header}` : text);
    return eventStream(async (send) => {
      for (let n = 1; n <= progress; n++)
        send({
          method: "notifications/progress",
          params: { progressToken: params._meta.progressToken, progress: n, total: progress, message: `${n} ${LINE}` },
        });
      for (let n = 1; n <= logs; n++)
        send({ method: "notifications/message", params: { level: "info", data: { n, line: LINE } } });
      if (ask) {
        send({ id: text, ...ask });
        await next(`answer ${text}`);
      }
      if (hang) {
        events.emit(`hanging ${text}`);
        await new Promise((resolve) => signal.addEventListener("abort", resolve));
        events.emit(`cancelled ${text}`);
      }
      send({ id, result: said(text) });
    });
  }

  function listen({ id, params: { notifications } }, { signal }: Request, path: string): Response {
    return eventStream((send) => {
      const notify = (method, params = {}) =>
        send({ method, params: { ...params, _meta: { [Meta.subscriptionId]: id } } });
      const listener = {
        path,
        uris: new Set<string>(notifications.resourceSubscriptions),
        tools: notifications.toolsListChanged,
        notify,
      };
      listeners.add(listener);
      notify("notifications/subscriptions/acknowledged", { notifications });
      return new Promise((resolve) => signal.addEventListener("abort", () => resolve(listeners.delete(listener))));
    });
  }

  function resultOf(message, request: Request, path: string): object | Response | undefined {
    const { method, params } = message;
    const isModern = path.startsWith("/modern/");
    const hasTasks = path.startsWith(`/modern/${WITH_TASKS}/`);
    const about = {
      capabilities: hasTasks ? withTasks(capabilities) : capabilities,
      instructions: prose(path.length, 80),
    };
    if (method === "server/discover" && isModern) return { ...about, supportedVersions: ["2026-07-28"] };
    if (method === "initialize" && !isModern)
      return { ...about, protocolVersion: params.protocolVersion, serverInfo: { name: "bench", version: "1" } };
    if (method in LISTS)
      return { [LISTS[method]]: catalogAt(path)[LISTS[method]], ttlMs: 3_600_000, cacheScope: "public" };
    if (method === "tools/call") return call(message, request, isModern);
    if (method === "subscriptions/listen") return listen(message, request, path);
    if (method === "resources/read") return { contents: [skillFile(params.uri)] };
    if (method === "prompts/get")
      return { messages: [{ role: "user", content: said(params.arguments.text).content[0] }] };
    if (method === "completion/complete") return { completion: { values: [params.argument.value] } };
    if (method === "skills/get") return { skill: catalogAt(path).skills.find(({ uri }) => uri === params.uri) };
    if (method === "tasks/get") return tasks.get(params.taskId);
    if (method === "tasks/cancel") Object.assign(tasks.get(params.taskId), { status: "cancelled" });
    return method === "server/discover" || method === "initialize" ? undefined : {};
  }

  const origin = serve(async (request: Request) => {
    const { pathname: path, searchParams } = new URL(request.url);
    const kind = path.split("/")[1];
    if (request.method !== "POST") return new Response(null, { status: 405 });
    const body = await request.text();
    if (kind === "rest") return Response.json({ text: searchParams.get("text") });
    if (kind === "token")
      return Response.json({ access_token: crypto.randomUUID(), token_type: "Bearer", expires_in: 3600 });
    if (kind === "hook") return Response.json({ result: true });
    if (kind !== "modern" && kind !== "legacy") return new Response(null, { status: events.emit(kind) ? 200 : 202 });
    const message = JSON.parse(body);
    if (!message.method) events.emit(`answer ${message.id}`);
    if (!message.method || message.id === undefined) return new Response(null, { status: 202 });
    events.emit(`served ${path}`);
    const result = resultOf(message, request, path);
    if (result instanceof Response) return result;
    const reply = result
      ? { result: { ...(kind === "modern" && { resultType: "complete" }), ...result } }
      : { error: { code: -32601, message: "Method not found" } };
    const headers = message.method === "initialize" ? { "mcp-session-id": crypto.randomUUID() } : {};
    return Response.json({ jsonrpc: "2.0", id: message.id, ...reply }, { headers });
  });

  const listenersAt = (url: string) => [...listeners].filter(({ path }) => origin + path === url);
  return {
    origin,
    next,
    /** A server with this many tools, prompts, resources and templates, and a tenth as many skills. */
    url: (seed: number, count: number, era = "modern") => `${origin}/${era}/${seed}/${count}`,
    update(url: string, uri: string): void {
      for (const { uris, notify } of listenersAt(url))
        if (uris.has(uri)) notify("notifications/resources/updated", { uri });
    },
    /** Gives the first tool this title, and announces that. */
    changeTools(url: string, title: string): void {
      Object.assign(catalogAt(new URL(url).pathname).tools[0], { title });
      for (const { tools, notify } of listenersAt(url)) if (tools) notify("notifications/tools/list_changed");
    },
  };
}
