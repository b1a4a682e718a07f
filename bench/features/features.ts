import { readFileSync } from "node:fs";
import { join } from "node:path";
import { within } from "../../src/runtime/waiting.ts";
import { keyOf } from "../../test/signin/portal-support.ts";
import { ADMIN_TOKEN } from "../../test/support/admin.ts";
import { MAIN, startProxy, writeConfig } from "../../test/support/proxy.ts";
import { defer, scratchDir } from "../../test/support/scratch.ts";
import { until } from "../../test/support/wait.ts";
import { printTable, rssMb } from "../measure.ts";
import { inTurn } from "../sender.ts";
import { type Client, ModernClient, SseClient, StdioClient, StreamableClient } from "./clients.ts";
import { times } from "./data.ts";
import { type Operation, PLAIN, type Row, SCENES, type Stage } from "./rows.ts";
import { startServers } from "./servers.ts";

const INTERFACES = {
  "2026 HTTP": ModernClient,
  "2025 HTTP": StreamableClient,
  "HTTP+SSE": SseClient,
  "`--stdio`": undefined,
};
const CALLERS = 1000;
const WARM_MS = 70;
const TIMED_MS = 100;
const STUCK_MS = 30_000;

/** Of the event loop's thread, which all callers wait for. In so short a time the compiler's threads would be noise. */
const cpuUs = (pid: number): number => Number(readFileSync(`/proc/${pid}/schedstat`, "utf8").split(" ")[0]) / 1000;

async function quiet(pid: number): Promise<void> {
  for (let before = -Infinity, left = 200; cpuUs(pid) - before > 3000 && left > 0; left--) {
    before = cpuUs(pid);
    await Bun.sleep(10);
  }
}

let lastOperation = 0;

/** CPU for one operation, of as many as fit in `ms`, one at a time. */
async function cpuOf(pid: number, operation: Operation, ms: number): Promise<number> {
  const [before, end] = [cpuUs(pid), performance.now() + ms];
  let count = 0;
  for (; count < 2 || (performance.now() < end && count !== operation.most); count++) await operation(++lastOperation);
  // The kernel adds up a thread's time when it stops running.
  await Bun.sleep(1);
  return (cpuUs(pid) - before) / count;
}

/** A server, and a `--stdio` process with the same config. Both are reloaded from scene to scene, and so stay warm. */
async function startBoth(first: object, env = {}) {
  const keys = times(CALLERS, (n) => ({
    caller: `bot-${n}`,
    key: keyOf(`bot-${n}`),
    groups: ["bots", `team-${n % 200}`],
    claims: { tenant: "acme" },
  }));
  const dirs = [scratchDir(), scratchDir()];
  const write = (config) =>
    dirs.map((dir) => {
      const kept = { dataDir: join(dir, "data"), admin: { token: ADMIN_TOKEN }, limits: { listsPerMinute: 1e9 } };
      const audit = { file: join(dir, "audit.jsonl"), ...config.audit };
      return writeConfig({ ...kept, ...config, audit, auth: { keys, ...config.auth } }, join(dir, "switchyard.json"));
    });
  const files = write(first);
  const log = join(dirs[1], "log");
  const child = Bun.spawn([process.execPath, MAIN, "serve", "--stdio", "--caller", "bot-0", "--config", files[1]], {
    env: { ...process.env, ...env },
    stdin: "pipe",
    stderr: Bun.file(log),
  });
  defer(() => Promise.all([child.kill(), child.exited]));
  const [proxy, stdio] = [await startProxy(files[0], { env }), new StdioClient(child)];
  await stdio.open();
  let [last, reloads] = [JSON.stringify(first), 0];
  const reloaded = (read: () => string) =>
    until(() => read().split('"config reloaded"').length > reloads).catch(() => {
      throw new Error(`The config was not reloaded:\n${read().slice(-2000)}`);
    });
  return {
    proxy,
    stdio,
    pidOf: (Kind): number => (Kind ? proxy.pid : child.pid),
    /** `--stdio` takes a new config only when it next looks, so it is waited for after the other interfaces have run. */
    ready: (Kind) => reloaded(() => (Kind ? proxy.output.stderr : readFileSync(log, "utf8"))),
    use(config: object): void {
      if (JSON.stringify(config) === last) return;
      [last, reloads] = [JSON.stringify(config), reloads + 1];
      write(config);
      proxy.signal("SIGHUP");
    },
  };
}

type Both = Awaited<ReturnType<typeof startBoth>>;

