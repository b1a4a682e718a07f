import { Database } from "bun:sqlite";
import { afterEach, expect, test } from "bun:test";
import { join } from "node:path";
import { as, keysFor } from "../support/callers.ts";
import { refusalOf, textOf } from "../support/clients.ts";
import { runCli, runProxy, startProxy, writeConfig } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { callTool, rpc } from "../support/rpc.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { statefulServer } from "../upstream/stateful.ts";

afterEach(cleanUp);

const toolsOf = async ({ url }, options = {}) => (await rpc(url, "tools/list", {}, options)).result.tools;
const descriptionOf = async (proxy, options = {}) => (await toolsOf(proxy, options))[0]?.description;

function sql(dataDir, query) {
  using database = new Database(join(dataDir, [...new Bun.Glob("*.db").scanSync(dataDir)][0]));
  return database.query(query).all();
}

/** Runs a proxy until it has listed, and gives the config for the next start. */
async function afterFirstStart(server, more = {}) {
  const config = { dataDir: more.redis ? undefined : scratchDir(), upstreams: { up: server.config }, ...more };
  server.write("description", "old");
  const first = await runProxy(config);
  if (config.start === "lazy") await until(() => server.running() === 0, "the child that listed to end");
  await first.stop();
  server.write("description", "new");
  return config;
}

test.each(["a data folder", "Redis"])(
  "with %s, a lazy child is started once to list, and then by a call",
  async (store) => {
    const server = statefulServer();
    const redis = store === "Redis" ? { url: (await startRedis()).url, timeout: "3s" } : undefined;
    const proxy = await runProxy(await afterFirstStart(server, { start: "lazy", redis }));
    expect(await descriptionOf(proxy)).toBe("old");
    expect((await rpc(proxy.url, "server/discover")).result.instructions).toContain("Count things.");
    expect([server.seen("start"), await proxy.metric("switchyard_upstream_up")]).toEqual([1, 1]);
    expect(textOf(await callTool(proxy.url, "up__count"))).toBe("1");
    await until(async () => (await descriptionOf(proxy)) === "new");
    expect([textOf(await callTool(proxy.url, "up__count")), server.seen("start")]).toEqual(["2", 2]);
  },
);

test("a caller's first call starts one child, and a changed server is then listed again for all", async () => {
  const server = statefulServer();
  const config = await afterFirstStart(server, { start: "lazy", auth: keysFor("ann", "bob") });
  server.write("description", "old");
  const same = await runProxy(config);
  await callTool(same.url, "up__count", {}, as("ann"));
  await until(() => server.seen("tools/list") === 2);
  await same.stop();
  expect([server.seen("start"), server.seen("server/discover")]).toEqual([2, 1]);

  server.write("description", "new");
  const changed = await runProxy(config);
  await callTool(changed.url, "up__count", {}, as("ann"));
  await until(async () => (await descriptionOf(changed, as("bob"))) === "new");
  await until(() => server.running() === 1);
});

test("an eager child's remembered lists are refreshed with no call, and an upstream's start overrides", async () => {
  const server = statefulServer({}, { start: "eager" });
  const proxy = await runProxy({ ...(await afterFirstStart(server)), start: "lazy" });
  await until(async () => (await descriptionOf(proxy)) === "new");
  expect(server.running()).toBe(1);
});

test("lists that were learnt under other settings are not served", async () => {
  const server = statefulServer();
  const config = await afterFirstStart(server, { start: "lazy" });
  const proxy = await runProxy({ ...config, upstreams: { up: { ...server.config, env: { MODE: "b" } } } });
  expect(await descriptionOf(proxy)).toBe("new");
});

test("a tool that has changed since it was remembered is held back by the lock, from its first call", async () => {
  const server = statefulServer();
  const lock = { file: join(scratchDir(), "lock.json") };
  server.write("description", "old");
  await runCli(["lock", "--config", writeConfig({ upstreams: { up: server.config }, lock })]);
  const proxy = await runProxy(await afterFirstStart(server, { start: "lazy", lock }));
  expect(await descriptionOf(proxy)).toBe("old");
  expect(refusalOf(await callTool(proxy.url, "up__count")).reason).toBe("policy");
  expect([server.seen("count"), await toolsOf(proxy)]).toEqual([0, []]);
});

