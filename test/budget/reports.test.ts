import { afterEach, expect, test } from "bun:test";
import { usageOf } from "../../src/budget/ledger.ts";
import { parseRow } from "../../src/budget/ledger-rows.ts";
import { matcher } from "../../src/config/pattern.ts";
import { keyPart } from "../../src/store/keys.ts";
import { DAY_MS, dayOf } from "../../src/store/meter.ts";
import { budgetsOn, openFolder, STORES } from "../store/support.ts";
import { seeded } from "../support/random.ts";
import { cleanUp } from "../support/scratch.ts";
import { until } from "../support/wait.ts";

afterEach(cleanUp);

const DAYS = [4, 3, 2, 0].map((age) => dayOf(Date.now() - age * DAY_MS));
const CALLERS = ["a", "ab", "a b", 'say "hi"\\', "é\0", "],[", ...Array.from({ length: 20 }, (_, n) => `bot-${n}`)];
const FILTERS = {
  caller: ["a", "bot-1*", "*hi*"],
  group: ["ops", "*"],
  upstream: ["crm"],
  tool: ["*/get", "crm/*"],
  costCentre: ["north*"],
};

function entriesOf(random) {
  const entries = new Map();
  for (let n = 0; n < 400; n++) {
    const [caller, groups] = [keyPart(random.pick(CALLERS)), random.pick(["", "ops", "bots,ops"])];
    const row = `${caller} ${groups} ${random.pick(["crm/get", "crm/get_all", "pay/get"])}${random.pick(["", " north", " north%0020east"])}`;
    const cost = random.pick([0, 1, -7, 999_999_999_999_999, 4_000_000_000_000_001, random.int(0, 1e9)]);
    entries.set(row, { row, calls: random.pick([-1, 0, 1, 1, 250]), cost });
  }
  return [...entries.values()];
}

/** The report, worked out row by row. */
function expected(ledger, by, filter) {
  const fits = (column, value) => !filter[column] || matcher(filter[column])(value);
  const [sums, totals] = [{}, {}];
  const add = (table, key, { calls, cost }) => {
    table[key] = [(table[key]?.[0] ?? 0) + calls, (table[key]?.[1] ?? 0n) + BigInt(cost)];
  };
  for (const entry of ledger.filter(({ calls }) => calls > 0)) {
    const { caller, groups, id, costCentre } = parseRow(entry.row);
    const all = groups
      .map((group) => ({ caller, group, upstream: id.split("/")[0], tool: id, costCentre, day: entry.day }))
      .filter((values) => Object.entries(values).every(([column, value]) => fits(column, value)));
    for (const key of new Set(all.map((values) => JSON.stringify(by.map((column) => values[column])))))
      add(sums, key, entry);
    if (all.length > 0) add(totals, entry.day, entry);
  }
  return { sums, totals };
}

test.each(STORES.filter(([name]) => name === "dataDir" || name === "redis"))(
  "in %s, every report of open and closed days is the sum of its rows",
  async (_, openStore) => {
    const [random, store] = [seeded(1), await openStore()];
    const ledger = DAYS.flatMap((day) => entriesOf(random).map((entry) => ({ day, ...entry })));
    for (const { day, row, calls, cost } of ledger) store.meter.submit(["record", Date.parse(day), row, calls, cost]);
    await store.meter.settled();
    budgetsOn(store, {});
    for (const kind of ["rows", "total"])
      await until(async () => (await store.meter.summaries(DAYS.slice(0, -1), kind)).every(Boolean));
    for (let report = 0; report < 60; report++) {
      const by = [...Object.keys(FILTERS), "day"].filter(() => random.chance(0.3));
      const chosen = Object.entries(FILTERS).filter(() => random.chance(0.2));
      const filter = Object.fromEntries(chosen.map(([column, patterns]) => [column, [random.pick(patterns)]]));
      const { rows, totals } = await usageOf(store, DAYS, by, filter);
      expect({
        sums: Object.fromEntries(rows.map(({ names, calls, cost }) => [JSON.stringify(names), [calls, cost]])),
        totals: Object.fromEntries(totals.map(({ day, calls, cost }) => [day, [calls, cost]])),
      }).toEqual(expected(ledger, by, filter));
    }
  },
);

test("a day that is read in several slices has each row once, open or closed", async () => {
  const store = await openFolder();
  const day = DAYS[0];
  for (let n = 0; n < 10_001; n++) store.meter.submit(["record", Date.parse(day), `c${n % 5000}  a/${n}`, 1, n]);
  await store.meter.settled();
  const open = await usageOf(store, [day], ["caller", "upstream"]);
  expect([open.rows.length, open.total]).toEqual([5000, { calls: 10_001, cost: 50_005_000n }]);
  budgetsOn(store, {});
  await until(async () => (await store.meter.summaries([day], "rows"))[0]);
  expect(await usageOf(store, [day], ["caller", "upstream"])).toEqual(open);
});
