import { afterAll, afterEach, expect, setSystemTime, test } from "bun:test";
import { Metrics } from "../../src/telemetry/metrics.ts";
import { Traffic } from "../../src/telemetry/traffic.ts";
import { deadUrl } from "../cli/support.ts";
import { ADMIN_TOKEN, api, consolePage } from "../support/admin.ts";
import { as, keysFor } from "../support/callers.ts";
import { runCli, runProxy } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { callTool } from "../support/rpc.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";
import { echoArguments as echo } from "../support/tools.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";

afterAll(cleanUp);
afterEach(() => setSystemTime());

const PAGES = [
  "",
  "traffic",
  "calls",
  "replicas",
  "callers",
  "caller?id=a",
  "keys",
  "spending",
  "changes",
  "explain",
  "run",
];
const admin = { token: ADMIN_TOKEN };
const tools = {
  echo,
  slow: () => Bun.sleep(300).then(() => text("late")),
  broken: () => ({ ...text("no"), isError: true }),
};
const upstream = () => ({ url: startUpstream("modern", { tools }).url });

test("traffic is of all replicas, by upstream, and outlasts them", async () => {
  const config = { redis: { url: (await startRedis()).url }, upstreams: { a: upstream(), b: upstream() }, admin };
  const replicas = await Promise.all([runProxy(config), runProxy({ ...config, access: [{ allow: ["a/*"] }] })]);
  for (const { url } of replicas) {
    for (const tool of ["a__echo", "a__echo", "a__echo", "a__broken", "a__slow", "b__echo"])
      await callTool(url, tool).catch(() => {});
  }
  await Promise.all(replicas.map((replica) => replica.stop()));
  const next = await runProxy(config);
  for (const range of ["1h", "24h", "7d"]) {
    const { total, steps } = await api(next, "GET", `traffic?range=${range}`);
    expect(total).toMatchObject({ calls: 12, toolErrors: 2, refused: 1, failed: 0 });
    expect(steps.reduce((sum, { calls }) => sum + calls, 0)).toBe(12);
  }
  const { total } = await api(next, "GET", "traffic?upstream=a");
  expect([total.calls, total.p50Ms < 250, total.p95Ms > 250]).toEqual([10, true, true]);
  expect((await consolePage(next, "traffic")).rows[0]).toStartWith("a 10 20% 0 ");
});

test("without Redis, traffic outlasts a restart in the data folder", async () => {
  const config = { dataDir: scratchDir(), upstreams: { a: upstream() }, admin };
  const first = await runProxy(config);
  await callTool(first.url, "a__echo");
  await first.stop();
  expect((await api(await runProxy(config), "GET", "traffic")).total.calls).toBe(1);
});

test("a write whose reply is lost counts once, and three weeks of traffic take a fixed number of records", async () => {
  const { store } = (await runProxy({ dataDir: false, upstreams: { a: upstream() }, admin })).state;
  const [keys, metrics] = [new Set(), new Metrics()];
  let writes = 0;
  const records = {
    read: (key) => store.records.read(key),
    lease: async (_, holder) => holder,
    release: async () => {},
    async write(key, ...rest) {
      keys.add(key);
      await store.records.write(key, ...rest);
      if (++writes % 7 === 0) throw new Error("the reply was lost");
    },
  };
  const traffic = new Traffic({ records, status: store.status, bus: store.bus }, metrics);
  for (let hour = 0; hour < 21 * 24; hour++) {
    setSystemTime(Date.UTC(2027, 5, 1, hour, (hour * 12) % 60));
    metrics.toolCall("a/b", "a", "b", "ok", 0.02);
    await traffic.save();
    await traffic.save();
  }
  const calls = (await Array.fromAsync(traffic.read("7d"))).map(({ counts }) =>
    counts
      .get("a")
      .slice(4)
      .reduce((a, b) => a + b),
  );
  expect(calls).toEqual(Array(84).fill(2));
  expect(keys.size).toBe(6 + 9 + 8);
  await traffic.close();
});

