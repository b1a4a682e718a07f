import { afterEach, expect, setSystemTime, test } from "bun:test";
import { configSchema } from "../../src/config/schema.ts";
import { labelsInForce } from "../../src/store/labels.ts";
import { MemoryMeter } from "../../src/store/memory-meter.ts";
import { amountOf, BUCKETS, countedBy, DAY_MS, dayOf, PLACE_MS, placeKeys } from "../../src/store/meter.ts";
import { RedisBus } from "../../src/store/redis/bus.ts";
import { RedisConnection, Script } from "../../src/store/redis/connection.ts";
import { RedisMeter } from "../../src/store/redis/meter.ts";
import { seeded } from "../support/random.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp, defer } from "../support/scratch.ts";

afterEach(async () => {
  setSystemTime();
  await cleanUp();
});

/** Keys expire on the server's own clock, which must not get ahead of the test's. */
const onTestClock = (source) =>
  source.replace("call('TIME')", "{ 0, ARGV[#ARGV] * 1000 }").replaceAll("'PEXPIRE'", "'EXISTS'");

/**
 * Both meters on one clock that the test sets. The script is the real one, but for where it reads the time. Two replicas
 * take turns at Redis, so what each knows of a count is often out of date.
 */
async function twins() {
  const server = await startRedis();
  const link = new RedisConnection(configSchema.parse({ redis: { url: server.url, timeout: "5s" } }).redis);
  const bus = new RedisBus(link);
  await link.open(bus);
  const run = link.run.bind(link);
  let script: Script;
  link.now = Date.now;
  link.run = (real, keys, args) => {
    if (!real.source.includes("call('TIME')")) return run(real, keys, args);
    script ??= new Script(onTestClock(real.source));
    return run(script, keys, [...args, Date.now()]);
  };
  const replicas = [new RedisMeter(link, bus), new RedisMeter(link, bus)];
  defer(() => Promise.all(replicas.map((each) => each.close())).then(() => link.close()));
  const turns = seeded(1);
  let [redis] = replicas;
  const memory = new MemoryMeter();
  const both = async (act) => {
    const [expected, actual] = await Promise.all([act(memory), act(redis)]);
    expect(actual).toEqual(expected);
    return actual;
  };
  const submit = (chore) => both((meter) => meter.submit(chore));
  const moveTo = async (time) => {
    await redis.settled();
    redis = turns.pick(replicas);
    setSystemTime(new Date(time));
  };
  return { server, both, submit, moveTo };
}

const counter = (key, unit, window, limit, more) => ({
  key,
  unit,
  window,
  limit,
  observe: false,
  warnFrom: 0,
  ...more,
});
const chargeOf = (counters, more) => ({ counters, cost: 1, row: "", place: "", loop: "", repeats: 0, ...more });

