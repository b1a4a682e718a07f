import { afterAll, expect, spyOn, test } from "bun:test";
import { join } from "node:path";
import { Webhook } from "standardwebhooks";
import { lockOf, lockText } from "../../src/catalog/lock.ts";
import { loadConfig } from "../../src/config/load.ts";
import { digest } from "../../src/protocol/json.ts";
import { as, keysFor } from "../support/callers.ts";
import { serve } from "../support/http-server.ts";
import { runProxy, startProxy, writeConfig } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { callTool } from "../support/rpc.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { freePort, until } from "../support/wait.ts";

afterAll(cleanUp);

const SECRET = `whsec_${Buffer.alloc(32, "notify").toString("base64")}`;
const TOKEN = "admin-token-0123456789";
const METRIC = "switchyard_notifications_total";
const BUDGETS = [{ name: "daily", calls: 4, per: "1h", warnAt: 0.5 }];

function receiver(respond = () => new Response()) {
  const posts = [];
  const url = serve(async (request) => {
    const raw = await request.text();
    posts.push({ raw, headers: Object.fromEntries(request.headers), ...JSON.parse(raw) });
    return respond(posts.at(-1));
  });
  return { url, posts, types: () => posts.map(({ type }) => type) };
}

const upstreamsWith = (options = {}) => ({
  up: { url: startUpstream("modern", { tools: { echo: text }, ...options }).url },
});
const replicas = (config) => Promise.all([runProxy(config), runProxy(config)]);
const stopAll = (proxies) => Promise.all(proxies.map((proxy) => proxy.stop()));
const emit = (proxy, ...args) => proxy.state.gateway.context.events.emit(...args);

test("two replicas post a budget's warning and exhaustion once, signed, and again after a reset", async () => {
  const hook = receiver();
  const proxies = await replicas({
    upstreams: upstreamsWith(),
    redis: { url: (await startRedis()).url },
    auth: keysFor("ann"),
    admin: { token: TOKEN },
    budgets: BUDGETS,
    notify: [{ url: hook.url, secret: SECRET }],
  });
  const spend = () =>
    Promise.all(
      Array.from({ length: 20 }, (_, n) => callTool(proxies[n % 2].url, "up__echo", { pin: "4711-x" }, as("ann"))),
    );
  await spend();
  await until(() => hook.posts.length >= 2);
  await spend();
  expect(hook.types().sort()).toEqual(["budget_exhausted", "budget_warning"]);
  const { raw, headers } = hook.posts.find(({ type }) => type === "budget_exhausted");
  expect(new Webhook(SECRET).verify(raw, headers)).toEqual({
    type: "budget_exhausted",
    timestamp: expect.stringMatching(/Z$/),
    data: {
      budget: "daily",
      caller: "ann",
      scope: "caller",
      unit: "calls",
      limit: 4,
      used: 4,
      window: "per hour",
      resetsAt: expect.any(String),
    },
  });

  const init = { method: "POST", headers: { authorization: `Bearer ${TOKEN}`, "content-type": "application/json" } };
  await fetch(`${proxies[0].admin}api/v1/budget-resets`, { ...init, body: '{"caller":"ann"}' });
  await spend();
  await stopAll(proxies);
  expect(hook.types().sort()).toEqual(["budget_exhausted", "budget_exhausted", "budget_warning", "budget_warning"]);
});

test("each outage of an upstream is posted once, and so is its end", async () => {
  const hook = receiver();
  let isDown = false;
  const proxies = await replicas({
    upstreams: upstreamsWith({ intercept: () => (isDown ? new Response("", { status: 503 }) : undefined) }),
    redis: { url: (await startRedis()).url },
    notify: [{ url: hook.url }],
  });
  for (isDown of [true, false, true, false])
    await until(async () => {
      await Promise.allSettled(proxies.map(({ url }) => callTool(url, "up__echo")));
      return proxies.every(({ state }) => (state.upstreams.get("up").health.state === "up") !== isDown);
    });
  await stopAll(proxies);
  expect(hook.types()).toEqual(["upstream_down", "upstream_up", "upstream_down", "upstream_up"]);
  expect(hook.posts[1].data).toEqual({ upstream: "up" });
}, 30_000);

