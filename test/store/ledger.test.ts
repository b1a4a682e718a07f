import { afterEach, expect, setSystemTime, test } from "bun:test";
import { readSuspensions, suspend } from "../../src/access/suspensions.ts";
import { usageOf } from "../../src/budget/ledger.ts";
import { DAY_MS, dayOf } from "../../src/store/meter.ts";
import { packLedger } from "../../src/store/packed-ledger.ts";
import { DataFile } from "../../src/store/sqlite/database.ts";
import { SqliteLedger } from "../../src/store/sqlite/ledger.ts";
import { seeded } from "../support/random.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, defer, scratchDir } from "../support/scratch.ts";
import { until } from "../support/wait.ts";
import { budgetsOn, ledger, open, openFolder, who } from "./support.ts";

afterEach(async () => {
  setSystemTime();
  await cleanUp();
});

const BASE = "switchyard:v1:{switchyard}:";
const NOW = Date.now();
const ago = (days) => NOW - days * DAY_MS;
const sorted = (entries) => entries.toSorted((a, b) => (a.row < b.row ? -1 : 1));
const usedMemory = async (client) => Number(/used_memory:(\d+)/.exec(await client.info("memory"))[1]);
const allPacked = (client) =>
  until(async () => (await client.keys(`${BASE}*ledger:*`)).every((key) => key.includes("packed-")), "packing");

/** 1,000 callers with random ids, who each use 5 of 500 tools. */
function busyDay(seed) {
  const random = seeded(seed);
  const hex = (length) => Array.from({ length }, () => random.int(0, 15).toString(16)).join("");
  const tools = Array.from({ length: 500 }, (_, n) => `server-${n % 20}/tool_${hex(10)}`);
  return Array.from({ length: 1000 }, () => {
    const caller = `sso:${[8, 4, 4, 4, 12].map(hex).join("-")} staff,team-${random.int(1, 50)}`;
    const first = random.int(0, 499);
    return Array.from({ length: 5 }, (_, n) => {
      const calls = random.int(1, 500);
      const row = `${caller} ${tools[(first + 100 * n + random.int(0, 99)) % 500]}`;
      return { row, calls, cost: BigInt(calls * random.int(1, 2_000_000)) };
    });
  }).flat();
}

/** Adds rows to a day as both releases stored them, with a lifetime. */
async function writeAsReleased(client, at, entries) {
  const key = `${BASE}ledger:${dayOf(at)}`;
  const writes = entries.flatMap(({ row, calls, cost }) => [
    ["hincrby", key, `calls ${row}`, calls],
    ["hincrby", key, `cost ${row}`, String(cost)],
  ]);
  await client.multi([...writes, ["pexpireat", key, Date.parse(dayOf(at)) + 400 * DAY_MS]]).exec();
}

test("days that a release stored are packed whole, small enough for 400 of them in 50 MiB", async () => {
  const { url, client } = await startRedis();
  const days = [2, 30, 399].map((age) => ({ at: ago(age), entries: busyDay(age) }));
  for (const { at, entries } of days) await writeAsReleased(client, at, entries);
  const store = await open({ url });
  budgetsOn(store, {});
  await allPacked(client);
  for (const { at, entries } of days) {
    const key = `${BASE}packed-ledger:${dayOf(at)}`;
    await until(() => client.hexists(key, "summarised"));
    expect(sorted(await store.meter.ledger(dayOf(at)))).toEqual(sorted(entries));
    expect(400 * (await client.memory("USAGE", key, "SAMPLES", 0))).toBeLessThan(50 * 2 ** 20);
    expect(await client.pttl(key)).toBe(-1);
  }
});

test("late records and refunds count while several replicas pack", async () => {
  const { url, client } = await startRedis();
  const [at, row] = [ago(3), "ci bots crm/find and-a-further-column"];
  const others = busyDay(1).slice(0, 1500);
  await writeAsReleased(client, at, [...others, { row, calls: 10, cost: 10n }]);
  const stores = await Promise.all([open({ url }), open({ url }), open({ url })]);
  const generation = async () => Number(await client.hget(`${BASE}packed-ledger:${dayOf(at)}`, "generation"));
  let [calls, retention] = [10, 100];
  for (let seen = -1; seen < 3; ) {
    // A new retention starts a sweep.
    if (seen < (await generation())) {
      for (const { meter } of stores) meter.retainLedger(++retention);
      seen++;
    }
    await writeAsReleased(client, at, [{ row, calls: 2, cost: 2n }]);
    stores[0].meter.submit(["record", at, row, -1, -1]);
    calls++;
    const entries = await stores[0].meter.ledger(dayOf(at));
    expect([entries.length, entries.find((entry) => entry.row === row)]).toEqual([
      others.length + 1,
      { row, calls, cost: BigInt(calls) },
    ]);
    await Bun.sleep(20);
  }
});

