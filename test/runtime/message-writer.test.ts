import { expect, test } from "bun:test";
import { MessageWriter } from "../../src/runtime/message-writer.ts";
import { until } from "../support/wait.ts";

const unexpected = () => expect.unreachable();

test("messages reach the reader in order, one a line, and those of one turn in one write", async () => {
  const cat = Bun.spawn(["cat"], { stdin: "pipe" });
  const read = cat.stdout.text();
  let writes = 0;
  const sink = { write: (lines) => ++writes && cat.stdin.write(lines), flush: () => cat.stdin.flush() };
  const writer = new MessageWriter(sink, unexpected);
  for (const message of ['"é"', "[\r\n1]", "2"]) writer.write(message);
  expect(writer.isBlocked).toBe(false);
  await writer.flushed();
  expect(writes).toBe(1);
  const long = `"${"’".repeat(500_000)}"`;
  for (const message of ["3", ["[\n", Buffer.from(long), "]"], long, "4"]) writer.write(message);
  await writer.flushed();
  expect(writer.backlog).toBe(0);
  await cat.stdin.end();
  expect((await read).split("\n")).toEqual(['"é"', "[  1]", "2", "3", `[ ${long}]`, long, "4", ""]);
});

test("what a reader does not take is counted, until that reader has gone", async () => {
  const sleeper = Bun.spawn(["sleep", "30"], { stdin: "pipe" });
  let counted = 0;
  const writer = new MessageWriter(
    sleeper.stdin,
    () => {},
    (change) => (counted += change),
  );
  const message = "1".repeat(2 ** 21);
  writer.write(message);
  await until(() => writer.isBlocked);
  writer.write(message);
  expect(counted).toBe(2 * (message.length + 1));
  sleeper.kill();
  await writer.flushed();
  expect([counted, writer.backlog]).toEqual([0, 0]);
});
