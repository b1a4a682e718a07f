import { Database } from "bun:sqlite";
import { afterEach, expect, setSystemTime, test } from "bun:test";
import { join } from "node:path";
import { MemoryMeter } from "../../src/store/memory-meter.ts";
import { BUCKETS, countedBy, HOUR_MS } from "../../src/store/meter.ts";
import { seeded } from "../support/random.ts";
import { cleanUp, defer, scratchDir } from "../support/scratch.ts";
import { openFolder } from "./support.ts";

afterEach(async () => {
  setSystemTime();
  await cleanUp();
});

const START = Date.UTC(2028, 0, 1);
const BUCKET_MS = HOUR_MS / BUCKETS;
const hourly = (limit) => ({ key: "hourly", unit: "spend", window: HOUR_MS, limit, observe: false, warnFrom: 400 });
const chargeOf = (cost, limit) => ({ counters: [hourly(limit)], cost, row: "", place: "", loop: "", repeats: 0 });

/** Two stores on a folder, in which release 0.3.0 has left a use of 1 in each bucket. */
async function fullFolder() {
  const folder = scratchDir();
  const meters = [(await openFolder(folder)).meter, (await openFolder(folder)).meter];
  const memory = new MemoryMeter();
  const buckets = [];
  for (let n = 1 - BUCKETS; n <= 0; n++) {
    setSystemTime(START + n * BUCKET_MS);
    await memory.charge(chargeOf(1, 1000));
    buckets.push([Date.now() + HOUR_MS, 1]);
  }
  const database = new Database(join(folder, "switchyard.db"));
  defer(() => database.close());
  const value = { window: HOUR_MS, since: buckets[0][0] - HOUR_MS, quietUntil: 0, warnedFrom: 0, buckets };
  database.run("INSERT INTO counters VALUES ('hourly', ?, ?)", [START + HOUR_MS, JSON.stringify(value)]);
  const row = (key) => database.query("SELECT value FROM counters WHERE key = ?").get(key).value;
  return { meters, memory, database, row };
}

test.each([1, 2, 3])("a folder and memory agree on full windows, whatever the clock does (seed %d)", async (seed) => {
  const random = seeded(seed);
  const { meters, memory, database, row } = await fullFolder();
  const charged = [];
  let [now, refused, joined] = [START, 0, 0];
  for (let step = 0; step < 1500; step++) {
    now += random.chance(0.005) ? random.int(0, HOUR_MS / 2) : random.pick([0, 1, BUCKET_MS, BUCKET_MS, -5]);
    setSystemTime(now + (random.chance(0.002) ? random.pick([-3, -0.5, 0.5, 3]) * HOUR_MS : 0));
    const meter = meters[Number(random.chance(0.2))];
    const charge = chargeOf(random.pick([1, 2, 3, 7]), random.pick([2000, 2000, 2000, random.int(1, 900)]));
    const result = await meter.charge(charge);
    expect(result).toEqual(await memory.charge(charge));
    if (result.admitted) charged.push(["refund", result.at, countedBy(charge, result)]);
    else refused++;
    for (const refund of random.chance(0.1) ? charged.splice(-random.pick([1, 5, random.int(1, 300)]), 1) : [])
      for (const each of [meter, memory]) each.submit(refund);
    await meter.settled();
    if (random.chance(0.1)) expect(await meter.read(charge.counters)).toEqual(await memory.read(charge.counters));
    joined += Number(JSON.parse(row("hourly")).joinedFrom > 0);
    // As an earlier release writes the row back.
    if (random.chance(0.05)) database.run("UPDATE counters SET value = json_remove(value, '$.joinedFrom')");
  }
  expect(refused).toBeGreaterThan(50);
  expect(joined).toBeGreaterThan(750);
});

test("a charge to a full window writes a short row, which holds all use for an earlier release", async () => {
  const { meters, row } = await fullFolder();
  const middles = new Set();
  for (let step = 1; step <= 80; step++) {
    setSystemTime(START + step * BUCKET_MS);
    expect((await meters[0].charge(chargeOf(1, BUCKETS))).admitted).toBe(true);
    const { buckets } = JSON.parse(row("hourly"));
    expect(buckets.length).toBeLessThan(20);
    expect(buckets.reduce((sum, [ends, amount]) => sum + (ends > Date.now() ? amount : 0), 0)).toBe(BUCKETS);
    middles.add(row("middle:1:hourly"));
  }
  expect(middles.size).toBeLessThanOrEqual(10);
});

test("without its second row, a window frees use late and never early", async () => {
  const { meters, database } = await fullFolder();
  await meters[0].charge(chargeOf(1, 1000));
  database.run("DELETE FROM counters WHERE key != 'hourly'");
  const usedAt = async (time) => {
    setSystemTime(time);
    return (await meters[0].read([hourly(1000)])).readings[0][0];
  };
  expect(await usedAt(START + HOUR_MS / 2)).toBeWithin(BUCKETS / 2 + 1, BUCKETS + 1);
  expect(await usedAt(START + HOUR_MS)).toBe(0);
});