/** A reload does not wait for the lists of the upstreams that it adds, but a request on an upstream's own route does. */
async function awaitLists(origin: string, upstreams: string[]): Promise<void> {
  for (const name of upstreams) await new ModernClient(origin, `/${name}`, keyOf("bot-0")).request("tools/list");
}

/** Undefined where the row does not apply to the interface. */
async function timeRow(both: Both, Kind, row: Row, given: Pick<Stage, "k" | "servers">, ms = [WARM_MS, TIMED_MS]) {
  const [pid, open, cleanups] = [both.pidOf(Kind), new Set<Client>(), []];
  const connect: Stage["connect"] = async (caller, route = "") => {
    const client = new Kind(both.proxy.origin, route, typeof caller === "number" ? keyOf(`bot-${caller}`) : caller);
    open.add(client);
    return Object.assign(client, { hello: await client.open(), end: () => open.delete(client) && client.close() });
  };
  const client = Kind ? await connect(0) : both.stdio;
  const stage = { ...given, client, connect: Kind && connect, proxy: both.proxy, after: (one) => cleanups.push(one) };
  if (!Kind && row.needsHttp) return undefined;
  const operation = await row(stage);
  // `--stdio` has no such routes, and may still lack a list.
  if (operation && !Kind) await until(() => operation(++lastOperation).then(() => true));
  if (operation) await cpuOf(pid, operation, ms[0]);
  await quiet(pid);
  const us = operation && (await cpuOf(pid, operation, ms[1]));
  await Promise.all(cleanups.map((cleanup) => cleanup()));
  await Promise.all([...open, both.stdio].map((each) => each.close()));
  return us;
}

/** Every feature that an MCP client can use, through each interface, at its usual size and at ten times that. */
export async function features(only: RegExp): Promise<void> {
  const servers = startServers();
  const kinds = Object.values(INTERFACES);
  const plain = { upstreams: { up: { url: servers.url(0, 20) } } };
  async function start(env?: object): Promise<{ both: Both; plainUs: number[] }> {
    const [both, plainUs] = [await startBoth(plain, env), []];
    // By count, so that the yardstick is compiled on a busy machine too.
    const warmUp: Row = (stage) => inTurn(1500, PLAIN(stage) as Operation).then(() => PLAIN(stage));
    for (const Kind of kinds) plainUs.push(await timeRow(both, Kind, warmUp, { k: 1, servers }, [100, 300]));
    return { both, plainUs };
  }
  const usual = await start();
  const shown = (us: number) => (us / usual.plainUs[0]).toFixed(us < 10 * usual.plainUs[0] ? 1 : 0);
  const cell = ([small, large]: number[]) =>
    small !== undefined ? `${shown(small)}, ${shown(large)} (${(large / small).toFixed(1)}×)` : "";
  printTable(
    `CPU at the usual size and at ten times it, in plain calls of ${usual.plainUs[0].toFixed(0)} µs, and its growth`,
    ["Operation, with its usual size", ...Object.keys(INTERFACES), "Memory afterwards (MB)"],
    [["A plain call", ...usual.plainUs.map(shown), rssMb(usual.both.proxy.pid).toFixed(0)]],
  );
  for (const scene of SCENES) {
    const rows = Object.entries(scene.rows).filter(([name]) => only.test(name));
    if (rows.length === 0) continue;
    const { both } = scene.env ? await start(scene.env(servers)) : usual;
    const figures = rows.map(() => kinds.map((): number[] => []));
    for (const k of [1, 10]) {
      const config = await scene.config(k, servers);
      both.use(config);
      for (const [column, Kind] of kinds.entries()) {
        await both.ready(Kind);
        if (column === 0) await awaitLists(both.proxy.origin, Object.keys(config.upstreams));
        await quiet(both.pidOf(Kind));
        for (const [index, [name, row]] of rows.entries()) {
          const timed = timeRow(both, Kind, row, { k, servers }).then(
            (us) => figures[index][column].push(us),
            (cause) => cause,
          );
          const outcome = await within(STUCK_MS, timed);
          if (typeof outcome !== "number")
            throw new Error(`"${name}" failed at size ${k} for ${Object.keys(INTERFACES)[column]}`, {
              cause: outcome ?? "stuck",
            });
        }
      }
    }
    for (const [index, [name]] of rows.entries())
      console.log(`| ${[name, ...figures[index].map(cell), rssMb(both.proxy.pid).toFixed(0)].join(" | ")} |`);
  }
}
