// Writes more to stdout and stderr than a pipe holds, and reports through files that it is still running.
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { LineWriter } from "../../src/telemetry/line-writer.ts";

const [dir, count] = process.argv.slice(2);
const writers = [new LineWriter(1), new LineWriter(2)];
const report = (name) => writeFile(join(dir, name), JSON.stringify({ dropped: writers.map((each) => each.dropped) }));

for (const [writer, output] of writers.entries()) {
  for (let index = 0; index < Number(count); index++) {
    output.write(`${JSON.stringify({ writer, index, text: "é".repeat(300) })}\n`);
  }
}
await Bun.sleep(100);
await report("alive");
// A count past the writer's bound means that the test will read; let it take as long as it needs.
if (writers[0].dropped > 0) for (let round = 0; round < 10; round++) await Promise.all(writers.map((w) => w.flush()));
await Promise.all(writers.map((each) => each.close()));
await report("closed");
