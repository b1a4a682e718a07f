import { afterEach, expect, test } from "bun:test";
import { join } from "node:path";
import { isListening, readiness, stdio } from "../../server/support.ts";
import { isRunning } from "../../support/child.ts";
import { CLIENT_KINDS, connect, refusalOf, textOf } from "../../support/clients.ts";
import { runCli, startProxy } from "../../support/proxy.ts";
import { startRedis } from "../../support/redis.ts";
import { callTool, modernRequest, open, post, rpc } from "../../support/rpc.ts";
import { cleanUp, scratchDir } from "../../support/scratch.ts";
import { askingTool, BLUE, echoArguments as echo, heldTool } from "../../support/tools.ts";
import { startUpstream, UPSTREAM_KINDS } from "../../support/upstream.ts";
import { until } from "../../support/wait.ts";

afterEach(cleanUp);

const PATIENT = { shutdownGrace: "50s" };
const CAN_ANSWER = { capabilities: { elicitation: { form: {} } } };

async function terminate(proxy) {
  proxy.signal("SIGTERM");
  await until(() => proxy.logs().some(({ msg }) => msg === "stopping"));
}

const everyKind = (toolsOf) =>
  Object.fromEntries(UPSTREAM_KINDS.map((kind) => [kind, { url: startUpstream(kind, { tools: toolsOf(kind) }).url }]));

/** Calls one tool of every kind of upstream from every kind of client. */
async function callAcross(proxy, tool, options = {}) {
  const clients = await Promise.all(CLIENT_KINDS.map((kind) => connect(kind, proxy.url, options)));
  return clients.flatMap((client) => UPSTREAM_KINDS.map((kind) => client.callTool({ name: `${kind}__${tool}` })));
}

async function initialize(url) {
  const params = { protocolVersion: "2025-11-25", ...CAN_ANSWER, clientInfo: { name: "raw", version: "1" } };
  const { headers } = await post(url, { jsonrpc: "2.0", id: 0, method: "initialize", params });
  return { "mcp-session-id": headers.get("mcp-session-id"), "mcp-protocol-version": "2025-11-25" };
}

test("readiness is off at once while requests are still served; only Ctrl-C cuts the delay short", async () => {
  const proxy = await startProxy({ upstreams: { a: stdio("pid") }, shutdownDelay: "5m" });
  await terminate(proxy);
  expect(await readiness(proxy)).toBe("503 not ready: stopping");
  expect((await fetch(`${proxy.admin}healthz`)).status).toBe(200);
  // A wrapper that passes signals on makes one SIGTERM to its process group arrive twice.
  proxy.signal("SIGTERM");
  for (let n = 0; n < 20; n++) {
    const { result, headers } = await rpc(proxy.url, "tools/call", { name: "a__pid" });
    expect([result.isError, headers.get("connection")]).toEqual([undefined, "close"]);
  }
  expect(await proxy.stop("SIGINT")).toBe(0);
});

test("calls in flight finish after the port has closed, and are in the audit file and the ledger", async () => {
  const slow = heldTool();
  const file = join(scratchDir(), "audit.jsonl");
  const redis = { url: (await startRedis()).url };
  const proxy = await startProxy({
    upstreams: everyKind(() => ({ slow: slow.run })),
    redis,
    audit: { file },
    ...PATIENT,
  });
  const calls = await callAcross(proxy, "slow");
  await until(() => slow.started === calls.length);
  await terminate(proxy);
  await until(async () => !(await isListening(proxy)));
  slow.release();
  expect((await Promise.all(calls)).map(textOf)).toEqual(calls.map(() => "released"));
  expect(await proxy.exited).toBe(0);
  expect(Bun.JSONL.parse(await Bun.file(file).text()).map(({ outcome }) => outcome)).toEqual(calls.map(() => "ok"));
  const usage = await runCli(["usage", "--config", proxy.file, "--json"]);
  expect(JSON.parse(usage.stdout).total.calls).toBe(calls.length);
  expect(proxy.logs().filter(({ level }) => level !== "info")).toEqual([]);
});

test("questions that are open at the signal can still be answered", async () => {
  const user = heldTool();
  const proxy = await startProxy({ upstreams: everyKind((kind) => ({ ask: askingTool(kind) })), ...PATIENT });
  const calls = await callAcross(proxy, "ask", { elicit: () => user.run().then(() => BLUE) });
  await until(() => user.started === calls.length);
  await terminate(proxy);
  user.release();
  expect((await Promise.all(calls)).map(textOf)).toEqual(calls.map(() => JSON.stringify(BLUE)));
  expect(await proxy.exited).toBe(0);
});

