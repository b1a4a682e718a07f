import { join } from "node:path";
import { secretFor } from "../src/access/deployment-secret.ts";
import { Audit } from "../src/telemetry/audit.ts";
import { MAIN, writeConfig } from "../test/support/proxy.ts";
import { scratchDir } from "../test/support/scratch.ts";
import { compareCpu } from "./history.ts";
import { COST_HEADER, costCells, costOf, printTable } from "./measure.ts";

const LINES = 1_000_000;
const SECRET = "k".repeat(32);

/** Each call sets a label, and is judged by a rule that reads the labels. */
export const evidence = () =>
  compareCpu("Labels and chain", (config) => ({
    ...config,
    upstreams: { up: { ...config.upstreams.up, labels: ["untrusted"] } },
    access: [...config.access, { ask: ["up/*"], when: "'untrusted' in seen && 'private' in seen" }],
    audit: { ...config.audit, chain: true },
  }));

export async function verify(): Promise<void> {
  const file = join(scratchDir(), "audit.jsonl");
  const audit = new Audit({ file, arguments: "digest", redact: [], events: false, chain: true }, () => SECRET);
  const key = secretFor(SECRET, "audit chain");
  audit.begin({ key: () => key, records: undefined });
  const call = { method: "tools/call", id: "up/echo", listed: true, outcome: "ok", durationMs: 1.5, cost: 0 } as const;
  for (let n = 0; n < LINES; n++) {
    audit.write({ ...call, time: Date.now(), caller: { id: `bot-${n % 1000}`, groups: ["bots"] }, args: { n } });
    if (n % 1000 === 0) await Bun.sleep(1);
  }
  await audit.close();
  const config = writeConfig({ dataDir: false, secretKeys: [SECRET] });
  if (audit.dropped > 0) throw new Error("Not every line was written.");
  const rows = [];
  for (const args of [
    ["audit", "verify", "--config", config],
    ["calls", "--outcome", "error"],
  ])
    rows.push([args[0], ...costCells(await costOf([process.execPath, MAIN, ...args, file]))]);
  const title = `Reading a million chained lines (${Math.round(Bun.file(file).size / 1e6)} MB)`;
  printTable(title, ["Command", ...COST_HEADER], rows);
}