test("every replica is listed, with a config that differs, until it stops or falls silent", async () => {
  const config = { redis: { url: (await startRedis()).url }, upstreams: { a: upstream() }, admin };
  const one = await runProxy(config);
  const [, other] = await Promise.all([runProxy(config), runProxy({ ...config, access: [{ allow: ["a/echo"] }] })]);
  const list = async () => (await api(one, "GET", "replicas")).replicas;
  await until(async () => (await list()).length === 3);
  const [own, ...rest] = await list();
  expect(own).toMatchObject({ id: one.state.store.bus.replica, ready: true, silent: false });
  expect(rest.filter(({ config }) => config !== own.config).map(({ id }) => id)).toEqual([
    other.state.store.bus.replica,
  ]);
  expect((await consolePage(one, "replicas")).text).toContain("The replicas differ in their config.");

  await other.stop();
  const dead = { ...own, id: "dead", reportedAt: new Date(Date.now() - 60_000).toISOString() };
  const forgotten = { ...own, id: "forgotten", reportedAt: new Date(0).toISOString() };
  await one.state.store.records.write(
    "replicas",
    { dead: JSON.stringify(dead), forgotten: JSON.stringify(forgotten) },
    60_000,
  );
  expect((await list()).map(({ silent }) => silent).sort()).toEqual([false, false, true]);
  expect((await consolePage(one, "")).text).toContain("Replicas 2 of 3");
});

test("a slow call says where its time went, and the API, the page and the command find it", async () => {
  const redis = await startRedis();
  const budgets = [{ name: "all", calls: 100, per: "1h" }];
  const proxy = await runProxy({
    redis: { url: redis.url },
    budgets,
    upstreams: { a: upstream() },
    history: { calls: 99 },
    admin,
  });
  await callTool(proxy.url, "a__echo");
  await callTool(proxy.url, "a__slow");
  await redis.client.call("CLIENT", "PAUSE", "400", "WRITE");
  await callTool(proxy.url, "a__broken");
  const { calls } = await api(proxy, "GET", "calls?slowerThan=290ms");
  expect(calls.map(({ id, waitMs, upstreamMs }) => [id, waitMs > upstreamMs])).toEqual([
    ["a/broken", true],
    ["a/slow", false],
  ]);
  for (const { waitMs, upstreamMs, durationMs } of calls)
    expect(waitMs + upstreamMs).toBeLessThanOrEqual(durationMs + 0.02);
  const page = (await consolePage(proxy, "calls?slowerThan=290ms")).text;
  expect(page).toMatch(/a\/slow .* ms waiting to be sent \d+ ms at the upstream/);
  expect(page).not.toMatch(/a\/echo|upstreamMs/);
  const { stdout } = await runCli([
    "calls",
    "--slower-than",
    "290ms",
    "--admin-url",
    proxy.admin,
    "--admin-token",
    ADMIN_TOKEN,
  ]);
  expect(stdout.match(/WAITED +UPSTREAM|a\/\w+/g)).toEqual([expect.stringContaining("WAITED"), "a/slow", "a/broken"]);
});

test("an operator runs a tool as a caller: once, under its rules, budgets and approvals, and by name", async () => {
  let runs = 0;
  const proxy = await runProxy({
    upstreams: { a: { url: startUpstream("modern", { tools: { ...tools, count: () => text(`run ${++runs}`) } }).url } },
    auth: keysFor("ci", { caller: "lapsed", expiresAt: "2020-01-01T00:00:00Z" }),
    access: [{ allow: ["*"] }, { deny: ["a/slow"] }, { ask: ["a/echo"], approvers: { groups: ["leads"] } }],
    budgets: [{ name: "few", calls: 2, per: "1h" }],
    admin,
  });
  const run = (tool, more) =>
    api(proxy, "POST", "calls", { caller: "ci", tool, ...more }, { "switchyard-operator": "ann" });
  const form = { ...(await consolePage(proxy, "run")).form("Run"), caller: "ci ", tool: "a__count", arguments: "" };
  const pages = await Promise.all([1, 2].map(() => consolePage(proxy, "run", form)));
  for (const page of pages) expect(page.text).toMatch(/a\/count ok As ci.* run 1/);
  expect(pages[0].form("Run").requestId).not.toBe(form.requestId);

  expect(await run("a/slow")).toMatchObject({ isError: true });
  expect(await run("a/count", { caller: "lapsed" })).toMatchObject({ status: 409 });
  expect(await run("a/count", { caller: "anonymous" })).toMatchObject({ status: 400 });
  expect(await run("switchyard__wait")).toMatchObject({ status: 400, field: "tool" });
  const { refusal } = await run("a/echo", { arguments: { n: 1 } });
  expect(refusal.reason).toBe("approval");
  await api(proxy, "POST", `approvals/${refusal.handle}`, { decision: "approve" });
  expect(await run("a/echo", { arguments: { n: 1 } })).toMatchObject({ isError: false, text: '{"n":1}' });
  expect((await run("a/count")).refusal.reason).toBe("budget");
  expect((await callTool(proxy.url, "a__count", {}, as("ci"))).isError).toBe(true);
  expect(runs).toBe(1);
  const lines = () => proxy.audit().filter(({ id, outcome }) => id === "a/echo" && outcome);
  await until(() => lines().length === 2);
  expect(lines().map(({ caller, operator }) => [caller, operator])).toEqual(Array(2).fill(["ci", "token:ann"]));

  const open = await runProxy({ upstreams: { a: upstream() } });
  expect((await api(open, "POST", "calls", { caller: "anonymous", tool: "a/echo" })).status).toBe(403);
});

