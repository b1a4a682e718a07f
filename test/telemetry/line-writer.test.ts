import { afterEach, expect, test } from "bun:test";
import { existsSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { LineWriter } from "../../src/telemetry/line-writer.ts";
import { cleanUp, defer, scratchDir } from "../support/scratch.ts";
import { until } from "../support/wait.ts";

afterEach(cleanUp);

const read = (path) => readFileSync(path, "utf8");

function openWriter(path, onError = undefined) {
  const writer = new LineWriter(path, onError);
  defer(() => writer.close());
  return writer;
}

/** Runs flood.ts with its output in a pipe that is not read until `startReading`. */
function flood(lines) {
  const dir = scratchDir();
  const script = '"$0" "$1" "$2" "$3" 2>&1 | (read -r _ <&3; cat)';
  const args = [process.execPath, join(import.meta.dir, "flood.ts"), dir, String(lines)];
  const child = Bun.spawn(["sh", "-c", `exec 3<&0; ${script}`, ...args], { stdin: "pipe" });
  const startReading = () => child.stdin.end();
  defer(startReading);
  const report = (name) => until(() => JSON.parse(read(join(dir, name))), name);
  return { child, startReading, report };
}

test("lines are appended in order, without a flush", async () => {
  const path = join(scratchDir(), "out");
  writeFileSync(path, "earlier\n");
  const writer = openWriter(path);
  let expected = "earlier\n";
  for (let index = 0; index < 5000; index++) {
    writer.write(`${index} é\n`);
    expected += `${index} é\n`;
    if (index % 100 === 0) await Bun.sleep(1);
  }
  await until(() => read(path).endsWith("4999 é\n"));
  expect(read(path)).toBe(expected);
});

test("a full pipe stops neither timers nor file access; lines stay whole, and the rest are counted", async () => {
  const { child, startReading, report } = flood(20_000);
  const { dropped } = await report("alive");
  startReading();
  const lines = (await child.stdout.text()).trimEnd().split("\n");
  for (const fd of [0, 1]) {
    const own = lines.map((line) => JSON.parse(line)).filter((line) => line.writer === fd);
    expect(dropped[fd]).toBeGreaterThan(0);
    expect(own.map((line) => line.index)).toEqual([...Array(20_000 - dropped[fd]).keys()]);
  }
});

test("close gives up on a pipe that nobody reads, and counts what was lost", async () => {
  const { child, startReading, report } = flood(1000);
  const { dropped } = await report("closed");
  startReading();
  const written = (await child.stdout.text()).split("\n").length - 1;
  expect(written).toBeLessThan(2000);
  expect(written + dropped[0] + dropped[1]).toBe(2000);
});

test("a renamed, replaced or removed file is opened anew", async () => {
  const path = join(scratchDir(), "out");
  const writer = openWriter(path);
  const write = async (line) => {
    writer.write(line);
    await writer.flush();
  };
  await write("a\n");
  renameSync(path, `${path}.1`);
  await write("b\n");
  renameSync(path, `${path}.2`);
  writeFileSync(path, "");
  await write("c\n");
  expect([read(`${path}.1`), read(`${path}.2`), read(path)]).toEqual(["a\n", "b\n", "c\n"]);
  rmSync(path);
  await write("d\n");
  expect(read(path)).toBe("d\n");
});

test("lines outlast a failure of the output, which is reported once", async () => {
  const dir = join(scratchDir(), "logs");
  mkdirSync(dir);
  const errors = [];
  const writer = openWriter(join(dir, "out"), (error) => errors.push(error.code));
  rmSync(dir, { recursive: true });
  writer.write("a\n");
  await writer.flush();
  writer.write("b\n");
  expect(existsSync(dir)).toBe(false);
  mkdirSync(dir);
  await writer.close();
  expect([read(join(dir, "out")), errors, writer.dropped]).toEqual(["a\nb\n", ["ENOENT"], 0]);
  writer.write("late\n");
  expect(writer.dropped).toBe(1);
});
