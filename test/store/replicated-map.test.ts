import { afterEach, expect, setSystemTime, test } from "bun:test";
import { EndedSignIns } from "../../src/access/ended-sign-ins.ts";
import { issueKey, listIssuedKeys } from "../../src/access/issued-keys.ts";
import { readSuspensions, suspend } from "../../src/access/suspensions.ts";
import { configSchema } from "../../src/config/schema.ts";
import { openStore } from "../../src/store/open.ts";
import { ReplicatedMap, unreadMaps } from "../../src/store/replicated-map.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, defer, scratchDir } from "../support/scratch.ts";
import { until } from "../support/wait.ts";
import { open } from "./support.ts";

afterEach(async () => {
  setSystemTime();
  await cleanUp();
});

const MAP = new ReplicatedMap({ name: "things" });
const RECORD = "m:v1:{m}:record:things";
const HOUR = 3_600_000;

async function replicaOn({ url }) {
  const store = await open({ url, prefix: "m" });
  defer(await MAP.watch(store));
  return { store, copy: MAP.in(store), keys: () => [...MAP.in(store).entries.keys()].sort() };
}

test("a store that returns older or empty undoes neither an entry nor a removal, also for a new replica", async () => {
  const redis = await startRedis();
  const a = await replicaOn(redis);
  await a.copy.set({ lifted: { n: 1 }, replaced: { n: 1 } });
  const snapshot = await redis.client.hgetall(RECORD);
  await a.copy.set({ lifted: null, replaced: { n: 2 }, added: { n: 1 } });
  const entries = async () => ({ ...(await redis.client.hgetall(RECORD)), "": "" });
  const latest = await entries();
  for (const older of [snapshot, { "": "" }]) {
    await redis.client.multi().del(RECORD).hset(RECORD, older).exec();
    expect(Object.fromEntries(await a.copy.read())).toEqual({ replaced: { n: 2 }, added: { n: 1 } });
    await until(async () => Bun.deepEquals(await entries(), latest));
  }
  expect((await replicaOn(redis)).keys()).toEqual(["added", "replaced"]);
});

test("a change that a full Redis refuses holds on both replicas, and is saved once there is room", async () => {
  const redis = await startRedis();
  const [a, b] = [await replicaOn(redis), await replicaOn(redis)];
  await redis.client.config("SET", "maxmemory", "1");
  const saved = a.copy.set({ stop: {} });
  expect(a.keys()).toEqual(["stop"]);
  expect(await saved).toBe(false);
  await until(() => b.keys().length === 1);
  await redis.client.config("SET", "maxmemory", "0");
  await until(() => redis.client.hexists(RECORD, "stop"));
});

test("entries end by the wall clock, and are there again when it was wrong", async () => {
  const { copy, keys } = await replicaOn(await startRedis());
  await copy.set({ short: { until: new Date(Date.now() + HOUR).toISOString() }, long: {} });
  setSystemTime(Date.now() + 2 * HOUR);
  expect(keys()).toEqual(["long"]);
  setSystemTime();
  expect(keys()).toEqual(["long", "short"]);
});

test("a change outranks the one that it replaces, though that came from a clock that is ahead", async () => {
  const redis = await startRedis();
  await redis.client.hset(RECORD, "x", JSON.stringify({ v: 1, removed: true, changedAt: Date.now() + 2 * HOUR }));
  await (await replicaOn(redis)).copy.set({ x: {} });
  expect((await replicaOn(redis)).keys()).toEqual(["x"]);
});

test("an entry of a later version is named, and neither misread nor overwritten", async () => {
  const redis = await startRedis();
  await redis.client.hset(RECORD, "x", '{"v":2}');
  const { store, copy } = await replicaOn(redis);
  expect(unreadMaps(store).get("things")).toContain("version 2");
  await expect(copy.read()).rejects.toThrow("version 2");
  await expect(copy.set({ x: null })).rejects.toThrow("version 2");
  expect(await redis.client.hgetall(RECORD)).toEqual({ x: '{"v":2}' });
});

test("a replica that starts while Redis is down counts as unread until it has read", async () => {
  const redis = await startRedis();
  await redis.stop();
  const { store, copy } = await replicaOn(redis);
  expect([...unreadMaps(store).keys()]).toEqual(["things"]);
  await expect(copy.read()).rejects.toThrow("unavailable");
  await redis.start();
  await until(() => unreadMaps(store).size === 0);
});