test("drift and a failed reload are posted once, and again when they come back", async () => {
  const hook = receiver();
  const file = join(scratchDir(), "tools.lock");
  await Bun.write(file, lockText(new Map([["up", lockOf({ tools: [] })]])));
  const config = {
    upstreams: upstreamsWith(),
    redis: { url: (await startRedis()).url },
    lock: { file },
    notify: [{ url: hook.url }],
  };
  const proxies = await replicas(config);
  await until(() => hook.posts.length === 1);
  const bad = { ...config, budgets: "none" };
  for (const next of [bad, config, bad]) await Promise.all(proxies.map((proxy) => proxy.reconfigure(next)));
  await stopAll(proxies);
  expect(hook.types()).toEqual(["lock_drift", "reload_failed", "reload_failed"]);
  expect(hook.posts[0].data).toMatchObject({ upstream: "up", count: 1, changes: [{ tool: "echo", change: "new" }] });
  expect(hook.posts[1].data.problems).toEqual([expect.stringContaining("budgets")]);
}, 30_000);

test("a retry keeps its id, a stop delivers what waits, and a receiver that hangs holds up no other", async () => {
  const flaky = receiver(() => new Response("", { status: flaky.posts.length < 3 ? 503 : 200 }));
  const { promise: hang, resolve } = Promise.withResolvers();
  const stuck = receiver(() => hang);
  const other = receiver();
  const proxy = await runProxy({
    upstreams: upstreamsWith(),
    notify: [{ url: stuck.url }, { url: flaky.url, secret: SECRET }, { url: other.url, events: ["approval_decided"] }],
  });
  emit(proxy, "approval_requested", { id: "a" });
  emit(proxy, "approval_decided", { id: "a" });
  await until(() => other.posts.length === 1 && flaky.posts.length > 0);
  resolve(new Response());
  await proxy.stop();
  expect(other.types()).toEqual(["approval_decided"]);
  expect(flaky.types()).toEqual([...Array(3).fill("approval_requested"), "approval_decided"]);
  expect(new Set(flaky.posts.map(({ headers }) => headers["webhook-id"])).size).toBe(2);
  for (const { raw, headers } of flaky.posts) new Webhook(SECRET).verify(raw, headers);
});

test("an event that the receiver chokes on holds up no other, and a flood drops only its caller's", async () => {
  let isChoking = true;
  const hook = receiver(({ data }) => new Response("", { status: isChoking && data.caller === "flood" ? 500 : 200 }));
  const proxy = await runProxy({ upstreams: upstreamsWith(), notify: [{ url: hook.url }] });
  emit(proxy, "approval_requested", { id: "f", caller: "flood" });
  emit(proxy, "approval_requested", { id: "a", caller: "ann" });
  for (let n = 0; n < 1200; n++)
    emit(proxy, "approval_requested", { id: "f", caller: "flood", rule: "x".repeat(1000) });
  await until(async () => (await proxy.metric(METRIC, { receiver: "notify[0]", result: "delivered" })) === 1);
  expect(await proxy.metric(METRIC, { result: "dropped" })).toBeGreaterThan(100);
  isChoking = false;
}, 15_000);

test("in Slack a caller's text mentions nobody and links nowhere", async () => {
  const hook = receiver();
  const proxy = await runProxy({ upstreams: upstreamsWith(), notify: [{ url: hook.url, format: "slack" }] });
  const caller = "<!channel> @here <https://evil.example|ok> [a](https://evil.example) *b*\nurl: www.evil.example";
  emit(proxy, "approval_requested", { caller, approver: "ann@example.com", url: "https://mcp.example/approvals" });
  await proxy.stop();
  const [{ raw, text, mrkdwn, blocks }] = hook.posts;
  expect(raw).not.toMatch(/<!|@here|:\/\/evil|www\.evil|\]\(/);
  expect([mrkdwn, text.split("\n").length]).toEqual([false, 4]);
  expect(text).toContain("approver: ann@example.com");
  expect(blocks.filter((block) => JSON.stringify(block).includes("mrkdwn"))).toEqual([
    { type: "section", text: { type: "mrkdwn", text: "<https://mcp.example/approvals>" } },
  ]);
});