test("a day whose packing was cut short still reports, and is finished", async () => {
  const { url, client } = await startRedis();
  const day = dayOf(ago(5));
  const entry = { row: "ci  a/b", calls: 2, cost: 9_000_000_000_000_001n };
  await client.hset(`${BASE}packing-ledger:${day}`, { "calls ci  a/b": 2, "cost ci  a/b": String(entry.cost) });
  const store = await open({ url });
  expect(await store.meter.ledger(day)).toEqual([entry]);
  budgetsOn(store, {});
  await allPacked(client);
  expect(await store.meter.ledger(day)).toEqual([entry]);
});

test("version 1 of a packed day is read, and a later version is named", async () => {
  const { url, client } = await startRedis();
  const rows = Buffer.from("KLUv/SAmMQEAW1siY2kgYm90cyBjcm0vZmluZCJdLFszXSxbIjE1MDAwMDAiXV0=", "base64");
  await client.hset(`${BASE}packed-ledger:2026-03-01`, { version: 1, generation: 1, rows });
  await client.hset(`${BASE}packed-ledger:2026-03-02`, { version: 2, generation: 1, rows });
  const { meter } = await open({ url });
  expect(await meter.ledger("2026-03-01")).toEqual([{ row: "ci bots crm/find", calls: 3, cost: 1_500_000n }]);
  await expect(meter.ledger("2026-03-02")).rejects.toThrow("version 2");
});

test("ledger.retention applies to the days that are stored", async () => {
  const { url, client } = await startRedis();
  for (const age of [10, 40]) await writeAsReleased(client, ago(age), [{ row: "ci  a/b", calls: 1, cost: 1n }]);
  const { configure } = budgetsOn(await open({ url }), { ledger: { retention: "30d" } });
  await allPacked(client);
  const kept = `${BASE}packed-ledger:${dayOf(ago(10))}`;
  expect(await client.keys(`${BASE}*ledger:*`)).toEqual([kept]);
  expect(await client.pttl(kept)).toBe(-1);
  configure({ ledger: { retention: "10d" } });
  await until(async () => !(await client.exists(kept)), "the shorter retention");
  expect(() => configure({ ledger: { retention: "36h" } })).toThrow("whole days");
});

test("a Redis that the released ledger has filled gets room again", async () => {
  const { url, client } = await startRedis();
  for (const age of [2, 3, 4]) await writeAsReleased(client, ago(age), busyDay(age));
  await client.config("SET", "maxmemory", (await usedMemory(client)) - 1_000_000);
  const store = await open({ url });
  expect(store.status).toMatchObject({ writable: false, cause: expect.stringContaining("OOM") });
  const { admitted, events } = budgetsOn(store, { budgets: [{ name: "b", calls: 2, per: "1h" }] });
  await allPacked(client);
  await until(() => store.status.writable);
  expect([await admitted(3), events.failures]).toEqual([2, 0]);
  expect(await store.meter.ledger(dayOf(ago(3)))).toHaveLength(5000);
});

test("the ledger stops growing before Redis is full, and loses no row", async () => {
  const { url, client } = await startRedis();
  await client.config("SET", "maxmemory", 6_000_000);
  const store = await open({ url });
  const { call, admitted, events } = budgetsOn(store, {
    budgets: [{ name: "b", calls: 2, per: "1h", match: ["paid/*"] }],
  });
  const name = "x".repeat(200);
  // These rows would take 10 MB.
  for (let n = 0; n < 150; n++)
    await Promise.all(Array.from({ length: 100 }, (_, m) => call({ id: `free/${name}${n}.${m}` })));
  expect(store.status).toMatchObject({ writable: true, ledgerPaused: true });
  expect([await admitted(3, { caller: who("new"), id: "paid/x" }), events.failures]).toEqual([2, 0]);
  await suspend(store, "other");
  expect(await readSuspensions(store)).toHaveLength(1);

  await client.config("SET", "maxmemory", 0);
  await until(async () => Bun.deepEquals(await ledger(store), { ci: [15_000, 15_000], new: [2, 2] }), "the rows");
});

test("a server deletes the long counts that have ended, and takes the lifetime from the others", async () => {
  const { url, client } = await startRedis();
  const [ended, live, short] = ["calls:day:b|all", "spend:7200000:b|all", "calls:60000:b|all"].map((key) => BASE + key);
  const count = (ends) => ({ used: 1, head: 1, tail: 1, since: 1, 1: `${ends} 1` });
  await client.hset(ended, count(ago(1)));
  for (const key of [live, short])
    await client
      .multi()
      .hset(key, count(ago(-1)))
      .pexpire(key, 60_000)
      .exec();
  const store = await open({ url });
  budgetsOn(store, {});
  await until(async () => !(await client.exists(ended)), "the deletion");
  expect([await client.pttl(live), (await client.pttl(short)) > 0]).toEqual([-1, true]);
});