test("one person who ends 10,000 sign-ins fills only their own list, and all of them stay ended", async () => {
  const redis = await startRedis();
  const record = "m:v1:{m}:record:sign-ins-ended";
  await redis.client.hset(record, { v: "1", released: `${Date.now() + HOUR}` });
  const store = await open({ url: redis.url, prefix: "m" });
  const ended = await EndedSignIns.open(store, "sign-ins-ended");
  defer(ended.close);
  const began = Date.now() - HOUR;
  const flood = Array.from({ length: 10_000 }, (_, n) => ({ id: `m${n}`, caller: "mallory", startedAt: began + n }));
  const alice = { id: "a", caller: "alice", startedAt: began };
  for (let at = 0; at < flood.length; at += 500)
    await Promise.all(flood.slice(at, at + 500).map((signIn) => ended.add(signIn, Date.now() + HOUR)));
  expect(ended.has(alice)).toBe(false);
  expect(await ended.add(alice, Date.now() + HOUR)).toBe(true);
  expect([alice, { id: "released" }, ...flood].every((signIn) => ended.has(signIn))).toBe(true);
  expect(ended.has({ id: "new", caller: "mallory", startedAt: ended.startFor("mallory") })).toBe(false);
  expect(await redis.client.hlen(record)).toBeLessThan(210);
});

test.each(["Redis", "a data folder"])(
  "in %s, a record is fetched again only after a change, whoever made it",
  async (kind) => {
    const [url, dataDir] = kind === "Redis" ? [(await startRedis()).url] : [undefined, scratchDir()];
    const start = () => openStore(configSchema.parse({ redis: { url } }).redis, { capacity: () => 100, dataDir });
    const stores = [await start(), await start(), await start()];
    for (const store of stores) defer(() => store.close());
    // The last never rereads, and so writes as earlier releases do.
    const [own, other, old] = stores.map(({ records }) => records);
    expect([await own.reread("map"), await other.reread("map")]).toEqual([undefined, undefined]);
    const expected = {};
    for (const [step, writers] of [
      [own],
      [own],
      [other],
      [old],
      [own],
      [other, own],
      [old, own],
      [own, old],
      [own],
    ].entries()) {
      for (const [at, writer] of writers.entries()) {
        expected[`field${at}`] = `${step}`;
        await writer.write("map", { [`field${at}`]: `${step}`, gone: null }, Infinity);
      }
      expect(await own.reread("map")).toEqual(expected);
    }
    expect(await own.reread("map")).toBe(await own.reread("map"));
    await own.update("map", { field1: null }, Infinity);
    expect(await own.reread("map")).toEqual({ field0: "8" });
    await own.take("map");
    expect([await own.reread("map"), await other.reread("map")]).toEqual([undefined, undefined]);
  },
);

const YEAR = 365 * 24 * HOUR;

test.each(["Redis", "a data folder"])("in %s, a write while the clock is far ahead loses nothing", async (kind) => {
  const [url, dataDir] = kind === "Redis" ? [(await startRedis()).url] : [undefined, scratchDir()];
  async function start() {
    const store = await openStore(configSchema.parse({ redis: { url } }).redis, { capacity: () => 100, dataDir });
    defer(() => store.close());
    return store;
  }
  const inAnHour = new Date(Date.now() + HOUR).toISOString();
  const first = await start();
  await issueKey(first, { caller: "ann", expiresAt: inAnHour });
  await suspend(first, "ann", { until: inAnHour });
  await first.records.write("accounts:ann", { wiki: "1" }, 24 * HOUR);

  setSystemTime(Date.now() + YEAR);
  const wrong = await start();
  for (const caller of ["bob", "eve"]) await Promise.all([issueKey(wrong, { caller }), suspend(wrong, caller)]);
  await wrong.records.write("accounts:ann", { tracker: "2" }, 24 * HOUR);

  setSystemTime();
  const later = await start();
  for (const list of [listIssuedKeys, readSuspensions])
    expect((await list(later)).map(({ caller }) => caller).sort()).toEqual(["ann", "bob", "eve"]);
  expect(await later.records.read("accounts:ann")).toEqual({ wiki: "1", tracker: "2" });
});

test("what has ended is deleted once the clock has gone on for a week after its jump", async () => {
  const redis = await startRedis();
  const { copy } = await replicaOn(redis);
  await copy.set({ short: { until: new Date(Date.now() + HOUR).toISOString() } });
  for (const [step, isKept] of [
    [YEAR, 1],
    [8 * 24 * HOUR, 0],
  ]) {
    setSystemTime(Date.now() + step);
    await copy.set({ [step]: {} });
    expect(await redis.client.hexists(RECORD, "short")).toBe(isKept);
  }
});
