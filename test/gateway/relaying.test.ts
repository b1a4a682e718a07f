import { afterAll, beforeAll, describe, expect, test } from "bun:test";
import { CLIENT_KINDS, connect, textOf } from "../support/clients.ts";
import { runProxy } from "../support/proxy.ts";
import { callTool, modernRequest, open, post, rpc } from "../support/rpc.ts";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text, UPSTREAM_KINDS } from "../support/upstream.ts";
import { until } from "../support/wait.ts";

const EXACT = '{"big":9007199254740993,"fine":0.12345678901234567890,"float":1.0}';
const exact = () => JSON.parse(EXACT, (_key, value, { source }) => (source ? JSON.rawJSON(source) : value));
const RICH = {
  content: [
    { type: "text", text: "line\none 世界", annotations: { audience: ["user"], priority: 0.5 } },
    { type: "image", data: "aW1n", mimeType: "image/png" },
    { type: "audio", data: "d2F2", mimeType: "audio/wav" },
    { type: "resource_link", uri: "https://example.com/a", name: "a" },
  ],
  structuredContent: { rows: [1, null] },
  _meta: { "example.com/cost": 3 },
  futureField: { kept: true },
};

const gates = new Map();
const gate = (name) => gates.getOrInsertComputed(name, () => Promise.withResolvers());
const tools = {
  echo: (args) => text(args),
  exact: {
    inputSchema: { type: "object", properties: { n: { const: exact() } } },
    run: () => ({ content: [], structuredContent: exact() }),
  },
  rich: () => RICH,
  async wait({ name }, call) {
    const progressToken = call.message.params._meta?.progressToken;
    if (progressToken !== undefined)
      call.notify("notifications/progress", { progressToken, progress: 1, message: name });
    await gate(name).promise;
    return text(name);
  },
  fail() {
    throw { code: 4711, message: "Out of stock", data: exact() };
  },
};
const arrayTool = {
  outputSchema: { type: "array", items: { $ref: "#/$defs/row" }, $defs: { row: { type: "number" } } },
  run: () => ({ content: [], structuredContent: [1, 2] }),
};
const methods = {
  "resources/read": ({ uri }) => {
    if (uri !== "memo:there") throw { code: -32002, message: "Resource not found", data: { uri } };
    return { contents: [{ uri, text: "here" }] };
  },
};

const upstreams = {};
let url: string;
let proxy: Awaited<ReturnType<typeof runProxy>>;

beforeAll(async () => {
  for (const kind of UPSTREAM_KINDS) {
    const own = kind === "modern" ? { ...tools, array: arrayTool } : tools;
    upstreams[kind] = startUpstream(kind, { tools: own, methods, capabilities: { tools: {}, resources: {} } });
  }
  proxy = await runProxy({
    upstreams: Object.fromEntries(UPSTREAM_KINDS.map((kind) => [kind, { url: upstreams[kind].url }])),
  });
  url = proxy.url;
});
afterAll(cleanUp);

const legacyCall = (id, name, args, _meta = undefined) => ({
  jsonrpc: "2.0",
  id,
  method: "tools/call",
  params: { name, arguments: args, _meta },
});
const callNamed = (kind, name) =>
  until(() => upstreams[kind].calls().find(({ message }) => message.params.arguments?.name === name));

async function session(version = "2025-11-25") {
  const params = { protocolVersion: version, capabilities: {}, clientInfo: { name: "raw", version: "1" } };
  const { headers } = await post(url, { jsonrpc: "2.0", id: 0, method: "initialize", params });
  return { headers: { "mcp-session-id": headers.get("mcp-session-id") } };
}

