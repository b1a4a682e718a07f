import { expect, test } from "bun:test";
import { listResult } from "../../src/protocol/list-result.ts";
import { seeded } from "../support/random.ts";

test("lists that share items are each the JSON of their own, whichever was written first", async () => {
  const { int, chance } = seeded(3);
  const items = Array.from({ length: 600 }, (_, n) => ({ name: `t${n}`, text: 'é顧😀"\n\ud800'.repeat(int(0, 60)) }));
  const lists = [0.3, 0.02, 1, 0, 0.9].map((share) => items.filter(() => chance(share)));
  lists.push(items.toReversed(), [items[0], items[0]]);
  for (const some of [lists.slice(0, 3), lists]) {
    const results = await Promise.all(some.map((tools) => listResult("tools", tools, { ttlMs: 1 })));
    expect(results.map(({ text }) => text)).toEqual(some.map((tools) => JSON.stringify({ ttlMs: 1, tools })));
    for (const [at, result] of results.entries())
      expect(result.without(["ttlMs"]).exact()).toEqual({ tools: some[at] });
  }
});
