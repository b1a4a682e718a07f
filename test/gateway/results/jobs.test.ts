import { afterAll, expect, spyOn, test } from "bun:test";
import { JobQueue } from "../../../src/gateway/results/jobs.ts";
import { Cancellation } from "../../../src/runtime/cancellation.ts";
import { memory } from "../../../src/runtime/memory.ts";
import { until } from "../../support/wait.ts";

const jobs = new JobQueue();
afterAll(() => jobs.close());

const find = (caller) => jobs.run(caller, "find", new SharedArrayBuffer(1000), { wanted: "x", offset: 0, room: 100 });

/** A query that would run until its time is up. */
function endless(caller) {
  const json = JSON.stringify(Array.from({ length: 1000 }, (_, id) => ({ id })));
  const bytes = new SharedArrayBuffer(json.length);
  Buffer.from(bytes).write(json);
  const jsonPart = { start: 0, end: json.length };
  const options = { path: "$..[?$..[?$..[?$..[?@.none]]]]", jsonPart, offset: 0, room: 100, maxParsed: 1e9 };
  const cancellation = new Cancellation();
  const ended = jobs.run(caller, "select", bytes, options, cancellation).catch(({ message }) => message);
  return {
    stop() {
      cancellation.cancel();
      return ended;
    },
  };
}

test("a small job starts at once, though another caller's results fill the memory and its job runs", async () => {
  const full = memory.reserve("ann", "results");
  full.add(memory.capacity);
  const running = [find("ann")];
  const before = memory.used.results;
  running.push(find("bob"));
  const reservedAtStart = memory.used.results - before;
  full.release();
  await Promise.all(running);
  expect(reservedAtStart).toBe(3000);
});

test("a result does not wait for queries, and cancelled ones stop, running or waiting, and hold nothing", async () => {
  const queries = ["ann", "bob", "ann", "bob"].map(endless);
  const options = { rules: ["email"], credentials: [] };
  for (const caller of ["eve", "ann"]) {
    const { json } = await jobs.run(caller, "redact", '{"structuredContent":"a@b.co"}', options);
    expect(Buffer.from(json).toString()).toContain("[redacted:email]");
  }
  expect(await Promise.all(queries.map(({ stop }) => stop()))).toEqual(Array(4).fill("its call was cancelled"));
  expect(memory.used.results).toBe(0);
});

test("a caller who has just had a turn waits behind one who has not", async () => {
  const queries = ["ann", "bob", "ann", "bob"].map(endless);
  const late = find("eve");
  await queries[0].stop();
  expect((await late).text).toBe("No match.");
  expect(await Promise.all(queries.map(({ stop }) => stop()))).toEqual(Array(4).fill("its call was cancelled"));
});

test("a result waits until the process has room for its copies, and a small one passes it", async () => {
  const { limit } = memory;
  const collect = spyOn(memory, "collectIfScarce");
  const ended = [];
  const redact = async (caller, padding) => {
    const json = `{"structuredContent":"a@b.co"}${" ".repeat(padding)}`;
    await jobs.run(caller, "redact", json, { rules: ["email"], credentials: [] });
    ended.push(caller);
  };
  // Less than any process takes.
  memory.limit = 30 * 2 ** 20;
  const large = redact("ann", 600_000);
  try {
    await redact("bob", 0);
    await until(() => collect.mock.calls.length >= 3);
    expect(ended).toEqual(["bob"]);
  } finally {
    memory.limit = limit;
    collect.mockRestore();
  }
  await large;
  expect(ended).toEqual(["bob", "ann"]);
});