test("a record of a later version is neither read nor overwritten, and a damaged one is replaced", async () => {
  const server = statefulServer();
  const config = await afterFirstStart(server, { start: "lazy" });
  const change = (path, value) =>
    sql(config.dataDir, `UPDATE records SET fields = json_set(fields, '$.${path}', '${value}') WHERE kind = 'lists:'`);
  const stored = () => JSON.parse(sql(config.dataDir, "SELECT fields FROM records WHERE kind = 'lists:'")[0].fields);
  change("v", "2");
  const later = await startProxy(config);
  expect(await descriptionOf(later)).toBe("new");
  await later.stop();
  expect(later.output.stderr).toContain("stored in version 2");
  expect(stored()).toMatchObject({ v: "2", json: expect.stringContaining('"old"') });

  change("v", "1");
  change("json", "{}");
  expect(await descriptionOf(await runProxy(config))).toBe("new");
  await until(() => stored().json.includes('"new"'));
});

test("commands that look ask the server itself, and remember nothing", async () => {
  const server = statefulServer();
  const config = await afterFirstStart(server, { start: "lazy" });
  const records = () => sql(config.dataDir, "SELECT * FROM records WHERE kind IN ('lists:', 'protocol:')");
  const [before, file] = [records(), writeConfig(config)];
  expect((await runCli(["tools", "--json", "--config", file])).stdout).toContain('"new"');
  expect((await runCli(["explain", "up__count", "--config", file])).code).toBe(0);
  expect([before.length, records()]).toEqual([2, before]);
});

test("a URL that is down at a restart keeps its list, and a caller's own list is never stored", async () => {
  const intercept = ({ headers }, { id, method } = {}) => {
    if (method !== "tools/list" || !headers.has("x-token")) return undefined;
    return Response.json({
      jsonrpc: "2.0",
      id,
      result: { tools: [{ name: "mine", inputSchema: { type: "object" } }] },
    });
  };
  const upstream = startUpstream("modern", { tools: { common: () => text("") }, intercept });
  const config = { dataDir: scratchDir(), upstreams: { up: { url: upstream.url, forwardHeaders: ["x-token"] } } };
  const first = await runProxy(config);
  expect(await toolsOf(first, { headers: { "x-token": "anns-token" } })).toMatchObject([{ name: "up__mine" }]);
  await first.stop();
  upstream.stop();
  expect(JSON.stringify(sql(config.dataDir, "SELECT fields FROM records"))).not.toContain("mine");
  expect(await toolsOf(await runProxy(config))).toMatchObject([{ name: "up__common" }]);
});

test("a list that is asked for during the start waits for a slow server", async () => {
  const upstreams = { quick: statefulServer().config, slow: statefulServer({ startMs: 1000 }).config };
  const tools = await toolsOf(await runProxy({ upstreams }, { ready: false }));
  expect(tools.map(({ name }) => name)).toEqual(expect.arrayContaining(["quick__count", "slow__count"]));
});

test.each(["hunter2", "admin"])(
  "Redis gets nothing against which the password %s could be guessed",
  async (password) => {
    const redis = await startRedis();
    const upstreams = {
      locked: { url: startUpstream("modern").url, headers: { "x-password": password } },
      open: { url: startUpstream("modern").url },
    };
    async function digestsWith(secretKeys, count) {
      await redis.client.flushall();
      const proxy = await runProxy({ redis: { url: redis.url }, secretKeys, upstreams });
      await toolsOf(proxy);
      await until(async () => (await redis.client.keys("*lists:*")).length >= count);
      await proxy.stop();
      const keys = await redis.client.keys("*lists:*");
      expect(keys).toHaveLength(count);
      return new Set([...keys, ...(await Promise.all(keys.map((key) => redis.client.hget(key, "settings"))))]);
    }
    await digestsWith([], 1);
    const [first, second] = [await digestsWith(["a".repeat(32)], 2), await digestsWith(["b".repeat(32)], 2)];
    expect(first.intersection(second).size).toBe(0);
  },
);
