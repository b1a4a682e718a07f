import { expect, test } from "bun:test";
import { FairMap } from "../../src/runtime/fair-map.ts";
import { FairShare } from "../../src/runtime/fair-share.ts";
import { Memory, memory } from "../../src/runtime/memory.ts";
import { callersTurn } from "../../src/runtime/waiting.ts";

const takeAll = (share, holder) => {
  while (share.take(holder));
  return share.heldBy(holder);
};

test("what a consumer holds outlasts any number of others who come and go", () => {
  const share = new FairShare(() => 100);
  share.add("stays", 3);
  for (let n = 0; n < 20_000; n++) {
    share.add(`visitor ${n}`);
    share.release(`visitor ${n}`);
  }
  expect([share.heldBy("stays"), share.heldBy("visitor 0"), share.used]).toEqual([3, 0, 3]);
});

function smallMemory() {
  const account = new Memory();
  account.limit = 256 * 2 ** 20;
  return account;
}

test("each caller who takes all it can leaves some for the next", () => {
  const share = new FairShare(() => 100);
  expect(["a", "b", "c", "d", "e"].map((holder) => takeAll(share, holder))).toEqual([75, 13, 6, 3, 2]);
  share.release("a", 75);
  expect(share.used).toBe(24);
});

test("the only caller may have the whole limit", () => {
  const [limit, hasStrangers] = [() => 100, () => false];
  expect(takeAll(new FairShare(limit, hasStrangers), "anonymous")).toBe(100);
});

test("large holdings leave small requests their room", () => {
  const account = smallMemory();
  account.reserve("hog", "replies").add(account.capacity * 2);
  expect(account.reserve("other", "requests").take(1)).toBe(false);
  expect(account.reserve("hog", "small_requests").take(1000)).toBe(true);
});

test("results that fill the memory in part finish one after another", async () => {
  const account = smallMemory();
  const part = Math.floor(account.capacity / 4);
  const results = [1, 2, 3].map(() => account.reserve("hog", "results"));
  for (const result of results) expect(result.wait(part)).toBeUndefined();
  const waits = results.map((result) => result.wait(part));
  expect(account.waiting).toBe(2);
  await Promise.all(results.map((result, index) => Promise.resolve(waits[index]).then(() => result.release())));
  expect([account.waiting, account.used.results]).toEqual([0, 0]);
});

test("a stalled reply is dropped for another caller's result, and never for its own caller's", async () => {
  const account = smallMemory();
  const reply = account.reserve("hog", "replies", () => reply.release());
  reply.add(account.capacity * 2);
  reply.readAt = -10_000;
  const own = account.reserve("hog", "results").wait(1000);
  expect([own instanceof Promise, account.dropped]).toEqual([true, 0]);
  await account.reserve("other", "results").wait(1000);
  await own;
  expect([account.dropped, account.used.replies]).toEqual([1, 0]);
});

test("a cache forgets its least recently used entries by size, and counts as memory", () => {
  const before = memory.used.caches;
  const cache = new FairMap(() => 10, 2500 / memory.capacity, memory.caches);
  for (const key of ["a", "b"]) cache.set(key, "x", "", 1000);
  cache.get("a");
  cache.set("c", "x", "", 1000);
  expect([...cache].map(([key]) => key)).toEqual(["a", "c"]);
  expect(memory.used.caches - before).toBe(2000);
  cache.clear();
  expect(memory.used.caches).toBe(before);
});

/** A map in the pool, with entries of a hundredth of the capacity. */
function filled(account, pool, entries) {
  const map = new FairMap(() => 1000, 1, pool);
  for (let key = 0; key < entries; key++) map.set(key, key, "ann", Math.floor(account.capacity / 100));
  return map;
}

test("caches together take half of the capacity, and a small one is spared", () => {
  const account = smallMemory();
  const maps = [2, 40, 40, 40].map((entries) => filled(account, account.caches, entries));
  expect(account.used.caches).toBeLessThanOrEqual(account.capacity / 2);
  expect(maps[0].size).toBe(2);
});

test("caches give way to a request, but not in vain, and state does not", () => {
  const account = smallMemory();
  const [cache, state] = [filled(account, account.caches, 50), filled(account, account.state, 16)];
  const request = account.reserve("bob", "requests");
  expect([request.take(account.capacity), cache.size]).toEqual([false, 50]);
  expect(request.take(Math.floor(account.capacity / 2))).toBe(true);
  expect([cache.size, state.size]).toEqual([34, 16]);
});

test("a caller's request does not wait behind another's thousands, which keep their order", async () => {
  const order = [];
  const flood = Array.from({ length: 2000 }, (_, n) => callersTurn("hog").then(() => order.push(n)));
  expect(await callersTurn("other").then(() => order.length)).toBeLessThan(100);
  await Promise.all(flood);
  expect(order).toEqual(flood.map((_, n) => n));
});
