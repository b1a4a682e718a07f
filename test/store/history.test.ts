import { afterEach, describe, expect, test } from "bun:test";
import { searchHistory } from "../../src/telemetry/call-search.ts";
import { HistoryWriter } from "../../src/telemetry/history-writer.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, defer, scratchDir } from "../support/scratch.ts";
import { until } from "../support/wait.ts";
import { budgetsOn, open, openFolder, STORES } from "./support.ts";

afterEach(cleanUp);

const lineOf = (n, more = {}) =>
  JSON.stringify({ v: 1, time: new Date(n).toISOString(), caller: `c${n % 3}`, id: "a/b", outcome: "ok", n, ...more });
const range = (from, to) => Array.from({ length: to - from }, (_, at) => from + at);
const numbers = ({ calls }) => calls.map(({ n }) => n);
const all = async ({ history }) => numbers(await searchHistory(history, {}, { limit: 10_000 }));

function writerOn(store, calls, maxSize = 2 ** 30) {
  const writer = Object.assign(new HistoryWriter(store), { config: { calls, maxSize } });
  defer(() => writer.close());
  return writer;
}

async function write(writer, from, to, more = {}) {
  for (const n of range(from, to)) writer.add(lineOf(n, more));
  await writer.flush();
}

describe.each(STORES.filter(([name]) => name !== "shared dataDir"))("%s", (_, openStore) => {
  test("keeps the latest calls, and pages and follows without a gap or a repeat", async () => {
    const store = await openStore();
    const writer = writerOn(store, 700);
    const search = (page) => searchHistory(store.history, { caller: ["c1"] }, { limit: 150, ...page });
    expect(await search({})).toEqual({ calls: [], latest: 0 });
    await write(writer, 0, 1000);
    expect(await all(store)).toEqual(range(300, 1000).reverse());

    const first = await search({});
    await write(writer, 1000, 1006);
    const second = await search({ before: first.next });
    const ofCaller = (from, to) => range(from, to).filter((n) => n % 3 === 1);
    expect([...numbers(first), ...numbers(second)]).toEqual(ofCaller(306, 1000).reverse());
    expect(second.next).toBeUndefined();
    expect(await search({ after: first.latest })).toMatchObject({ calls: [{ n: 1003 }, { n: 1000 }], latest: 1006 });
    expect(await search({ after: 5000 })).toEqual({ calls: [], latest: 1006 });
  });

  test("finds a caller whose id is written with escapes, and none that only the arguments name", async () => {
    const store = await openStore();
    const writer = writerOn(store, 700);
    const callers = ['a","b', "a\\b", "a\0b", "Émile"];
    for (const [n, caller] of callers.entries()) await write(writer, n, n + 1, { caller, arguments: { caller: "x" } });
    const found = async (filter) => numbers(await searchHistory(store.history, filter, { limit: 10 }));
    for (const [n, caller] of callers.entries()) expect(await found({ caller: [caller] })).toEqual([n]);
    expect(await found({ caller: ["éMI"], partial: true })).toEqual([3]);
    expect(await found({ caller: ["x"] })).toEqual([]);
  });

  test("a busy caller pushes out its own calls, and the others' go when nobody is busy", async () => {
    const store = await openStore();
    const writer = writerOn(store, 700);
    await write(writer, 1000, 1300);
    await write(writer, 1300, 4000, { caller: 'busy","' });
    expect(await all(store)).toEqual([...range(1000, 1300), ...range(3600, 4000)].reverse());

    const search = (page) => searchHistory(store.history, { caller: ["c*"] }, { limit: 250, ...page });
    const first = await search({});
    expect(numbers(await search({ before: first.next }))).toEqual(range(1000, 1050).reverse());
    expect(await search({ after: first.latest })).toEqual({ calls: [], latest: 3000 });

    await write(writer, 4000, 5000);
    expect(await all(store)).toEqual(range(4300, 5000).reverse());
  });

  test("long lines are bounded by their bytes", async () => {
    const store = await openStore();
    const more = { arguments: "é".repeat(5000) };
    await write(writerOn(store, 700, 10.5 * Buffer.byteLength(lineOf(100, more))), 100, 200, more);
    expect(await all(store)).toEqual(range(190, 200).reverse());
  });
});

