import { afterEach, expect, jest, test } from "bun:test";
import { KeyUses, lastUses } from "../../src/access/key-uses.ts";
import { open } from "../store/support.ts";
import { cleanUp, defer } from "../support/scratch.ts";

afterEach(async () => {
  jest.useRealTimers();
  await cleanUp();
});

test.each([
  [10, 2000],
  [1000, 10_000],
  [20_000, 58_000],
])("with %d keys in use, a later use is stored after %d ms, and a first one after 2 s", async (count, wait) => {
  const store = await open();
  jest.useFakeTimers();
  const uses = new KeyUses(store);
  defer(() => uses.close());
  const after = async (ms) => {
    for (let left = ms; left > 0; left -= 2000) {
      jest.advanceTimersByTime(2000);
      await store.records.read("any").then(() => lastUses(store));
    }
    return lastUses(store);
  };
  for (let n = 0; n < count; n++) uses.note(`key-${n}`);
  const first = (await after(2000))["key-1"];
  uses.note("key-1");
  expect((await after(wait - 2000))["key-1"]).toBe(first);
  expect(Date.parse((await after(2000))["key-1"]) - Date.parse(first)).toBe(2000);
  uses.note("new");
  expect((await after(2000)).new).toBeString();
});