describe.each(UPSTREAM_KINDS)("before a %s upstream", (kind) => {
  test("numbers pass as written, in arguments, results, errors, schemas and ids", async () => {
    const id = JSON.rawJSON("9007199254740995");
    const replies = [
      await post(url, legacyCall(id, `${kind}__exact`, exact())),
      await rpc(url, "tools/call", { name: `${kind}__exact`, arguments: exact() }, { id }),
      await rpc(url, "tools/call", { name: `${kind}__fail`, arguments: exact() }, { id }),
      await rpc(`${url}/${kind}`, "tools/list", {}, { id }),
      await post(`${url}/${kind}`, { jsonrpc: "2.0", id, method: "tools/list" }),
    ];
    for (const { texts } of replies) {
      expect(texts[0]).toContain(EXACT);
      expect(texts[0]).toContain('"id":9007199254740995');
    }
    for (const { raw } of upstreams[kind].calls().slice(-3)) expect(raw).toContain(EXACT);
  });

  test("every content type, _meta and unknown fields pass both ways", async () => {
    const params = { name: `${kind}__rich`, arguments: {}, futureParam: 1, _meta: { "example.com/tag": "x" } };
    expect((await rpc(url, "tools/call", params)).result).toEqual({ ...RICH, resultType: "complete" });
    expect(upstreams[kind].calls().at(-1).message.params).toMatchObject({ ...params, name: "rich" });
    const headers = { "mcp-protocol-version": "2025-11-25" };
    expect((await post(url, legacyCall(1, `${kind}__rich`, {}), { headers })).result).toEqual(RICH);
  });

  test("its own errors pass as errors", async () => {
    const { status, error } = await rpc(url, "tools/call", { name: `${kind}__fail` });
    expect({ status, error }).toMatchObject({ status: 200, error: { code: 4711, message: "Out of stock" } });
  });

  test("overlapping calls with one id and one progress token each get their own, under the type they used", async () => {
    const within = await session();
    const names = [1, 2, 3, 4].map((n) => `overlap-${kind}-${n}`);
    const ids = [1, "1", 1, "1"];
    const streams = await Promise.all(
      names.map((name, n) => {
        const _meta = { progressToken: ids[n] };
        if (n < 2) return open(url, { ...within, body: legacyCall(ids[n], `${kind}__wait`, { name }, _meta) });
        return open(
          url,
          modernRequest("tools/call", { name: `${kind}__wait`, arguments: { name }, _meta }, { id: ids[n] }),
        );
      }),
    );
    for (const name of names.toReversed()) gate(name).resolve();
    for (const [n, { done, messages }] of streams.entries()) {
      await done;
      expect(messages).toMatchObject([
        { params: { progressToken: ids[n], message: names[n] } },
        { id: ids[n], result: text(names[n]) },
      ]);
    }
  });

  test("a 2026 client cancels by disconnecting, also before any byte of the reply", async () => {
    const name = `disconnect-${kind}`;
    const controller = new AbortController();
    const pending = rpc(
      url,
      "tools/call",
      { name: `${kind}__wait`, arguments: { name } },
      { signal: controller.signal },
    ).catch((error) => error);
    const call = await callNamed(kind, name);
    expect(call.cancelled).toBe(false);
    controller.abort();
    await pending;
    await until(() => call.cancelled, "the upstream to be told");
  });

  test("a 2025 client cancels by notification, and the late reply is dropped", async () => {
    const name = `notify-${kind}`;
    const within = await session();
    const pending = post(url, legacyCall("slow", `${kind}__wait`, { name }), within);
    const call = await callNamed(kind, name);
    const cancel = { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: "slow" } };
    await post(url, cancel, await session());
    await callTool(url, `${kind}__echo`);
    expect(call.cancelled).toBe(false);
    expect((await post(url, cancel, within)).status).toBe(202);
    await until(() => call.cancelled, "the upstream to be told");
    gate(name).resolve();
    expect((await pending).messages).toEqual([]);
  });

  test.each(CLIENT_KINDS)("the official %s client gets progress", async (clientKind) => {
    const name = `progress-${kind}-${clientKind}`;
    const client = await connect(clientKind, url);
    const options = { onprogress: ({ message }) => gate(message).resolve() };
    const params = { name: `${kind}__wait`, arguments: { name } };
    expect(
      textOf(
        await (clientKind === "modern"
          ? client.callTool(params, options)
          : client.callTool(params, undefined, options)),
      ),
    ).toBe(name);
  });
});

test("a legacy read gets cache hints, and its not-found code is that of the client's era", async () => {
  const read = (uri) => rpc(`${url}/sse`, "resources/read", { uri });
  expect((await read("memo:there")).result).toMatchObject({ resultType: "complete", ttlMs: 0, cacheScope: "private" });
  expect((await read("memo:gone")).error).toMatchObject({ code: -32602, data: { uri: "memo:gone" } });
  expect(
    (await post(`${url}/sse`, { jsonrpc: "2.0", id: 1, method: "resources/read", params: { uri: "memo:gone" } })).error
      .code,
  ).toBe(-32002);
});

test("an output that is no object is wrapped for a legacy client, and only for that", async () => {
  const legacy = await connect("legacy", url);
  const { outputSchema } = (await legacy.listTools()).tools.find(({ name }) => name === "modern__array");
  expect(outputSchema).toMatchObject({
    type: "object",
    properties: { result: { items: { $ref: "#/properties/result/$defs/row" } } },
  });
  expect(await legacy.callTool({ name: "modern__array" })).toEqual({
    content: [{ type: "text", text: "[1,2]" }],
    structuredContent: { result: [1, 2] },
  });
  expect((await callTool(url, "modern__array")).structuredContent).toEqual([1, 2]);
});

test("ping and logging/setLevel answer exactly {}", async () => {
  const within = await session();
  for (const [method, params] of [["ping"], ["logging/setLevel", { level: "debug" }]]) {
    expect((await post(url, { jsonrpc: "2.0", id: 7, method, params }, within)).texts).toEqual([
      '{"jsonrpc":"2.0","id":7,"result":{}}',
    ]);
  }
});

test("a batch is served, and charged by element", async () => {
  const budgeted = await runProxy({
    upstreams: { up: { url: upstreams.sse.url } },
    budgets: [{ name: "two", calls: 2, per: "1h" }],
  });
  const batch = [
    ...[1, 2, 3].map((n) => legacyCall(n, "up__echo", { n })),
    { jsonrpc: "2.0", method: "notifications/initialized" },
  ];
  const { messages } = await post(budgeted.url, batch);
  expect(messages.map(({ id, result }) => [id, result.isError ?? textOf(result)])).toEqual([
    [1, '{"n":1}'],
    [2, '{"n":2}'],
    [3, true],
  ]);
});
