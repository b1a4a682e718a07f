// One client for each interface, all with the same methods. They answer every question with yes.
import { createParser } from "eventsource-parser";
import { HttpClient } from "../../src/http/client.ts";
import type { JsonObject } from "../../src/protocol/json.ts";
import { Meta } from "../../src/protocol/messages.ts";
import { modernHeaders, modernMessage } from "../callers.ts";

const CAPABILITIES = { elicitation: {}, sampling: {}, roots: {} };
const HELLO = {
  protocolVersion: "2025-11-25",
  capabilities: CAPABILITIES,
  clientInfo: { name: "bench", version: "1" },
};
const ANSWERS = {
  "elicitation/create": { action: "accept", content: { approve: true } },
  "sampling/createMessage": { role: "assistant", model: "bench", content: { type: "text", text: "Yes." } },
  "roots/list": { roots: [{ uri: "file:///srv" }] },
};

let lastId = 0;

export abstract class Client {
  onNotification: (message) => void = () => {};
  readonly #waiting = new Map<unknown, (reply) => void>();

  protected abstract send(message): void;
  /** Makes the handshake, and returns its result. */
  abstract open(): Promise<JsonObject>;
  /** Resolves once changes of the tools and of these resources are being sent. */
  abstract listen(uris: string[]): Promise<void>;
  abstract close(): Promise<void>;

  /** A result, or `{error}`. */
  request(method: string, params: object = {}, id = ++lastId): Promise<JsonObject> {
    return new Promise((resolve) => {
      this.#waiting.set(id, resolve);
      this.send({ jsonrpc: "2.0", id, method, params });
    });
  }

  /** Starts a call, and returns the function that cancels it. */
  start(params: object): () => void {
    const id = ++lastId;
    void this.request("tools/call", params, id);
    return () => this.#waiting.delete(id) && this.cancel(id);
  }

  startTask(params: object): Promise<string> {
    return this.request("tools/call", { ...params, task: {} }).then((result) => result.task?.taskId);
  }

  protected cancel(requestId: number): void {
    this.send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId } });
  }

  receive(message): void {
    const { id, method, result, error } = message;
    if (method && id !== undefined) this.send({ jsonrpc: "2.0", id, result: ANSWERS[method] });
    else if (method) this.onNotification(message);
    else {
      this.#waiting.get(id)?.(result ?? { error });
      this.#waiting.delete(id);
    }
  }
}

abstract class LegacyClient extends Client {
  protected uris: string[] = [];

  async open() {
    const result = await this.request("initialize", HELLO);
    this.send({ jsonrpc: "2.0", method: "notifications/initialized" });
    return result;
  }

  async listen(uris: string[]): Promise<void> {
    this.uris.push(...uris);
    for (const { error } of await Promise.all(uris.map((uri) => this.request("resources/subscribe", { uri }))))
      if (error) throw new Error(error.message);
  }
}

const pools = new Map<string, HttpClient>();

/** The HTTP requests of one client, on connections that all clients share. */
class Line {
  readonly headers: Record<string, string>;
  readonly #open = new Map<unknown, { abort(): void }>();
  readonly #url: URL;

  constructor(
    url: string,
    key: string,
    private readonly client: Client,
  ) {
    this.#url = new URL(url);
    const accept = "application/json, text/event-stream";
    this.headers = { "content-type": "application/json", accept, authorization: `Bearer ${key}` };
  }