test("an operator cannot pass for a person at an upstream that knows who calls", async () => {
  const proxy = await runProxy({
    upstreams: { shared: upstream(), own: { ...upstream(), headers: { "X-User": `\${caller}` } } },
    auth: { ...keysFor("ci"), jwt: [{ name: "sso", issuer: deadUrl(), audience: "mcp" }] },
    admin,
  });
  const run = (caller, tool) => api(proxy, "POST", "calls", { caller, tool });
  expect(await run("sso:ann", "own/echo")).toMatchObject({ status: 403, error: expect.stringContaining("in person") });
  expect(await run("sso:ann", "own__echo")).toMatchObject({ status: 403 });
  expect(await run("sso:ann", "shared/echo")).toMatchObject({ isError: false });
  expect(await run("ci", "own/echo")).toMatchObject({ isError: false });
});

test("a quiet upstream that dies, or whose tools only fail, shows with the time of its last check", async () => {
  const dying = startUpstream("modern", { tools });
  const proxy = await runProxy({
    upstreams: { dying: { url: dying.url, pingInterval: "1h" }, erring: upstream() },
    admin,
  });
  for (let n = 0; n < 3; n++) await callTool(proxy.url, "erring__broken");
  dying.stop();
  const stoppedAt = Date.now();
  await until(async () => (await consolePage(proxy, "keys")).text.includes("dying (down, checked"));
  expect((await consolePage(proxy, "")).rows.slice(0, 2)).toEqual([
    expect.stringMatching(/^dying \S+ down checked /),
    expect.stringMatching(/^erring \S+ tools fail checked .* last 3 calls/),
  ]);
  const [{ state, checkedAt }] = (await api(proxy, "GET", "upstreams")).upstreams;
  expect([state, Date.parse(checkedAt) >= stoppedAt]).toEqual(["down", true]);
});

test("an upstream that served one caller, and now fails every call of another, is not green", async () => {
  let isBroken = false;
  const intercept = (_, message) => isBroken && message?.method === "tools/call" && new Response("", { status: 500 });
  const upstreams = { up: { url: startUpstream("modern", { tools, intercept }).url } };
  const proxy = await runProxy({ upstreams, auth: keysFor("ann", "bob"), admin });
  await callTool(proxy.url, "up__echo", {}, as("ann"));
  isBroken = true;
  for (let n = 0; n < 3; n++) await callTool(proxy.url, "up__echo", { n }, as("bob"));
  expect((await consolePage(proxy, "keys")).text).toContain("up (calls fail, checked");
  isBroken = false;
  await callTool(proxy.url, "up__echo", {}, as("ann"));
  expect((await consolePage(proxy, "keys")).text).not.toContain("calls fail");
});

test("a failed reload, no upstream and a dead Redis show on every page, and Status is not green", async () => {
  const [redis, only] = [await startRedis(), startUpstream("modern", { tools })];
  const config = { redis: { url: redis.url }, upstreams: { only: { url: only.url } }, admin };
  const proxy = await runProxy(config);
  const badge = async () =>
    /<h1>Status<\/h1>\s*<span class="badge (\w+)">([^<]*)/.exec((await consolePage(proxy, "")).markup).slice(1);
  expect(await badge()).toEqual(["good", "ready"]);
  only.stop();
  await callTool(proxy.url, "only__echo");
  await until(async () => (await badge()).join() === "bad,in trouble: no upstream");
  await proxy.reconfigure({ ...config, budgetz: [] });
  await redis.kill();
  await until(() => !proxy.state.store.up);
  for (const path of [...PAGES, "problems"]) {
    const { text } = await consolePage(proxy, path);
    expect(text, path).toMatch(/The last reload failed.*budgetz.*Redis does not answer/);
    if (path !== "") expect(text, path).toContain("No upstream is up.");
  }
});