test.each([1, 2, 3])("Redis and memory agree, and no window passes its limit (seed %d)", async (seed) => {
  const random = seeded(seed);
  const { both, submit, moveTo } = await twins();
  const all = [
    counter("minute", "calls", 60_000, 12, { warnFrom: 9 }),
    counter("hour", "spend", 3_600_000, 150_000_000, { warnFrom: 100_000_000 }),
    counter("day", "calls", "day", 70),
    counter("week", "spend", "week", 900_000_000),
    counter("month", "calls", "month", 300, { warnFrom: 30 }),
    counter("trial", "calls", 90_000, 5, { observe: true }),
    counter("roomy", "calls", 30_000, 1000),
    counter("parallel", "concurrent", 0, 4),
  ];
  const kept = new Set();
  const kinds = new Set();
  let now = Date.UTC(2028, 1, 26, 23, 50);
  for (let step = 0; step < 1200; step++) {
    now += random.chance(0.01) ? random.int(0, 4 * DAY_MS) : random.pick([0, 1, 100, 250, 3000, 20_000]);
    await moveTo(now);
    const charges = Array.from({ length: random.int(1, 4) }, (_, n) =>
      chargeOf(
        all.filter(() => random.chance(0.5)),
        {
          cost: random.pick([0, 1, 100_000, 7_000_001, 200_000_000]),
          row: random.pick(["a  x/y", "b g x/z"]),
          place: `${step}.${n}`,
          loop: random.pick(["", "loop:1", "loop:2"]),
          repeats: 3,
        },
      ),
    );
    const verdicts = await both((meter) => Promise.all(charges.map((charge) => meter.charge(charge))));
    for (const [index, verdict] of verdicts.entries()) {
      const charge = charges[index];
      for (const [kind] of verdict.findings) kinds.add(kind);
      if (!verdict.admitted) continue;
      kept.add({ charge, verdict });
      if (random.chance(0.7))
        await submit([random.pick(["hold", "release"]), charge.place, placeKeys(charge.counters)]);
      if (charge.loop) await submit(["note", charge.loop, random.chance(0.8) ? "same" : "other", 6 * PLACE_MS]);
    }
    const undone = random.chance(0.2) && [...kept].at(-random.int(1, 10));
    if (undone) {
      kept.delete(undone);
      await submit(["refund", undone.verdict.at, countedBy(undone.charge, undone.verdict)]);
      await submit(["record", undone.verdict.at, undone.charge.row, -1, -undone.charge.cost]);
    }
    await both((meter) => meter.read(all));
    if (step % 50 === 0)
      await both(async (meter) => (await meter.ledger(dayOf(now))).sort((a, b) => a.row.localeCompare(b.row)));
  }
  expect([...kinds].sort()).toEqual(["loop", "over", "warn"]);

  const monday = (at) => dayOf(at - ((new Date(at).getUTCDay() + 6) % 7) * DAY_MS);
  const periods = { day: dayOf, week: monday, month: (at) => dayOf(at).slice(0, 7) };
  for (const each of all.filter(({ unit, observe }) => unit !== "concurrent" && !observe)) {
    const period = periods[each.window];
    const uses = [...kept]
      .filter(({ charge }) => charge.counters.includes(each))
      .map(({ charge, verdict: { at } }) => ({ at, in: period?.(at), amount: amountOf(each, charge.cost) }));
    const sums = uses.map((last) =>
      uses
        .filter((use) => (period ? use.in === last.in : use.at <= last.at && use.at > last.at - each.window))
        .reduce((sum, { amount }) => sum + amount, 0),
    );
    expect(Math.max(...sums)).toBeWithin(1, each.limit + 1);
  }
});

test("Redis and memory agree on labels", async () => {
  const random = seeded(4);
  const { both, submit, moveTo } = await twins();
  const some = () => ["a", "b", "c"].filter(() => random.chance(0.4));
  const counters = [counter("few", "calls", 5000, 4)];
  const outcomes = new Set();
  let now = Date.UTC(2028, 0, 1);
  for (let step = 0; step < 600; step++) {
    now += random.pick([0, 1, 20, 500, 2000]);
    await moveTo(now);
    const terms = () => ({ key: "labels:x", keepMs: 3000, assumed: random.pick([undefined, some()]), added: some() });
    const charges = [1, 2].map((n) =>
      chargeOf(counters, { loop: "l", repeats: 2, labels: { ...terms(), by: `up/${n}` } }),
    );
    for (const { findings } of await both((meter) => Promise.all(charges.map((charge) => meter.charge(charge)))))
      outcomes.add(findings[0]?.[0] ?? "admitted");
    if (random.chance(0.2))
      await submit(["label", "labels:x", 3000, [[random.pick(["", "a"]), now - random.pick([0, 1000]), ""]]]);
    await both(async (meter) => labelsInForce((await meter.labels("labels:x", "")).marks, now - 3000).sort());
  }
  expect([...outcomes].sort()).toEqual(["admitted", "labels", "over"]);
});