  /** Resolves with the reply's head. */
  send(method: string, message?, { headers = {}, target = this.#url.pathname, onEndpoint = (_path) => {} } = {}) {
    const { client } = this;
    const key = message?.method && message.id !== undefined ? message.id : Symbol();
    const pool = pools.getOrInsertComputed(
      this.#url.origin,
      () => new HttpClient(this.#url, { connectTimeoutMs: 30_000 }),
    );
    const [chunks, decoder] = [[], new TextDecoder()];
    let events: ReturnType<typeof createParser> | undefined;
    let status = 0;
    const end = (error?: Error) => {
      this.#open.delete(key);
      if (error || status >= 400)
        client.receive({ id: key, error: { status, message: `${error ?? Buffer.concat(chunks)}` } });
      else if (chunks.length > 0 && status === 200) client.receive(JSON.parse(Buffer.concat(chunks).toString()));
    };
    const onEvent = ({ event = "", data }) =>
      event === "endpoint" ? onEndpoint(data) : data && client.receive(JSON.parse(data));
    return new Promise<void>((resolve) => {
      const request = { method, target, headers: { ...this.headers, ...headers }, body: JSON.stringify(message) };
      const handle = pool.send(request, {
        head: (code, { "content-type": type, "mcp-session-id": session }) => {
          status = code;
          if (session)
            Object.assign(this.headers, { "mcp-session-id": session, "mcp-protocol-version": HELLO.protocolVersion });
          if (type?.startsWith("text/event-stream")) events = createParser({ onEvent });
          resolve();
        },
        data: (chunk) => (events ? events.feed(decoder.decode(chunk, { stream: true })) : chunks.push(chunk)),
        end,
        fail: end,
      });
      this.#open.set(key, handle);
    });
  }

  abort(...keys: unknown[]): void {
    for (const key of keys.length > 0 ? keys : [...this.#open.keys()]) {
      this.#open.get(key)?.abort();
      this.#open.delete(key);
    }
  }
}

export class ModernClient extends Client {
  readonly #line: Line;

  constructor(origin: string, route: string, key: string) {
    super();
    this.#line = new Line(`${origin}/mcp${route}`, key, this);
  }

  protected send({ id, method, params: { task, ...params } }): void {
    const extensions = task || method.startsWith("tasks/") ? { "io.modelcontextprotocol/tasks": {} } : undefined;
    const message = { jsonrpc: "2.0", ...modernMessage(method, params), id };
    message.params._meta = {
      ...message.params._meta,
      ...params._meta,
      [Meta.capabilities]: { ...CAPABILITIES, extensions },
    };
    const name = params.name ?? params.uri ?? params.taskId;
    void this.#line.send("POST", message, { headers: { ...modernHeaders(method), ...(name && { "mcp-name": name }) } });
  }

  override async request(method: string, params = {}, id = undefined) {
    const result = await super.request(method, params, id);
    if (result.resultType !== "input_required") return result;
    const answers = Object.entries(result.inputRequests).map(([key, { method }]) => [key, ANSWERS[method]]);
    return this.request(method, {
      ...params,
      requestState: result.requestState,
      inputResponses: Object.fromEntries(answers),
    });
  }

  override startTask(params: object): Promise<string> {
    return this.request("tools/call", { ...params, task: {} }).then((result) => result.taskId);
  }

  protected override cancel(id: number): void {
    this.#line.abort(id);
  }

  open() {
    return this.request("server/discover");
  }

  listen(uris: string[]): Promise<void> {
    return new Promise((resolve, reject) => {
      this.onNotification = ({ params }) =>
        (params.notifications?.resourceSubscriptions ?? []).length === uris.length ? resolve() : reject(params);
      this.request("subscriptions/listen", {
        notifications: { toolsListChanged: true, resourceSubscriptions: uris },
      }).then(reject);
    });
  }

  async close(): Promise<void> {
    this.#line.abort();
  }
}

export class StreamableClient extends LegacyClient {
  readonly #line: Line;

  constructor(origin: string, route: string, key: string) {
    super();
    this.#line = new Line(`${origin}/mcp${route}`, key, this);
  }

  protected send(message): void {
    void this.#line.send("POST", message);
  }

  override async listen(uris: string[]): Promise<void> {
    await this.#line.send("GET");
    await super.listen(uris);
  }

  async close(): Promise<void> {
    if (this.#line.headers["mcp-session-id"]) await this.#line.send("DELETE");
  }
}

export class SseClient extends LegacyClient {
  readonly #line: Line;
  #target: string;

  constructor(origin: string, route: string, key: string) {
    super();
    this.#line = new Line(`${origin}/sse${route}`, key, this);
  }

  protected send(message): void {
    void this.#line.send("POST", message, { target: this.#target });
  }

  override async open() {
    this.#target = await new Promise((onEndpoint) => this.#line.send("GET", undefined, { onEndpoint }));
    return super.open();
  }

  async close(): Promise<void> {
    await this.request("ping");
    this.#line.abort();
  }
}

/** A client of 2025. It outlives the rows, so `close` only ends its subscriptions. */
export class StdioClient extends LegacyClient {
  constructor(private readonly child: Bun.Subprocess<"pipe", "pipe">) {
    super();
    void this.#read();
  }

  async #read(): Promise<void> {
    let start = "";
    for await (const text of this.child.stdout.pipeThrough(new TextDecoderStream())) {
      const lines = text.split("\n");
      lines[0] = start + lines[0];
      start = lines.pop();
      for (const line of lines) this.receive(JSON.parse(line));
    }
  }

  protected send(message): void {
    this.child.stdin.write(`${JSON.stringify(message)}\n`);
    this.child.stdin.flush();
  }

  async close(): Promise<void> {
    await Promise.all(this.uris.splice(0).map((uri) => this.request("resources/unsubscribe", { uri })));
  }
}
