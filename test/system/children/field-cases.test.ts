import { afterEach, expect, test } from "bun:test";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { as, keysFor } from "../../support/callers.ts";
import { refusalOf } from "../../support/clients.ts";
import { MAIN, startProxy, writeConfig } from "../../support/proxy.ts";
import { callTool, rpc } from "../../support/rpc.ts";
import { cleanUp, defer } from "../../support/scratch.ts";
import { until } from "../../support/wait.ts";
import { statefulServer } from "../../upstream/stateful.ts";

const EVERYTHING = join(import.meta.dir, "../../../node_modules/@modelcontextprotocol/server-everything/dist/index.js");
const SLOW = 120_000;

afterEach(cleanUp);

const callers = (count) => Array.from({ length: count }, (_, n) => `caller-${n}`);
const texts = async ({ url }, name, caller, args = {}) =>
  (await callTool(url, name, args, as(caller))).content.map(({ text }) => text);
const lost = (cause) => expect.stringMatching(new RegExp(`${cause}.*is lost`));

test(
  "a resource that one caller makes in server-everything is hidden from another",
  async () => {
    const { url } = await startProxy({
      upstreams: { all: { command: process.execPath, args: [EVERYTHING] } },
      auth: keysFor("ann", "bob"),
    });
    const args = { name: "anns.gz", data: "data:text/plain,secret" };
    const { uri } = (await callTool(url, "all__gzip-file-as-resource", args, as("ann"))).content[0];
    const listed = async (caller) =>
      (await rpc(url, "resources/list", {}, as(caller))).result.resources.some((resource) => resource.uri === uri);
    const read = async (caller) => (await rpc(url, "resources/read", { uri }, as(caller))).result !== undefined;
    await until(() => listed("ann"));
    expect([await read("ann"), await listed("bob"), await read("bob"), await listed("bob")]).toEqual([
      true,
      false,
      false,
      false,
    ]);
  },
  SLOW,
);

test(
  "a 33rd caller takes the first one's place, and the first is told",
  async () => {
    const server = statefulServer();
    const proxy = await startProxy({ upstreams: { up: server.config }, auth: keysFor(...callers(33)) });
    for (const caller of callers(33)) expect(await texts(proxy, "up__count", caller)).toEqual(["1"]);
    expect(await texts(proxy, "up__count", "caller-0")).toEqual([lost("maxSessions"), "1"]);
    expect(await texts(proxy, "up__count", "caller-32")).toEqual(["2"]);
  },
  SLOW,
);

test(
  "many callers of two servers stay within limits.memory, and a running call is not ended",
  async () => {
    const [a, b] = [statefulServer({ ballastMib: 60 }), statefulServer({ ballastMib: 60, modern: true })];
    // A wrapper, as npx is, so that the memory is a grandchild's.
    const wrapped = { command: "/bin/sh", args: ["-c", '"$@"; true', "sh", a.config.command, ...a.config.args] };
    const proxy = await startProxy({
      upstreams: { a: wrapped, b: b.config },
      auth: keysFor("holder", "first", ...callers(40)),
      limits: { memory: "768MiB" },
    });
    let peak = 0;
    const sampler = setInterval(() => {
      const own = Number(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${proxy.pid}/status`, "utf8"))[1]) / 1024;
      peak = Math.max(
        peak,
        [...a.sizes(), ...b.sizes()].reduce((sum, mib) => sum + mib, own),
      );
    }, 100);
    defer(() => clearInterval(sampler));
    const holding = texts(proxy, "a__hold", "holder");
    await texts(proxy, "b__count", "first");
    const all = await Promise.all(callers(40).map((caller, n) => texts(proxy, `${"ab"[n % 2]}__count`, caller)));
    a.write("release");
    expect([all, await holding]).toEqual([Array(40).fill(["1"]), ["released"]]);
    expect(await texts(proxy, "b__count", "first")).toEqual([lost("limits.memory"), "1"]);
    expect(peak).toBeWithin(300, 768);
  },
  SLOW,
);

test(
  "a child that grows is the one to go, and with every child busy a newcomer is refused",
  async () => {
    const server = statefulServer();
    const config = {
      upstreams: { up: server.config },
      auth: keysFor("ann", "bob", "cy"),
      limits: { memory: "512MiB" },
    };
    const proxy = await startProxy(config);
    // A new child is busy with its lists, and a busy one is passed over, so bob's starts first.
    for (const caller of ["bob", "ann", "cy"]) await texts(proxy, "up__count", caller);
    await texts(proxy, "up__grow", "bob", { mib: 400 });
    await until(() => server.running() === 2);
    expect([await texts(proxy, "up__count", "ann"), await texts(proxy, "up__count", "bob")]).toEqual([
      ["2"],
      [lost("limits.memory"), "1"],
    ]);

    const holding = texts(proxy, "up__hold", "bob");
    await texts(proxy, "up__grow", "bob", { mib: 400 });
    await until(() => server.running() === 1);
    const refused = await callTool(proxy.url, "up__count", {}, as("ann"));
    expect([refusalOf(refused).reason, refused.content[0].text]).toEqual([
      "unavailable",
      expect.stringContaining("limits.memory"),
    ]);
    server.write("release");
    expect(await holding).toEqual(["released"]);
  },
  SLOW,
);

test(
  "over stdio, the first list has all of 40 servers, one of which starts in 8 s",
  async () => {
    const servers = Array.from({ length: 40 }, (_, n) => [`s${n}`, statefulServer({ startMs: n ? 0 : 8000 }).config]);
    const args = [MAIN, "serve", "--stdio", "--config", writeConfig({ upstreams: Object.fromEntries(servers) })];
    const client = new Client({ name: "agent", version: "1" });
    defer(() => client.close());
    await client.connect(
      new StdioClientTransport({ command: process.execPath, args, env: process.env, stderr: "ignore" }),
    );
    expect((await client.listTools()).tools.filter(({ name }) => name.endsWith("__count"))).toHaveLength(40);
  },
  SLOW,
);

test(
  "as a sidecar, it is ready only when an upstream that starts in 9 s has listed",
  async () => {
    const proxy = await startProxy({ upstreams: { slow: statefulServer({ startMs: 9000 }).config } }, { ready: false });
    await until(async () => (await fetch(`${proxy.admin}readyz`)).ok, "the proxy to be ready", 30_000);
    expect(await proxy.metric("switchyard_upstream_up")).toBe(1);
    expect((await rpc(proxy.url, "tools/list")).result.tools).toHaveLength(5);
  },
  SLOW,
);
