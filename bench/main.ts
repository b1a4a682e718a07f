// Usage: npm run bench -- [PART]... [--quick] [--only PATTERN] [--chart FILE], or npm run bench -- --against CHECKOUT [--quick]
// It prints Markdown tables. CPU and memory are read from /proc, so it needs Linux, and redis-server on PATH.
import { existsSync } from "node:fs";
import { cpus } from "node:os";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { cleanUp } from "../test/support/scratch.ts";
import { against } from "./against.ts";
import { large, latency, peers, scale, small } from "./calls.ts";
import { chart } from "./chart.ts";
import { cluster } from "./cluster.ts";
import { crowd, soak } from "./endurance.ts";
import { evidence, verify } from "./evidence.ts";
import { features } from "./features/features.ts";
import { folder } from "./folder.ts";
import { history } from "./history.ts";
import { hooks } from "./hooks.ts";
import { huge } from "./huge.ts";
import { installed } from "./installed.ts";
import { isolation } from "./isolation.ts";
import { mirror } from "./mirror.ts";
import { openapi } from "./openapi.ts";
import { operations } from "./operations/operations.ts";
import { redaction } from "./redaction.ts";
import { replay } from "./replay.ts";
import { rest } from "./rest.ts";
import { search } from "./search.ts";
import { spending } from "./spending.ts";
import { start } from "./start.ts";

const only = () => new RegExp(values.only ?? "");
const PARTS = {
  small,
  latency,
  cluster,
  folder: () => folder(only()),
  history,
  mirror,
  hooks,
  evidence,
  verify,
  peers,
  large,
  huge: () => huge(only()),
  isolation: () => isolation(only()),
  features: () => features(only()),
  scale,
  crowd,
  search,
  redaction,
  replay,
  openapi,
  rest,
  spending: () => spending(only()),
  operations: () => operations(only()),
  start,
  installed,
  soak,
};
const { values, positionals } = parseArgs({
  options: {
    quick: { type: "boolean" },
    only: { type: "string" },
    chart: { type: "string" },
    against: { type: "string" },
  },
  allowPositionals: true,
});
const chosen = positionals.length > 0 ? positionals : Object.keys(PARTS).filter((part) => part !== "soak");
if (
  !chosen.every((part) => part in PARTS) ||
  (values.chart && !(chosen.includes("small") && chosen.includes("peers")))
) {
  console.error(`The parts are ${Object.keys(PARTS).join(", ")}. A chart needs small and peers.`);
  process.exit(2);
}
// npm runs a script in the package's folder, and names the folder where it was typed.
const other = values.against && resolve(process.env.INIT_CWD ?? ".", values.against, "src/main.ts");
if (other && (!existsSync(other) || values.chart || positionals.some((part) => part !== "small"))) {
  console.error(existsSync(other) ? "--against compares only the small call." : `--against: there is no ${other}.`);
  process.exit(2);
}

process.on("SIGINT", () => cleanUp().then(() => process.exit(130)));
console.log(`Bun ${Bun.version} on ${cpus().length} cores of ${cpus()[0].model}.`);
const results = {};
if (other) await against(other).finally(cleanUp);
else for (const part of chosen) results[part] = await PARTS[part]().finally(cleanUp);
if (values.chart) {
  const groups: Parameters<typeof chart>[0] = [
    ["CPU for one small call to an HTTP server", results.small],
    ["CPU for one small call to a stdio server", results.peers],
  ];
  await Bun.write(values.chart, chart(groups));
}
