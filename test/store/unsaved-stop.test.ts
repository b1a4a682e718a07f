import { afterEach, expect, test } from "bun:test";
import { ADMIN_TOKEN, api } from "../support/admin.ts";
import { refusalOf } from "../support/clients.ts";
import { startProxy } from "../support/proxy.ts";
import { startRedis, startShards } from "../support/redis.ts";
import { callTool, rpc } from "../support/rpc.ts";
import { cleanUp } from "../support/scratch.ts";
import { startUpstream, text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";

afterEach(cleanUp);

test("a replica that stops in an outage waits for Redis to take a revocation", async () => {
  const redis = await startRedis();
  const config = {
    upstreams: { up: { url: startUpstream("modern").url } },
    auth: {},
    admin: { token: ADMIN_TOKEN },
    redis: { url: redis.url, timeout: "500ms" },
    shutdownGrace: "30s",
  };
  const first = await startProxy(config);
  const { id, key } = await api(first, "POST", "keys", { caller: "ann" });
  await redis.stop();
  expect(await api(first, "DELETE", `keys/${id}`)).toMatchObject({ status: 200, saved: false });
  first.signal("SIGTERM");
  await until(() => fetch(first.url).then(() => false, Boolean), "its port to close");
  await redis.start();
  await first.exited;
  expect((await rpc((await startProxy(config)).url, "tools/list", {}, { key })).status).toBe(401);
});

test.each([
  ["one Redis", () => startRedis().then((node) => ({ nodes: [node], config: { url: node.url } }))],
  ["a Cluster", () => startShards(1)],
])(
  "a replica that stops in an outage of %s writes its counts back if that returns empty",
  async (_, start) => {
    const {
      nodes: [redis],
      config: section,
    } = await start();
    const config = {
      upstreams: { up: { url: startUpstream("modern", { tools: { work: () => text("done") } }).url } },
      redis: section,
      budgets: [{ name: "once", calls: 1, per: "1h" }],
      shutdownGrace: "25s",
    };
    const first = await startProxy(config);
    expect(refusalOf(await callTool(first.url, "up__work"))).toBeUndefined();
    await redis.kill();
    await until(() => first.logs().some(({ msg }) => msg === "Redis is unavailable"));
    first.signal("SIGTERM");
    await until(() => fetch(first.url).then(() => false, Boolean), "its port to close");
    await redis.start();
    await first.exited;
    expect(refusalOf(await callTool((await startProxy(config)).url, "up__work"))).toMatchObject({ reason: "budget" });
  },
  30_000,
);