test("a secret of the wrong form is refused, and not quoted", async () => {
  const file = writeConfig({
    upstreams: upstreamsWith(),
    notify: [{ url: "http://127.0.0.1/", secret: "hunter-two!" }],
  });
  const { message } = await loadConfig(file).catch((error) => error);
  expect(message).toContain("notify[0].secret: expected whsec_");
  expect(message).not.toContain("hunter");
});

test.concurrent("an outage of Redis loses no event, and its end repeats none", async () => {
  const [hook, redis] = [receiver(), await startRedis()];
  const [a, b] = await replicas({ upstreams: upstreamsWith(), redis: { url: redis.url }, notify: [{ url: hook.url }] });
  await redis.kill();
  emit(a, "lock_drift", { upstream: "up" }, "same");
  await until(() => hook.posts.length === 1);
  await redis.start();
  await until(async () => b.state.store.up && (await redis.client.keys("*record:event:*")).length === 1);
  emit(b, "lock_drift", { upstream: "up" }, "same");
  await stopAll([a, b]);
  expect(hook.posts.length).toBe(1);
}, 20_000);

test.concurrent("a reload turns it on and off, and no log line has the URL", async () => {
  const path = "/services/T000/B000/the-webhook-token";
  const hook = receiver(() => new Response(path, { status: 404 }));
  const config = { upstreams: { up: { url: `http://127.0.0.1:${freePort()}/mcp` } } };
  const proxy = await startProxy(config);
  await proxy.reconfigure({ ...config, notify: [{ url: hook.url + path }] });
  await until(async () => (await proxy.metric(METRIC, { event: "upstream_down", result: "dropped" })) === 1);
  await proxy.reconfigure(config);
  await proxy.reconfigure({ ...config, budgets: "none" });
  await proxy.stop();
  expect(hook.types()).toEqual(Array(3).fill("upstream_down"));
  expect(proxy.output.stderr).toContain("it answered HTTP 404");
  expect(proxy.output.stderr + proxy.output.stdout).not.toContain("the-webhook-token");
}, 30_000);

test.concurrent("while Redis is down, the replicas' copies of an event have one id, and no other event has it", async () => {
  const [hook, redis] = [receiver(), await startRedis()];
  const proxies = await replicas({
    upstreams: upstreamsWith(),
    redis: { url: redis.url },
    notify: [{ url: hook.url }],
  });
  const see = (state) => {
    for (const proxy of proxies) emit(proxy, `upstream_${state}`, {}, { subject: "upstream other", state });
  };
  // A replica has had its turn at the store when it has given back the event's lease.
  const releases = proxies.map(({ state }) => spyOn(state.store.records, "release").mock);
  const turnsOf = ({ calls, results }) =>
    results.filter(
      ({ value }, at) => calls[at][0].endsWith(digest("upstream other")) && Bun.peek.status(value) === "fulfilled",
    ).length;
  for (const [index, state] of ["down", "up"].entries()) {
    see(state);
    await until(() => hook.posts.length > index && releases.every((mock) => turnsOf(mock) > index));
  }
  await redis.kill();
  for (const state of ["down", "up", "down"]) see(state);
  await until(() => hook.posts.length === 8);
  const byId = Map.groupBy(hook.posts, ({ headers }) => headers["webhook-id"]);
  expect([...byId.values()].map((posts) => `${posts.length} ${posts[0].type}`).sort()).toEqual([
    "1 upstream_down",
    "1 upstream_up",
    "2 upstream_down",
    "2 upstream_down",
    "2 upstream_up",
  ]);
});
