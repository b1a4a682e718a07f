import { join } from "node:path";
import { MAIN, writeConfig } from "../test/support/proxy.ts";
import { seeded } from "../test/support/random.ts";
import { scratchDir } from "../test/support/scratch.ts";
import { COST_HEADER, costCells, costOf, printTable, QUICK } from "./measure.ts";

const LINES = QUICK ? 100_000 : 1_000_000;

const CONFIG = {
  upstreams: { up: { url: "http://127.0.0.1:9/mcp", tools: { "tool1*": { labels: ["private"] } } } },
  access: [
    { allow: ["*"], when: "args.amount < 990" },
    { ask: ["up/tool2*"], when: "'private' in seen && args.amount > 500" },
  ],
  budgets: [
    { name: "burst", calls: 3, per: "1m" },
    { name: "daily", spend: 400, resets: "day" },
    { name: "team", calls: 1e6, resets: "month", scope: "all" },
  ],
};

/** `switchyard replay` on the lines of 1,000 callers and 200 tools, with two conditions and three budgets. */
export async function replay(): Promise<void> {
  const random = seeded(1);
  const file = join(scratchDir(), "audit.jsonl");
  const writer = Bun.file(file).writer();
  for (let n = 0; n < LINES; n++) {
    const line = {
      v: 1,
      time: new Date(Date.UTC(2026, 5, 1) + n * 100),
      caller: `caller${random.int(1, 1000)}`,
      groups: ["staff"],
      method: "tools/call",
      id: `up/tool${random.int(1, 200)}`,
      outcome: "ok",
      durationMs: 12.5,
      cost: 1,
      resultBytes: 300,
      arguments: { amount: random.int(1, 1000), note: "the rent for the office in June" },
    };
    await writer.write(`${JSON.stringify(line)}\n`);
  }
  await writer.end();
  const command = [process.execPath, MAIN, "replay", "--config", writeConfig(CONFIG), file];
  printTable(`Replaying ${LINES} lines`, COST_HEADER, [costCells(await costOf(command, `Replayed ${LINES} calls`))]);
}