test("summaries are added to a day that a release packed, give the rows' reports, and end with a late record", async () => {
  const { url, client } = await startRedis();
  const [at, day] = [ago(2), dayOf(ago(2))];
  const key = `${BASE}packed-ledger:${day}`;
  const entries = [
    ...busyDay(1).slice(0, 200),
    { row: "ci bots crm/find north", calls: 2, cost: 9_000_000_000_000_001n },
    { row: "ci bots,ops crm/get south", calls: 1, cost: 5n },
    { row: "ci bots crm/refunded north", calls: -1, cost: -7n },
  ];
  await client.hset(key, { version: 1, generation: 1, rows: await packLedger(entries) });
  const store = await open({ url });
  const reports = () =>
    Promise.all(
      [
        [["caller"]],
        [["group", "costCentre", "day"]],
        [["upstream"], { tool: ["crm/*"] }],
        [["tool"], { caller: ["ci"] }],
        [["day"], { group: ["ops"] }],
        [["day"]],
      ].map(([by, filter]) => usageOf(store, [day], by, filter)),
    );
  const hasSummary = async () => (await store.meter.summaries([day], "total"))[0] !== undefined;
  const fromRows = await reports();
  expect([await hasSummary(), fromRows[4].total]).toEqual([false, { calls: 1, cost: 5n }]);
  budgetsOn(store, {});
  await until(hasSummary);
  expect(await reports()).toEqual(fromRows);

  await writeAsReleased(client, at, [{ row: "ci ops crm/get", calls: 1, cost: 1n }]);
  expect((await reports())[4].total).toEqual({ calls: 2, cost: 6n });
  // A release packs the day again, and leaves the summaries as they were.
  await client.del(`${BASE}ledger:${day}`);
  await client.hset(key, { generation: 2, rows: await packLedger([{ row: "ci ops crm/get", calls: 3, cost: 4n }]) });
  expect((await reports())[5].total).toEqual({ calls: 3, cost: 4n });
});

test("a data folder's summaries give the rows' reports, and end with a late record", async () => {
  const store = await openFolder();
  const [at, day] = [ago(2), dayOf(ago(2))];
  for (const { row, calls, cost } of busyDay(1).slice(0, 200))
    store.meter.submit(["record", at, row, calls, Number(cost)]);
  await store.meter.settled();
  const reports = () => Promise.all([["caller"], ["tool"], []].map((by) => usageOf(store, [day], by)));
  const fromRows = await reports();
  budgetsOn(store, {});
  await until(async () => (await store.meter.summaries([day], "total"))[0] !== undefined);
  expect(await reports()).toEqual(fromRows);
  store.meter.submit(["record", at, "ci  a/b", 1, 1]);
  await store.meter.settled();
  expect((await reports()).map(({ total }) => total.calls)).toEqual(fromRows.map(({ total }) => total.calls + 1));
});

test("a clock that was days ahead leaves no summary that hides the rest of the day's calls", async () => {
  const store = await openFolder();
  for (const at of [NOW, ago(3)])
    for (let n = 0; n < 200; n++) store.meter.submit(["record", at, `caller-${n}  a/b`, 1, 1]);
  await store.meter.settled();
  setSystemTime(ago(-5));
  budgetsOn(store, {});
  // The latest days are summed first.
  await until(async () => (await store.meter.summaries([dayOf(ago(3))], "rows"))[0] !== undefined);
  setSystemTime(NOW);
  store.meter.submit(["record", NOW, "ci  a/b", 1, 1]);
  await store.meter.settled();
  for (const by of [["caller", "tool"], ["caller"], []])
    expect((await usageOf(store, [dayOf(NOW)], by)).total.calls).toBe(201);
});

test("calls that waited for a data folder count once, though they are written while a large day is read", async () => {
  const file = await DataFile.open(scratchDir());
  defer(() => file.close());
  const rows = new SqliteLedger(file);
  await file.write(() => {
    for (let n = 0; n < 6000; n++) rows.add(NOW, `m${n}  a/b`, 1, 1);
  });
  for (const saves of [false, true]) {
    for (const caller of ["a", "m0", "m999", "z"]) rows.addLater(NOW, `${caller}  a/b`, 10, 10);
    const reading = rows.read(dayOf(NOW));
    if (saves)
      await file.write(
        () => rows.save(),
        () => rows.saved(),
      );
    const entries = await reading;
    expect([entries.length, entries.reduce((sum, { calls }) => sum + calls, 0)]).toEqual([6002, saves ? 6080 : 6040]);
  }
});