test("a lone replica takes the answer to a question that is first asked after the signal", async () => {
  const work = heldTool();
  const late = (args, call) => work.run().then(() => askingTool("legacy")(args, call));
  const proxy = await startProxy({
    upstreams: { a: { url: startUpstream("legacy", { tools: { late } }).url } },
    ...PATIENT,
  });
  const call = (await connect("modern", proxy.url, { elicit: () => BLUE })).callTool({ name: "a__late" });
  await until(() => work.started);
  await terminate(proxy);
  work.release();
  expect(textOf(await call)).toBe(JSON.stringify(BLUE));
  expect(await proxy.exited).toBe(0);
});

test("questions of a stopping replica can be answered through another", async () => {
  const redis = { url: (await startRedis()).url };
  const config = { upstreams: everyKind((kind) => ({ ask: askingTool(kind) })), redis, ...PATIENT };
  const [leaving, staying] = await Promise.all([startProxy(config), startProxy(config)]);
  const { requestState, inputRequests } = await callTool(leaving.url, "legacy__ask", {}, CAN_ANSWER);
  const headers = await initialize(leaving.url);
  const body = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "modern__ask" } };
  const old = await open(leaving.url, { body, headers });
  const question = await until(() => old.messages[0]);
  await terminate(leaving);

  await post(staying.url, { jsonrpc: "2.0", id: question.id, result: BLUE }, { headers });
  await old.done;
  expect(textOf(old.messages.at(-1).result)).toBe(JSON.stringify(BLUE));
  const inputResponses = { [Object.keys(inputRequests)[0]]: BLUE };
  const params = { name: "legacy__ask", arguments: {}, requestState, inputResponses };
  expect(textOf((await rpc(staying.url, "tools/call", params, CAN_ANSWER)).result)).toBe(JSON.stringify(BLUE));
  expect(await leaving.exited).toBe(0);
});

test("streams end cleanly, a listen with its result; children and upstream sessions are gone", async () => {
  const legacy = startUpstream("legacy", { tools: { echo } });
  const proxy = await startProxy({ upstreams: { child: stdio("pid"), legacy: { url: legacy.url } }, ...PATIENT });
  const pid = Number(textOf(await callTool(proxy.url, "child__pid")));
  await callTool(proxy.url, "legacy__echo");
  const request = modernRequest("subscriptions/listen", { notifications: { toolsListChanged: true } });
  const listen = await open(proxy.url, request);
  const others = [await open(proxy.url, { headers: await initialize(proxy.url) }), await open(`${proxy.origin}/sse`)];
  expect([isRunning(pid), legacy.sessions.size, ...others.map(({ status }) => status)]).toEqual([true, 2, 200, 200]);
  expect([listen, ...others].map(({ headers }) => headers.get("connection"))).toEqual(["close", "close", "close"]);

  expect(await proxy.stop()).toBe(0);
  await Promise.all([listen, ...others].map(({ done }) => done));
  expect(listen.messages.at(-1)).toMatchObject({ id: request.body.id, result: { resultType: "complete" } });
  expect([isRunning(pid), legacy.sessions.size]).toEqual([false, 0]);
});

test.each([
  ["outlasts the grace", "300ms", []],
  ["is cut short by Ctrl-C", "5m", ["SIGINT"]],
])("a call that %s is told that its outcome is unknown", async (_, shutdownGrace, signals) => {
  const stuck = heldTool();
  const proxy = await startProxy({ upstreams: everyKind(() => ({ stuck: stuck.run })), shutdownGrace });
  const calls = await callAcross(proxy, "stuck");
  await until(() => stuck.started === calls.length);
  await terminate(proxy);
  for (const signal of signals) proxy.signal(signal);
  for (const result of await Promise.all(calls)) {
    expect(refusalOf(result).reason).toBe("outcome_unknown");
    expect(textOf(result)).toContain("Switchyard had to stop");
  }
  expect(await proxy.exited).toBe(0);
  expect(proxy.audit().map(({ outcome }) => outcome)).toEqual(calls.map(() => "outcome_unknown"));
});

test("a 2025 client whose question outlasts the grace gets a readable answer", async () => {
  const upstreams = everyKind((kind) => ({ ask: askingTool(kind) }));
  const proxy = await startProxy({ upstreams, shutdownGrace: "300ms" });
  const body = { jsonrpc: "2.0", id: 1, method: "tools/call", params: { name: "modern__ask" } };
  const call = await open(proxy.url, { body, headers: await initialize(proxy.url) });
  await until(() => call.messages[0]);
  expect(await proxy.stop()).toBe(0);
  await call.done;
  expect(call.messages.at(-1)).toMatchObject({ id: 1, result: { isError: true } });
  expect(textOf(call.messages.at(-1).result)).toContain("may have run");
});

test("a frozen Redis does not hold up the exit", async () => {
  const redis = await startRedis();
  const proxy = await startProxy({ upstreams: { a: stdio("pid") }, redis: { url: redis.url } });
  redis.freeze();
  await callTool(proxy.url, "a__pid");
  expect(await proxy.stop()).toBe(0);
});