test.each([
  ["day", "2027-12-31T23:59:59.999Z", "2028-01-01"],
  ["week", "2027-01-03T23:00:00Z", "2027-01-04"],
  ["week", "2027-01-04T00:00:00Z", "2027-01-11"],
  ["month", "2028-02-28T12:00:00Z", "2028-03-01"],
  ["month", "2028-12-31T12:00:00Z", "2029-01-01"],
  ["month", "2100-02-01T00:00:00Z", "2100-03-01"],
])("a %s that holds %s ends on %s", async (window, start, end) => {
  const { both, moveTo } = await twins();
  const charge = chargeOf([counter("c", "calls", window, 1)], { row: "a  x/y" });
  const attempt = () => both((meter) => meter.charge(charge));
  await moveTo(start);
  await attempt();
  expect((await attempt()).findings).toEqual([["over", 0, 1, Date.parse(end) - Date.parse(start)]]);
  expect(await both((meter) => meter.ledger(start.slice(0, 10)))).toHaveLength(1);
  await moveTo(Date.parse(end) - 1);
  expect((await attempt()).admitted).toBe(false);
  await moveTo(end);
  expect((await attempt()).admitted).toBe(true);
});

test.each([
  ["month", 730],
  ["month", -730],
  ["day", 730],
  [DAY_MS, 730],
  [DAY_MS, -730],
])(
  "a window of %p is neither refilled nor blocked for good by a clock that was off by %d days",
  async (window, days) => {
    const { both, moveTo } = await twins();
    const counters = [counter("c", "calls", window, 10)];
    const admitted = async (count) => {
      let passed = 0;
      for (let n = 0; n < count; n++) passed += (await both((meter) => meter.charge(chargeOf(counters)))).admitted;
      return passed;
    };
    const start = Date.UTC(2027, 4, 10, 8);
    await moveTo(start);
    expect(await admitted(4)).toBe(4);
    await moveTo(start + days * DAY_MS);
    expect(await admitted(3)).toBe(3);
    await moveTo(start + 60_000);
    // What ran under a clock that was behind looks long over.
    expect(await admitted(10)).toBe(days > 0 ? 3 : 6);
    await moveTo(start + 32 * DAY_MS);
    expect(await admitted(11)).toBe(10);
  },
);

test("a reset finds a count that began in the same batch", async () => {
  const { both } = await twins();
  const counters = [counter("c", "calls", "day", 10)];
  setSystemTime(Date.UTC(2028, 0, 1));
  const [, found] = await both((meter) => Promise.all([meter.charge(chargeOf(counters)), meter.reset(["c"])]));
  expect(found).toBe(1);
});

test("the retry time is the first millisecond at which the call fits", async () => {
  const random = seeded(7);
  const { both, moveTo } = await twins();
  const counters = [counter("c", "spend", 60_000, 50)];
  let now = Date.UTC(2027, 0, 1);
  let refusals = 0;
  while (refusals < 50) {
    now += random.int(0, 400);
    await moveTo(now);
    const charge = chargeOf(counters, { cost: random.int(1, 20) });
    const { admitted, findings } = await both((meter) => meter.charge(charge));
    if (admitted) continue;
    refusals++;
    now += findings[0][3];
    await moveTo(now - 1);
    expect((await both((meter) => meter.charge(charge))).admitted).toBe(false);
    await moveTo(now);
    expect((await both((meter) => meter.charge(charge))).admitted).toBe(true);
  }
});

test("a busy window keeps a bounded number of buckets, and the largest sums stay exact", async () => {
  const { server, both, moveTo } = await twins();
  const counters = [counter("c", "spend", 3_600_000, 1e15)];
  const charge = chargeOf(counters, { cost: 999_999_999_999 });
  for (let step = 0; step < 1000; step++) {
    await moveTo(Date.UTC(2027, 0, 1) + step * 6000);
    await both((meter) => meter.charge(charge));
  }
  const buckets = (await server.client.hkeys("switchyard:v1:{switchyard}:c")).filter((field) => /^\d/.test(field));
  // Ended buckets are dropped eight at a time.
  expect(buckets.length).toBeWithin(BUCKETS, BUCKETS + 10);
  const { readings } = await both((meter) => meter.read(counters));
  expect(readings[0][0] % charge.cost).toBe(0);
  expect(readings[0][0] / charge.cost).toBeWithin(600, 604);
});
