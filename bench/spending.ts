import { Database } from "bun:sqlite";
import { join } from "node:path";
import { DAY_MS, dayOf } from "../src/store/meter.ts";
import { packLedger } from "../src/store/packed-ledger.ts";
import { GROUP_TAGS, groupOfRow } from "../src/store/redis/cluster/groups.ts";
import { consolePage } from "../test/support/admin.ts";
import { startProxy } from "../test/support/proxy.ts";
import { seeded } from "../test/support/random.ts";
import { startRedis, startShards } from "../test/support/redis.ts";
import { scratchDir } from "../test/support/scratch.ts";
import { freePort, until } from "../test/support/wait.ts";
import { cpuUs, printTable } from "./measure.ts";

const DAYS = Array.from({ length: 399 }, (_, age) => dayOf(Date.now() - (age + 1) * DAY_MS));
const VIEWS = {
  "By caller": "",
  "By tool": "&by=tool",
  "One caller, by tool": "&by=tool&caller=bot-7",
  "One upstream, by caller": "&tool=server-3/*",
  "By caller and tool": "&by=caller,tool",
};
const upstreams = { up: { url: `http://127.0.0.1:${freePort()}/mcp` } };

/** 1,000 callers, each of whom uses 5 of its 8 usual tools. */
function rowsOf(day: string) {
  const random = seeded(Date.parse(day) / DAY_MS);
  return Array.from({ length: 1000 }, (_, caller) => {
    const first = random.int(0, 7);
    return Array.from({ length: 5 }, (_, n) => {
      const [calls, tool] = [random.int(1, 500), (caller * 7 + ((first + n) % 8)) % 500];
      const row = `bot-${caller} staff,team-${caller % 50} server-${tool % 20}/tool_${tool}`;
      return { row, calls, cost: BigInt(calls * 1000 * (tool + 1)) };
    });
  }).flat();
}

/** Packs the days as the last release did. Resolves to the config once a server has summarised them. */
async function inRedis(redis, nodeOf, tagOf: (row: string) => string) {
  const keys = [];
  for (const day of DAYS) {
    for (const [tag, rows] of Map.groupBy(rowsOf(day), ({ row }) => tagOf(row))) {
      const key = `switchyard:v1:{${tag}}:packed-ledger:${day}`;
      const { client } = await nodeOf(key);
      await client.hset(key, { version: 1, generation: 1, rows: await packLedger(rows) });
      keys.push({ client, key });
    }
  }
  const first = await startProxy({ upstreams, redis }, { ready: false });
  for (const { client, key } of keys) await until(() => client.hexists(key, "summarised"), "summaries", 120_000);
  await first.stop();
  return { upstreams, redis };
}

async function inFolder() {
  const config = { upstreams, dataDir: scratchDir() };
  await (await startProxy(config, { ready: false })).stop();
  using database = new Database(join(config.dataDir, "switchyard.db"));
  const insert = database.query("INSERT INTO ledger VALUES (?, ?, ?, ?)");
  database.transaction(() => {
    for (const day of DAYS)
      for (const { row, calls, cost } of rowsOf(day)) insert.run(Date.parse(day) / DAY_MS, row, calls, cost);
  })();
  const first = await startProxy(config, { ready: false });
  const oldest = `summary:${Date.parse(DAYS.at(-1)) / DAY_MS}:1:total`;
  await until(() => database.query("SELECT 1 FROM counters WHERE key = ?").get(oldest), "summaries", 120_000);
  await first.stop();
  return config;
}

/** The spending page for all the days that are kept, at the first view after a start. */
export async function spending(only: RegExp): Promise<void> {
  const stores = {
    async Redis() {
      const redis = await startRedis();
      return inRedis(
        { url: redis.url },
        () => redis,
        () => "switchyard",
      );
    },
    async Cluster() {
      const { config, nodeOf } = await startShards();
      return inRedis(config, nodeOf, (row) => GROUP_TAGS[groupOfRow(row)]);
    },
    "Data folder": inFolder,
  };
  const rows = [];
  for (const [name, fill] of Object.entries(stores).filter(([name]) => only.test(name))) {
    const config = await fill();
    const cells = [name];
    for (const view of Object.values(VIEWS)) {
      const proxy = await startProxy(config, { ready: false });
      // The first sweep of the store is no part of the view.
      await Bun.sleep(3000);
      const before = cpuUs(proxy.pid);
      const page = await consolePage(proxy, `spending?from=${DAYS.at(-1)}&to=${dayOf(Date.now())}${view}`);
      if (!page.text.includes("on 399 days")) throw new Error(`The page lacks days: ${page.text.slice(0, 500)}`);
      cells.push(((cpuUs(proxy.pid) - before) / 1e6).toFixed(2));
      await proxy.stop();
    }
    rows.push(cells);
  }
  printTable("The spending page for 400 days of 1,000 callers (s of CPU)", ["", ...Object.keys(VIEWS)], rows);
}
