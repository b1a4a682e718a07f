import { afterEach, expect, test } from "bun:test";
import { KnownCounts } from "../../src/store/redis/known-counts.ts";
import { UsageWindow } from "../../src/store/usage-window.ts";
import { seeded } from "../support/random.ts";
import { startRedis } from "../support/redis.ts";
import { cleanUp } from "../support/scratch.ts";
import { replicasOn } from "./support.ts";

afterEach(cleanUp);

const WINDOW = 24_000;

test("a copy is exact if it heard of every use, and otherwise counts as much as the original at each report", () => {
  const random = seeded(1);
  for (let run = 0; run < 40; run++) {
    const hearsAll = run % 2 === 0;
    const [original, known] = [new UsageWindow(WINDOW, 0), new KnownCounts()];
    let now = 1_000_000;
    for (let revision = 1; revision < 80; revision++) {
      now += random.pick([0, 30, 400, 4000]);
      original.expire(now);
      original.add(random.int(1, 9), now);
      if (!hearsAll && random.chance(0.5)) continue;
      const { buckets } = original.toJSON();
      known.learnCount([revision, "k", WINDOW, original.used, ...buckets.at(-1), now], false);
      const copy = known.usageOf("k");
      expect(copy.usedAt(now)).toBe(original.used);
      if (hearsAll) expect(copy.toJSON().buckets).toEqual(buckets);
    }
    known.clear();
  }
});

test("each day of a ledger row is kept, told and restored at its latest revision, in whatever order they come", () => {
  const random = seeded(2);
  for (let run = 0; run < 50; run++) {
    const [known, latest] = [new KnownCounts(), new Map()];
    for (let step = 0; step < 12; step++) {
      const [revision, day, row] = [random.int(1, 5000), random.int(1, 4), random.pick(["a  x/y", "b  x/y"])];
      const report = [revision, day, row, 2 * revision, 3 * revision];
      known.learnRow([...report], true);
      if (revision > (latest.get(day + row)?.[0] ?? 0)) latest.set(day + row, report);
    }
    const expected = [...latest.values()];
    expect(known.takeNews().rows.sort()).toEqual(expected.sort());
    expect(known.lostAfter(0).sort()).toEqual(
      expected.map(([revision, day, row, ...sums]) => ["restoreRow", day, row, revision, ...sums]).sort(),
    );
    known.clear();
  }
});

test("a replica tells the others of thousands of changed counts at once", async () => {
  const [a, b] = await replicasOn({ url: (await startRedis()).url }, {});
  const heard = new Set();
  b.store.bus.on("counts", ({ counts }) => {
    for (const [, key] of counts) heard.add(key);
  });
  const heardBeforeEnd = new Promise((resolve) => b.store.bus.on("end", () => resolve(heard.size)));
  await a.store.meter.reset(Array.from({ length: 4500 }, (_, n) => `calls:day:b|caller=${n}`));
  await a.store.bus.broadcast("end", 0);
  expect(await heardBeforeEnd).toBe(4500);
});
