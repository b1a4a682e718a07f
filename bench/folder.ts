import { heapStats } from "bun:jsc";
import { Database } from "bun:sqlite";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { BUCKETS, type Charge, HOUR_MS } from "../src/store/meter.ts";
import { openSqliteStore } from "../src/store/sqlite/store.ts";
import { seeded } from "../test/support/random.ts";
import { scratchDir } from "../test/support/scratch.ts";
import { printTable, QUICK } from "./measure.ts";

const BUCKET_MS = HOUR_MS / BUCKETS;
/** As many as one commit holds in the headline case. */
const AT_ONCE = 16;
const CHARGES = QUICK ? 40_000 : 160_000;

const bytesWritten = () => Number(/wchar: (\d+)/.exec(readFileSync("/proc/self/io", "utf8"))[1]);
const keyOf = (caller: number) => `calls:${HOUR_MS}:hourly|caller=bot-${caller}`;

function heapBytes(): number {
  Bun.gc(true);
  return heapStats().heapSize;
}

function chargeOf(caller: number): Charge {
  const counter = (key, unit, window) => ({ key, unit, window, limit: 1e15, observe: false, warnFrom: 0 });
  const counters = [
    counter(keyOf(caller), "calls", HOUR_MS),
    counter(`spend:day:paid|caller=bot-${caller}`, "spend", "day"),
    counter(`calls:${HOUR_MS}:team|all`, "calls", HOUR_MS),
  ];
  return { counters, cost: 1e6, row: `bot-${caller} bots up/echo`, place: "", loop: "", repeats: 0 };
}

/** Writes a use in each bucket of each caller's window, as release 0.3.0 stores that. */
function fill(folder: string, callers: number): void {
  using database = new Database(join(folder, "switchyard.db"));
  const buckets = Array.from({ length: BUCKETS }, (_, n) => [Date.now() + (n + 1) * BUCKET_MS, 1]);
  const value = JSON.stringify({ window: HOUR_MS, since: 0, quietUntil: 0, warnedFrom: 0, buckets });
  const update = database.query("UPDATE counters SET value = ? WHERE key = ?");
  database.transaction(() => {
    for (let caller = 0; caller < callers; caller++) update.run(value, keyOf(caller));
  })();
}

/** The callers take turns, in an order of chance. With full windows, each charge opens a bucket and ends another. */
async function measureCharges(callers: number, areFull: boolean): Promise<string[]> {
  const [folder, random, realNow] = [scratchDir(), seeded(1), Date.now];
  let now = realNow();
  Date.now = () => now;
  const store = await openSqliteStore(folder);
  try {
    const charges = Array.from({ length: callers }, (_, caller) => ({ rank: random.int(0, 1e9), ...chargeOf(caller) }));
    const run = async (count: number) => {
      for (let turn = 0; turn < count / callers; turn++) {
        if (areFull) now += BUCKET_MS;
        for (let at = 0; at < callers; at += AT_ONCE)
          await Promise.all(charges.slice(at, at + AT_ONCE).map((charge) => store.meter.charge(charge)));
        charges.sort((a, b) => a.rank - b.rank);
      }
    };
    const heap = heapBytes();
    await run(callers);
    if (areFull) fill(folder, callers);
    await run(20_000);
    const [cpu, bytes] = [process.cpuUsage(), bytesWritten()];
    await run(CHARGES);
    const { user, system } = process.cpuUsage(cpu);
    const figures = [(user + system) / CHARGES, (bytesWritten() - bytes) / CHARGES / 1e3, (heapBytes() - heap) / 1e6];
    return figures.map((figure) => figure.toFixed(1));
  } finally {
    await store.close();
    Date.now = realNow;
  }
}

/** The data folder's meter alone, with the three budgets of the headline case. */
export async function folder(only: RegExp): Promise<void> {
  const rows = [];
  for (const callers of [1000, 10_000]) {
    for (const areFull of [false, true]) {
      const name = `${callers.toLocaleString("en-US")} callers, ${areFull ? "full windows" : "one bucket each"}`;
      if (only.test(name)) rows.push([name, ...(await measureCharges(callers, areFull))]);
    }
  }
  printTable("A charge in a data folder", ["", "CPU (µs)", "Written (kB)", "Heap kept in all (MB)"], rows);
}
