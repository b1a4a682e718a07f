import { afterEach, expect, test } from "bun:test";
import { readSuspensions, suspend } from "../../src/access/suspensions.ts";
import { DAY_MS, dayOf } from "../../src/store/meter.ts";
import { GROUP_TAGS, groupOfKey, groupOfRow } from "../../src/store/redis/cluster/groups.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp } from "../support/scratch.ts";
import { budgetsOn, ledger, open, who } from "./support.ts";

// Replicas of two releases share a Redis during an upgrade. A change that breaks this file needs a new version.

afterEach(cleanUp);

const BASE = "switchyard:v1:{switchyard}:";
const LOOP = `${BASE}loop:jwt:a%0020b|1r4mfsdnn9a7k`;
const caller = who("jwt:a b", "ops", "bots");
const CONFIG = {
  budgets: [
    { name: "burst", calls: 60, per: "1m" },
    { name: "paid", spend: 500, resets: "day", scope: "group", groups: ["bots"] },
    { name: "parallel", concurrent: 8, scope: "all" },
  ],
  loop: { repeats: 2 },
};

test("version 1 data is read", async () => {
  const { url, client } = await startRedis();
  const ends = Date.now() + 50_000;
  const tally = (used) => ({ used, head: 4, tail: 4, since: 1, quiet: 0, warned: 0, 4: `${ends} ${used}` });
  await client.hset(`${BASE}calls:60000:burst|caller=jwt:a%0020b`, tally(7));
  await client.hset(`${BASE}spend:day:paid|group=bots`, tally(2_500_000));
  await client.zadd(`${BASE}concurrent:parallel|all`, ends, "replica.1", 1, "expired.1");
  await client.set(LOOP, `2 ${ends} result`);
  await client.hset(`${BASE}ledger:${dayOf(Date.now())}`, {
    "calls jwt:a%0020b bots,ops crm/find": 3,
    "cost jwt:a%0020b bots,ops crm/find": 1_500_000,
  });
  await client.hset(`${BASE}record:session:1`, { "": "", version: "2025-11-25" });
  await client.hset(`${BASE}record:suspensions`, { "": "", "caller=ci": '{"since":"2026-01-01T00:00:00.000Z"}' });
  await client.set(`${BASE}lease:sticky:ci`, "replica");

  const store = await open({ url });
  const { used, call } = budgetsOn(store, CONFIG);
  expect(await used(caller)).toEqual([7, 2.5, 1]);
  expect((await call({ caller, repeat: "arguments" })).refusal.reason).toBe("loop");
  expect(await ledger(store, "group")).toEqual({ bots: [3, 1.5], ops: [3, 1.5] });
  expect(await store.records.read("session:1")).toEqual({ version: "2025-11-25" });
  expect(await store.records.lease("sticky:ci", "other", 1000)).toBe("replica");
  expect(await readSuspensions(store)).toEqual([{ caller: "ci", since: "2026-01-01T00:00:00.000Z" }]);
});

test("a calendar period's bucket stands for all that is used only if it says so", async () => {
  const { url, client } = await startRedis();
  const { used, call } = budgetsOn(await open({ url }), CONFIG);
  const [key, midnight] = [`${BASE}spend:day:paid|group=bots`, (Math.floor(Date.now() / DAY_MS) + 1) * DAY_MS];
  for (let n = 0; n < 2; n++) await call({ caller });
  expect(await client.hgetall(key)).toMatchObject({
    used: "2000000",
    head: "1",
    tail: "1",
    1: `${midnight} 2000000 +`,
  });

  // As after a write-back from a replica whose clock had passed midnight.
  await client.hset(key, { used: 5_000_000, tail: 2, 1: `${midnight} 2000000`, 2: `${midnight + DAY_MS} 3000000` });
  for (let n = 0; n < 2; n++) await call({ caller });
  expect((await used(caller))[1]).toBe(7);
});

test("version 1 data is written, and what lasts at most an hour has a lifetime", async () => {
  const { url, client } = await startRedis();
  const store = await open({ url });
  const { call } = budgetsOn(store, CONFIG);
  await suspend(store, "ci");
  (await call({ caller, repeat: "arguments" })).ticket.finish("result");
  await call({ caller });

  const today = `${BASE}ledger:${dayOf(Date.now())}`;
  const keys = (await client.keys("*")).filter((key) => key !== `${BASE}clock`).sort();
  expect(keys).toEqual([
    `${BASE}calls:60000:burst|caller=jwt:a%0020b`,
    `${BASE}concurrent:parallel|all`,
    `${BASE}journal`,
    today,
    LOOP,
    `${BASE}record:suspensions`,
    `${BASE}roster`,
    `${BASE}spend:day:paid|group=bots`,
  ]);
  const lifetimes = await Promise.all(keys.map((key) => client.pttl(key)));
  expect(keys.filter((_, index) => lifetimes[index] < 0)).toEqual([
    today,
    `${BASE}record:suspensions`,
    `${BASE}roster`,
    `${BASE}spend:day:paid|group=bots`,
  ]);
  expect((await client.pubsub("CHANNELS")).sort()).toEqual([
    `${BASE}bus2:replica:${store.bus.replica}`,
    `${BASE}bus2:replicas`,
  ]);
});

test("on a Cluster, all of a caller's keys and rows have the tag that its name gives, and shared counts have none", () => {
  const tagsOf = (name) =>
    [
      ...[`calls:60000:burst|caller=${name}`, `concurrent:a|caller=${name}`, `loop:${name}|1r4`, `labels:${name}`].map(
        groupOfKey,
      ),
      groupOfRow(`${name} bots crm/find`),
    ].map((group) => GROUP_TAGS[group]);
  expect([tagsOf("ci"), tagsOf("jwt:a%0020b")]).toEqual([Array(5).fill("#19"), Array(5).fill("#27")]);
  expect(["spend:day:paid|group=ci", "calls:day:a|all", "roster"].map(groupOfKey)).toEqual([
    undefined,
    undefined,
    undefined,
  ]);
});