test("the history in dataDir outlasts the process", async () => {
  const folder = scratchDir();
  const before = await openFolder(folder);
  await write(writerOn(before, 3), 0, 5);
  await before.close();
  const after = await openFolder(folder);
  await write(writerOn(after, 3), 5, 6);
  expect(await all(after)).toEqual([5, 4, 3]);
});

test("two processes on one folder keep to one bound, and a caller who slowly becomes busy loses its own calls", async () => {
  const folder = scratchDir();
  const stores = [await openFolder(folder), await openFolder(folder)];
  const writers = stores.map((store) => writerOn(store, 100));
  for (const turn of range(0, 30)) {
    await write(writers[Number(turn % 4 === 0)], 1000 + turn * 5, 1005 + turn * 5);
    expect(await all(stores[0])).toHaveLength(Math.min(100, turn * 5 + 5));
  }
  for (const turn of range(0, 100)) await write(writers[0], 2000 + turn, 2001 + turn, { caller: "cx" });
  expect(await all(stores[0])).toEqual([...range(1100, 1150), ...range(2050, 2100)].reverse());
});

test("in a small Redis it takes a tenth, and gives that up when others need the room", async () => {
  const redis = await startRedis({ config: ["maxmemory 10mb", "maxmemory-policy noeviction"] });
  const store = await open({ url: redis.url });
  const writer = writerOn(store, 1e6);
  const more = { arguments: "x".repeat(10_000) };
  for (const turn of range(0, 5)) await write(writer, turn * 300, turn * 300 + 300, more);
  expect((await all(store)).length).toBeWithin(90, 105);

  await redis.client.setrange("others", 6_200_000, "x");
  await until(async () => {
    await write(writer, 0, 1, more);
    return (await all(store)).length < 30;
  });
  const { admitted } = budgetsOn(store, { budgets: [{ name: "burst", calls: 2, per: "1h", onStoreFailure: "deny" }] });
  expect(await admitted(3)).toBe(2);
});

test.each([
  ["tells its use of memory", "+info"],
  ["refuses INFO", "-info"],
])("a Redis that has just become full, and %s, gets room with no call made", async (_, rule) => {
  const redis = await startRedis({ config: ["maxmemory-policy noeviction"] });
  await redis.client.call("ACL", "SETUSER", "default", rule);
  const store = await open({ url: redis.url });
  const writer = writerOn(store, 1e6);
  for (const turn of range(0, 2)) await write(writer, turn * 150, turn * 150 + 150, { arguments: "x".repeat(10_000) });
  const stats = await redis.client.call("MEMORY", "STATS");
  await redis.client.config("SET", "maxmemory", String(stats[stats.indexOf("total.allocated") + 1] - 400_000));
  await expect(store.records.write("s:1", { a: "1" }, 60_000)).rejects.toThrow("OOM");
  await until(() => store.status.writable);
  await store.records.write("s:1", { a: "1" }, 60_000);
  const left = await all(store);
  expect(left.length).toBeLessThan(300);
  expect(left).toEqual(range(300 - left.length, 300).reverse());
});

test("while Redis is down lines wait, up to a bound, and are then written once", async () => {
  const redis = await startRedis();
  const store = await open({ url: redis.url });
  const writer = writerOn(store, 1000);
  await redis.kill();
  await until(() => !store.up);
  await write(writer, 0, 500, { arguments: "x".repeat(10_000) });
  expect(writer.dropped).toBeWithin(50, 100);
  await redis.start();
  await until(async () => (await all(store)).length === 500 - writer.dropped);
  expect(await all(store)).toEqual(range(0, 500 - writer.dropped).reverse());
});
