import { expect, test } from "bun:test";
import { openStore } from "../../src/store/open.ts";
import { StickyLeases } from "../../src/upstream/replicas/sticky.ts";

test("an upstream that a reload replaced does not free its successor's lease", async () => {
  const store = await openStore({}, { capacity: () => 10 });
  const elsewhere = { records: store.records, bus: { replica: "another" } };
  const pool = { has: () => true, drop() {} };
  const [old, successor, rival] = [store, store, elsewhere].map((its) => new StickyLeases("up", its, pool));
  await old.stop();
  await old.holder("ann");
  await successor.holder("ann");
  await old.stop();
  expect(await rival.holder("ann")).toBe(store.bus.replica);
  await Promise.all([successor.stop(), rival.stop()]);
  await store.close();
});
