import { afterEach, expect, test } from "bun:test";
import { Refresher } from "../../src/catalog/refresher.ts";
import { connect, refusalOf, textOf } from "../support/clients.ts";
import { runProxy } from "../support/proxy.ts";
import { callTool, rpc } from "../support/rpc.ts";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text, UPSTREAM_KINDS } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { collectNotifications, named, tool, toolNames, untilSubscribed } from "./support.ts";

afterEach(cleanUp);

const CHANGED = "notifications/tools/list_changed";

test.each(UPSTREAM_KINDS)("a %s upstream's notice refreshes the list before subscribers hear it", async (kind) => {
  const upstream = startUpstream(kind, { tools: named("a") });
  const { url } = await runProxy({ upstreams: { up: { url: upstream.url } } });
  const [{ heard }, client] = await Promise.all([
    collectNotifications(url),
    connect("sse", url),
    untilSubscribed(upstream),
  ]);

  Object.assign(upstream.tools, named("b"));
  upstream.broadcast(CHANGED);
  await until(() => heard().length > 0 && client.notices.length > 0);
  expect(await toolNames(url)).toEqual(["up__a", "up__b"]);
  expect(heard()).toHaveLength(1);

  // The list looks the same this time.
  upstream.broadcast(CHANGED);
  await until(() => heard().length === 2);

  upstream.tools.a = (_, call) => {
    Object.assign(upstream.tools, named("c"));
    call.notify(CHANGED);
    return text("grown");
  };
  await callTool(url, "up__a");
  expect(textOf(await callTool(url, "up__c"))).toBe("c");
  await until(() => heard().length === 3);
});

test("a storm of notices costs few fetches, and its last change is not lost", async () => {
  const upstream = startUpstream("modern");
  const { url } = await runProxy({ upstreams: { up: { url: upstream.url } } });
  await untilSubscribed(upstream);
  const began = Date.now();
  for (let count = 1; count <= 100; count++) {
    Object.assign(upstream.tools, named(`t${count}`));
    upstream.broadcast(CHANGED);
    await Bun.sleep(3);
  }
  await until(async () => (await toolNames(url)).length === 100);
  expect(upstream.calls("tools/list").length).toBeLessThan(4 + (Date.now() - began) / 200);
});

test("a refresh is never answered by a fetch that began before it", async () => {
  const fetches = [];
  const refresher = new Refresher(() => new Promise((end) => fetches.push(end)));
  refresher.ensure();
  const first = refresher.refresh();
  fetches[0]();
  await Bun.sleep(0);
  refresher.ensure();
  const begun = fetches.length;
  const second = refresher.refresh();
  await until(() => {
    for (const end of fetches) end();
    return Bun.peek.status(first) === "fulfilled" && Bun.peek.status(second) === "fulfilled";
  });
  expect(fetches.length).toBeGreaterThan(begun);
});

test("lists come from memory, and a dead upstream keeps its last one until it is back", async () => {
  const upstream = startUpstream("sse", { tools: named("a") });
  const proxy = await runProxy({ upstreams: { up: { url: upstream.url } } });
  for (let count = 0; count < 5; count++) await toolNames(proxy.url);
  expect(upstream.calls("tools/list")).toHaveLength(1);

  const { heard } = await collectNotifications(proxy.url);
  upstream.stop();
  await until(async () => (await proxy.metric("switchyard_upstream_up")) === 0);
  expect(await toolNames(proxy.url)).toEqual(["up__a"]);
  expect(refusalOf(await callTool(proxy.url, "up__a")).reason).toBe("unavailable");

  Object.assign(upstream.tools, named("b"));
  upstream.start();
  await until(() => heard().length > 0);
  expect(await toolNames(proxy.url)).toEqual(["up__a", "up__b"]);
});

