import { readFileSync } from "node:fs";
import type { Caller } from "./callers.ts";

export interface Contender {
  name: string;
  call: Caller;
  /** The process whose CPU and memory count. Absent for direct calls. */
  pid?: number;
  /** The Redis that it uses. */
  redisPid?: number;
}

export interface Figures {
  name: string;
  cpuUs?: number;
  redisUs?: number;
  perSecond: number;
  p50Ms: number;
  p99Ms: number;
  rssMb?: number;
}

const US_PER_TICK = 10_000;
export const QUICK = process.argv.includes("--quick");

/** User and system time of all of a process's threads. */
export function cpuUs(pid: number): number {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").split(") ")[1].split(" ");
  return (Number(fields[11]) + Number(fields[12])) * US_PER_TICK;
}

export const statusMib = (pid: number, field: "VmHWM" | "VmRSS"): number =>
  Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1]) / 1024;

export const rssMb = (pid: number): number => (statusMib(pid, "VmRSS") * 2 ** 20) / 1e6;

/** Of a process and its children. Pages that they share count for each, but for a fork that has yet to run its command. */
export function residentMib(pid: number, parentCommand = ""): number {
  try {
    const command = readFileSync(`/proc/${pid}/cmdline`, "utf8");
    if (command === parentCommand) return 0;
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, "utf8").match(/\d+/g) ?? [];
    return children.reduce((sum, child) => sum + residentMib(Number(child), command), statusMib(pid, "VmRSS"));
  } catch {
    return 0;
  }
}

/** Runs a command to its end. It must succeed, and print `expected`. */
export async function costOf(command: string[], expected = "", env = process.env) {
  const began = performance.now();
  const child = Bun.spawn(command, { env, stderr: "pipe" });
  const ending = Promise.all([child.stdout.text(), child.stderr.text(), child.exited]);
  // The peak in its resource usage is at least that of this process, from which it was forked.
  let peakMib = 0;
  for (; child.exitCode === null && !child.signalCode; await Bun.sleep(5))
    peakMib = await Promise.try(statusMib, child.pid, "VmHWM").catch(() => peakMib);
  const [stdout, stderr, code] = await ending;
  if (code !== 0 || !stdout.includes(expected))
    throw new Error(`${command.join(" ")} ended with ${code}: ${stdout.slice(0, 1000)}${stderr.slice(0, 1000)}`);
  const cpuMs = Number(child.resourceUsage().cpuTime.total) / 1000;
  return { ms: performance.now() - began, cpuMs, peakMb: (peakMib * 2 ** 20) / 1e6 };
}

export const COST_HEADER = ["Time (s)", "CPU (s)", "Peak memory (MB)"];
export const costCells = ({ ms, cpuMs, peakMb }): string[] => [
  (ms / 1000).toFixed(1),
  (cpuMs / 1000).toFixed(1),
  peakMb.toFixed(0),
];

export const quantile = (values: number[], share: number): number =>
  values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share)];

let lastCall = 0;

export async function round(
  { name, call, pid, redisPid }: Contender,
  ms: number,
  connections: number,
): Promise<Figures> {
  const latencies: number[] = [];
  const [began, cpuBefore, redisBefore] = [performance.now(), pid && cpuUs(pid), redisPid && cpuUs(redisPid)];
  const worker = async () => {
    for (let at = performance.now(); at < began + ms; at = performance.now()) {
      await call(++lastCall);
      latencies.push(performance.now() - at);
    }
  };
  await Promise.all(Array.from({ length: connections }, worker));
  return {
    name,
    perSecond: (latencies.length * 1000) / (performance.now() - began),
    cpuUs: pid && (cpuUs(pid) - cpuBefore) / latencies.length,
    redisUs: redisPid && (cpuUs(redisPid) - redisBefore) / latencies.length,
    p50Ms: quantile(latencies, 0.5),
    p99Ms: quantile(latencies, 0.99),
    rssMb: pid && rssMb(pid),
  };
}

/** Warms all up, then runs them in turn several times, so that a noisy moment hits each alike. Answers the medians. */
export async function compare(contenders: Contender[], { connections = 32, warmUpMs = 4000 } = {}): Promise<Figures[]> {
  for (const contender of contenders) await round(contender, QUICK ? warmUpMs / 2 : warmUpMs, connections);
  const rounds = contenders.map((): Figures[] => []);
  for (let turn = 0; turn < (QUICK ? 3 : 7); turn++) {
    for (const [index, contender] of contenders.entries())
      rounds[index].push(await round(contender, QUICK ? 700 : 1200, connections));
  }
  return rounds.map((all) => {
    const median = (key: string) =>
      all[0][key] &&
      quantile(
        all.map((figures) => figures[key]),
        0.5,
      );
    return {
      name: all[0].name,
      ...Object.fromEntries(
        ["cpuUs", "redisUs", "perSecond", "p50Ms", "p99Ms", "rssMb"].map((key) => [key, median(key)]),
      ),
    } as Figures;
  });
}

export function printTable(title: string, header: string[], rows: string[][]): void {
  console.log(`\n## ${title}\n`);
  for (const row of [header, header.map(() => "---"), ...rows]) console.log(`| ${row.join(" | ")} |`);
}

/** `yardstick` picks, for each row, the row that its CPU is a multiple of. */
export function printFigures(
  title: string,
  all: Figures[],
  ratio: string,
  yardstick: (index: number) => Figures,
): void {
  const shown = (value: number | undefined, digits = 0) => (value === undefined ? "" : value.toFixed(digits));
  const ifRedis = (cell: string) => (all.some(({ redisUs }) => redisUs) ? [cell] : []);
  printTable(
    title,
    [
      "",
      "CPU a call (µs)",
      ratio,
      ...ifRedis("Redis's CPU (µs)"),
      "Calls a second",
      "p50 (ms)",
      "p99 (ms)",
      "Memory (MB)",
    ],
    all.map(({ name, cpuUs, redisUs, perSecond, p50Ms, p99Ms, rssMb }, index) => [
      name,
      shown(cpuUs),
      shown(cpuUs && cpuUs / yardstick(index).cpuUs, 2),
      ...ifRedis(shown(redisUs)),
      shown(perSecond),
      shown(p50Ms, 1),
      shown(p99Ms, 1),
      shown(rssMb),
    ]),
  );
}
