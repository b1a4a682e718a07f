import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { MAIN, startProxy } from "../../test/support/proxy.ts";
import { cleanUp, scratchDir } from "../../test/support/scratch.ts";
import { until } from "../../test/support/wait.ts";
import { printTable, QUICK, quantile, rssMb } from "../measure.ts";
import { COMMANDS, runCommand } from "./commands.ts";
import { type Deployment, deployment, USUAL } from "./deployment.ts";
import { REQUESTS, type Request } from "./requests.ts";

type Row = (site: Deployment) => Promise<{ cpuMs: number; redisMs?: number; stallMs?: number; other?: number }>;

const IDLE_S = 3;
const ON_FOLDER = /^API|idle|start|Admin \/call|switchyard (calls|usage|backup FOLDER|keys create someone)$/;

/** Of a process's first thread, which is the one that serves calls. */
const threadMs = (pid?: number): number =>
  pid ? Number.parseInt(readFileSync(`/proc/${pid}/schedstat`, "utf8"), 10) / 1e6 : 0;

async function timed<T>({ proxy, redis }: Deployment, work: () => Promise<T>) {
  const before = [threadMs(proxy.pid), threadMs(redis?.pid)];
  const value = await work();
  // The kernel adds a thread's time when it next sleeps.
  await Bun.sleep(2);
  return { value, cpuMs: threadMs(proxy.pid) - before[0], redisMs: threadMs(redis?.pid) - before[1] };
}

/** The most CPU that the server uses between two answers to a probe, which is how long a call would have waited. */
async function stallOf({ proxy }: Deployment, work: Promise<unknown>): Promise<number> {
  let [last, longest] = [threadMs(proxy.pid), 0];
  while (Bun.peek.status(work) === "pending") {
    await (await fetch(`${proxy.admin}healthz`)).text();
    const now = threadMs(proxy.pid);
    [last, longest] = [now, Math.max(longest, now - last)];
  }
  await work;
  return longest;
}

/** Of those that have ended, such as the one that reads a config. */
function childrenMs(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[13]) + Number(fields[14])) * 10;
}

/** The medians, without the first time, which loads the code. */
const requestRow =
  (request: Request): Row =>
  async (site) => {
    const rounds = [];
    for (let turn = 0; turn < (QUICK ? 2 : 4); turn++) {
      const [send, expected] = await request(site);
      const { value, ...figures } = await timed(site, send);
      const content = /<main.*<\/main>/s.exec(value)?.[0].replaceAll("<wbr>", "") ?? value;
      if (!content.includes(expected)) throw new Error(`The answer lacks ${expected}: ${content.slice(0, 2000)}`);
      if (turn > 0) rounds.push({ ...figures, other: Buffer.byteLength(value) / 1000 });
    }
    const median = (key: string) =>
      quantile(
        rounds.map((round) => round[key]),
        0.5,
      );
    const [send] = await request(site);
    const stallMs = await stallOf(site, send());
    return { cpuMs: median("cpuMs"), redisMs: median("redisMs"), stallMs, other: median("other") };
  };

const SERVER: Record<string, Row> = {
  async "Server, each idle second"(site) {
    const { cpuMs, redisMs } = await timed(site, () => Bun.sleep(IDLE_S * 1000));
    return { cpuMs: cpuMs / IDLE_S, redisMs: redisMs / IDLE_S, other: rssMb(site.proxy.pid) };
  },
  async "Server reload"(site) {
    const { pid, output, signal } = site.proxy;
    const reloads = () => output.stderr.split('"config reloaded"').length;
    const reload = (before = reloads()) => {
      signal("SIGHUP");
      return until(() => reloads() > before);
    };
    const before = childrenMs(pid);
    const { cpuMs, redisMs } = await timed(site, reload);
    const figures = { cpuMs: cpuMs + childrenMs(pid) - before, redisMs, other: rssMb(pid) };
    return { ...figures, stallMs: await stallOf(site, reload()) };
  },
  async "Server drain"(site) {
    const { pid, signal, exited } = site.proxy;
    const before = threadMs(pid);
    let last = before;
    signal("SIGTERM");
    for (; existsSync(`/proc/${pid}`); await Bun.sleep(1)) last = threadMs(pid);
    if ((await exited) !== 0) throw new Error("The server did not stop cleanly.");
    site.proxy = await startProxy(site.file, { main: site.main });
    return { cpuMs: last - before };
  },
  async "Server start"(site) {
    await site.proxy.stop();
    const before = threadMs(site.redis?.pid);
    site.proxy = await startProxy(site.file, { main: site.main });
    const { pid } = site.proxy;
    return { cpuMs: threadMs(pid) + childrenMs(pid), redisMs: threadMs(site.redis?.pid) - before, other: rssMb(pid) };
  },
};

export const ROWS: Record<string, Row> = {
  ...Object.fromEntries(Object.entries(REQUESTS).map(([name, request]) => [name, requestRow(request)])),
  ...Object.fromEntries(Object.keys(COMMANDS).map((name) => [`switchyard ${name}`, (site) => runCommand(site, name)])),
  ...SERVER,
};

/** As the installed command runs it. */
export function buildProgram(dir: string, main = MAIN): string {
  const flags = ["--target=bun", "--format=cjs", "--bytecode", "--outdir", dir];
  const { success, stderr } = Bun.spawnSync([process.execPath, "build", main, ...flags]);
  if (!success) throw new Error(`${stderr}`);
  return join(dir, "main.js");
}

/** What operators and people do, at a usual size and at ten times that. `only` sees "Redis" or "Folder", and a row's name. */
export async function operations(only: RegExp): Promise<void> {
  const sizes = Object.entries(USUAL).map(([name, count]) => `${count} ${name}`);
  console.log(`\nUsual is ${sizes.join(", ")}. A request has its answer's size in kB, and the rest memory in MB.`);
  for (const store of ["Redis", "Folder"]) {
    const fits = (name: string) => (store === "Redis" ? !name.includes("backup") : ON_FOLDER.test(name));
    const names = Object.keys(ROWS).filter((name) => fits(name) && only.test(`${store} ${name}`));
    if (names.length === 0) continue;
    const main = buildProgram(scratchDir());
    const sites = [await deployment(main, 1, store === "Redis"), await deployment(main, 10, store === "Redis")];
    const rows = [];
    for (const name of names) {
      const run = (site) => ROWS[name](site).catch((cause) => Promise.reject(new Error(name, { cause })));
      const [usual, large] = [await run(sites[0]), await run(sites[1])];
      const both = (key: string) => [usual, large].map((one) => (one[key] ? one[key].toFixed(1) : ""));
      rows.push([
        name,
        ...both("cpuMs"),
        (large.cpuMs / usual.cpuMs).toFixed(1),
        ...both("redisMs"),
        ...both("stallMs"),
        ...both("other"),
      ]);
    }
    const header = [
      "",
      "CPU (ms)",
      "Tenfold",
      "Growth",
      "Redis's CPU (ms)",
      "Tenfold",
      "Stall (ms)",
      "Tenfold",
      "Size",
      "Tenfold",
    ];
    printTable(`Operations: ${store}`, header, rows);
    await cleanUp();
  }
}