test("upstreams that hang or start late hold up no other, and appear when they answer", async () => {
  const release = Promise.withResolvers();
  const hung = startUpstream("modern", { tools: named("a"), intercept: () => release.promise });
  const late = startUpstream("legacy", { tools: named("a") });
  const good = startUpstream("modern", { tools: named("a") });
  late.stop();
  const upstreams = { hung: { url: hung.url }, late: { url: late.url }, good: { url: good.url } };
  const { url } = await runProxy({ upstreams, startupTimeout: "1s" }, { ready: false });
  expect(textOf(await callTool(url, "good__a"))).toBe("a");
  expect(await toolNames(url)).toEqual(["good__a"]);
  expect(refusalOf(await callTool(url, "late__a")).reason).toBe("unavailable");
  expect((await rpc(url, "tools/call", { name: "good__b" })).error.code).toBe(-32602);

  const { heard } = await collectNotifications(url);
  release.resolve();
  late.start();
  await until(() => heard().length === 2);
  expect(await toolNames(url)).toEqual(["hung__a", "late__a", "good__a"]);
});

test("a list is fetched again when its ttlMs or the refresh setting has run out, and outlasts a failed fetch", async () => {
  let tools = [tool("a")];
  const answer = (rest) => ({ "tools/list": () => (tools ? { tools, ...rest } : Promise.reject(new Error("broken"))) });
  const hinted = startUpstream("modern", { methods: answer({ ttlMs: 1000, cacheScope: "public" }) });
  const silent = startUpstream("legacy", { methods: answer({}) });
  const { url } = await runProxy({ upstreams: { x: { url: hinted.url }, y: { url: silent.url, refresh: "300ms" } } });
  expect((await rpc(`${url}/x`, "tools/list")).result).toMatchObject({ ttlMs: 1000, cacheScope: "public" });
  expect((await rpc(url, "tools/list")).result.ttlMs).toBe(0);

  tools = undefined;
  const before = silent.calls("tools/list").length;
  await until(() => silent.calls("tools/list").length > before + 1);
  expect(await toolNames(url)).toEqual(["x__a", "y__a"]);
  tools = [tool("b")];
  await until(async () => (await toolNames(url)).join() === "x__b,y__b");
});

test("an expired list is fetched when it is next used and not before, and holds up no other upstream", async () => {
  const lists = { tools: [tool("a")], held: undefined };
  const start = (ttlMs, wait = () => {}) =>
    startUpstream("modern", { methods: { "tools/list": async () => (await wait()) ?? { tools: lists.tools, ttlMs } } });
  const [zero, brief, lasting] = [start(0, () => lists.held?.promise), start(1000), start(600_000)];
  const clock = startUpstream("legacy");
  const { url } = await runProxy({
    upstreams: {
      zero: { url: zero.url },
      brief: { url: brief.url },
      lasting: { url: lasting.url },
      clock: { url: clock.url, refresh: "300ms" },
    },
  });
  await until(() => clock.calls("tools/list").length > 6);
  expect([zero, brief, lasting].map((upstream) => upstream.calls("tools/list").length)).toEqual([1, 1, 1]);

  lists.tools = [tool("b")];
  for (const route of ["zero", "brief"]) expect(await toolNames(`${url}/${route}`)).toEqual(["b"]);
  expect(await toolNames(`${url}/lasting`)).toEqual(["a"]);

  const { heard } = await collectNotifications(`${url}/zero`);
  Object.assign(lists, { tools: [tool("c")], held: Promise.withResolvers() });
  await until(async () => (await toolNames(url)).includes("zero__b") && zero.calls("tools/list").length === 3);
  lists.held.resolve();
  await until(() => heard().length > 0);
  expect(await toolNames(url)).toContain("zero__c");
});

test("a flood of uses causes few fetches of a list that is always expired", async () => {
  let fetches = 0;
  const refresher = new Refresher(async (_, publish) => publish({ ttlMs: 0, number: ++fetches }));
  const began = Date.now();
  await refresher.ensure();
  for (let count = 0; count < 200; count++) await Promise.all([refresher.refreshExpired(), Bun.sleep(1)]);
  expect(fetches).toBeGreaterThan(2);
  expect(fetches).toBeLessThan(30 + (Date.now() - began) / 200);
});
