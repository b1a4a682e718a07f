// Requests across replicas, restarts, outages and commands.
import { afterAll, expect, test } from "bun:test";
import { connectStdio, refusalOf, textOf } from "../support/clients.ts";
import { runCli, runProxy, writeConfig } from "../support/proxy.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, scratchDir } from "../support/scratch.ts";
import { SECRET_KEY } from "../support/sign-in.ts";
import { text } from "../support/upstream.ts";
import { until } from "../support/wait.ts";
import { actionsAt, PAYMENT, payments, visitorAt } from "./support.ts";

afterAll(cleanUp);

const PAID = JSON.stringify({ paid: PAYMENT });
const replicaOf = async (config) => actionsAt(await runProxy(config));

async function startPair(more = { secretKeys: [SECRET_KEY] }) {
  const redis = await startRedis();
  const { upstream, config } = payments({ redis: { url: redis.url }, ...more });
  return { redis, upstream, config, one: await replicaOf(config), two: await replicaOf(config) };
}

/** Copies the records and leases. Gives the function that puts them back as they were. */
async function backUp({ client }) {
  const keys = () => client.keys("*approval*");
  const dumps = await Promise.all((await keys()).map(async (key) => [key, await client.dumpBuffer(key)]));
  return async () => {
    const restore = client.multi().del(await keys());
    for (const [key, dump] of dumps) restore.restore(key, 0, dump);
    await restore.exec();
  };
}

test.concurrent("two approvers and many waits and repeats on two replicas run it once, and each wait gets the result", async () => {
  const { redis, upstream, one, two } = await startPair();
  const handles = await Promise.all([one.hold(), two.hold()]);
  const [handle] = handles;
  expect(handles[1]).toBe(handle);
  const stored = await Promise.all(
    (await redis.client.keys("*record:approval*")).map((key) => redis.client.hgetall(key)),
  );
  expect([stored.length, JSON.stringify(stored).includes("ACME")]).toEqual([2, false]);
  const waits = Promise.all([one, two, one, two].map(({ wait }) => wait(handle)));
  const decisions = await Promise.all([one.decide(handle), two.decide(handle)]);
  await Promise.all([one.pay(), two.pay()]);
  expect(decisions.map(({ status }) => status).sort()).toEqual([200, 409]);
  expect((await waits).map(textOf)).toEqual([PAID, PAID, PAID, PAID]);
  expect(upstream.calls()).toHaveLength(1);
});

test.concurrent("a store that returns older brings back no used or denied request, not even for a replica that has just started", async () => {
  const { redis, upstream, config, one, two } = await startPair({});
  const [used, denied] = [await one.approved(), await one.hold({ amount: 700 })];
  const restore = await backUp(redis);
  expect(textOf(await one.wait(used))).toBe(PAID);
  await one.decide(denied, "deny");
  await restore();
  expect(textOf(await two.wait(used))).toBe(PAID);
  await restore();
  expect((await two.decide(denied)).status).toBe(409);
  await restore();
  const three = await replicaOf(config);
  await three.decide(denied);
  const results = await Promise.all([three.wait(used), three.wait(denied)]);
  expect(results.map(textOf)).toEqual([PAID, expect.stringContaining("denied")]);
  expect(upstream.calls()).toHaveLength(1);
}, 20_000);

test.concurrent("an outage gives 'ask again', and a store that returns empty loses only arguments, which a repeat brings back", async () => {
  const { redis, upstream, one } = await startPair();
  const [approved, pending] = [await one.approved(), await one.hold({ amount: 700 })];
  await redis.kill();
  await until(() => !one.proxy.state.store.up);
  for (const result of [
    await one.wait(approved),
    await one.wait(pending),
    await one.pay(),
    await one.pay({ amount: 800 }),
  ])
    expect([refusalOf(result).reason, textOf(result).includes("Ask again")]).toEqual(["unavailable", true]);
  expect((await one.decide(pending)).status).toBe(503);
  expect(upstream.calls()).toHaveLength(0);
  await redis.start();
  await until(async () => (await one.decide(pending)).status === 409);
  expect(await one.hold({ amount: 700 })).toBe(pending);
  expect((await one.decide(pending)).status).toBe(200);
  expect(textOf(await one.wait(approved))).toContain("Repeat the call");
  expect(textOf(await one.pay())).toBe(PAID);
}, 20_000);

test("in a data folder, requests and results outlast restarts, and a command decides while no server runs", async () => {
  const { upstream, config } = payments({ dataDir: scratchDir() });
  const first = await replicaOf(config);
  const handle = await first.hold();
  await first.proxy.stop();
  const command = (...args) => runCli(["approvals", ...args, "--config", first.proxy.file]);
  const [list, shown] = await Promise.all([command(), command("show", handle)]);
  expect(list.stdout).toMatch(new RegExp(`${handle} +pending +alice +pay/create .*ACME`));
  expect(shown.stdout).toMatch(/someone in the group finance.*"to": "ACME"/s);
  expect(await command("approve", handle)).toMatchObject({ code: 0, stdout: expect.stringContaining("is approved") });
  const second = await replicaOf(config);
  expect(textOf(await second.wait(handle))).toBe(PAID);
  await second.proxy.stop();
  const third = await replicaOf(config);
  expect(textOf(await third.wait(handle))).toBe(PAID);
  expect(upstream.calls()).toHaveLength(1);
  const decisions = [second, third]
    .flatMap(({ proxy }) => proxy.audit())
    .filter(({ event }) => event === "approval_decided");
  expect(decisions).toMatchObject([{ approval: handle, approver: expect.stringMatching(/^cli:/) }]);
}, 30_000);

test("over stdio, the link leads to a page that the process serves", async () => {
  const { config } = payments({ auth: undefined, access: [{ allow: ["*"] }, { ask: ["pay/*"] }] });
  const client = await connectStdio("legacy", ["--config", writeConfig(config)]);
  const { handle, url } = refusalOf(await client.callTool({ name: "pay__create", arguments: PAYMENT }));
  await (await visitorAt(new URL(url))).decide(handle);
  expect(textOf(await client.callTool({ name: "switchyard__wait", arguments: { handle } }))).toBe(PAID);
}, 20_000);

test("the largest arguments pass from one replica to another", async () => {
  const { upstream, one, two } = await startPair();
  upstream.tools.create = ({ note }) => text(note.length);
  const length = 16 * 2 ** 20 - 1000;
  expect(textOf(await two.wait(await one.approved({ amount: 600, note: "x".repeat(length) })))).toBe(`${length}`);
}, 30_000);
