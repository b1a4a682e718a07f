import type { Command } from "commander";
import { callsInput, MAX_CALLS } from "../admin/api/operations/calls.ts";
import type { Config } from "../config/schema.ts";
import { Replay } from "../gateway/replay/replay.ts";
import { ReplayReport, type ReportSection } from "../gateway/replay/report.ts";
import { plural } from "../runtime/plural.ts";
import { parseAuditLine, readAuditLines } from "../telemetry/audit-reader.ts";
import { type AuditLine, callMatcher } from "../telemetry/call-search.ts";
import { type CallSearch, withCallSource } from "./call-source.ts";
import { checkFlags, collect, print, printable, printJson, readConfig, textTable, UsageError } from "./command.ts";
import { forListing, withAssembly } from "./one-shot.ts";
import { type OperatorOptions, operatorCommand } from "./operate.ts";

interface Options extends OperatorOptions {
  file?: string[];
  from?: string;
  since?: string;
  until?: string;
  hooks: boolean;
}

/** A promise for each line would cost as much as judging it. */
type Batches = AsyncGenerator<AuditLine[]>;

const SHOWN_ROWS = 30;
const PROGRESS_MS = 1000;
/** @limit Lines that a replay holds back to put them in the order in which their calls began, about 4,000 | A call that outlasted more is judged later than it began */
const MAX_SORTED_BYTES = 2 * 2 ** 20;
const LINE_BYTES = 500;

const HEADINGS: Record<ReportSection, string> = {
  denied: "Newly denied",
  asked: "Newly asked for an approval",
  overBudget: "Newly over budget",
  allowed: "Newly allowed",
  observed: "Would be recorded by mode: observe",
  unjudged: "Not judged",
};

export function replayCommand(): Command {
  return operatorCommand("replay", "Judge past calls by another config, and show what would change; writes nothing")
    .argument("[files...]", 'audit files to read in place of the history, in any order, or "-" for stdin')
    .option("--file <path>", "the same as [files...]; may be repeated", collect)
    .option("--from <config>", "take the calls from the history or audit file of this config (default: --config)")
    .option("--since <time>", "a UTC time or date, or how long ago, such as 15m")
    .option("--until <time>", "the same, for the end")
    .option("--no-hooks", "do not send the calls to the config's hooks")
    .action((files: string[], options: Options) => replay([...files, ...(options.file ?? [])], options));
}

async function replay(files: string[], options: Options): Promise<void> {
  const query = checkFlags(callsInput, { since: options.since, until: options.until });
  const { config } = await readConfig(options);
  const tried = options.hooks ? config : { ...config, hooks: [] };
  const judge = (lines: Batches) => judgeAll(tried, lines, callMatcher(query));
  const report = await withCallSource(files, { ...options, config: options.from ?? options.config }, query, {
    files: (names) => judge(inTimeOrder(names.map(callsIn))),
    history: (search) => judge(oldestFirst(search)),
  });
  const changes = (Object.keys(HEADINGS) as ReportSection[]).map((change) => [change, report.rowsOf(change)] as const);
  if (options.json) return printJson({ calls: report.calls, ...Object.fromEntries(changes) });
  print(`Replayed ${plural(report.calls, "call")}.`);
  if (changes.every(([, rows]) => rows.length === 0)) print("Nothing would change.");
  for (const [change, rows] of changes.filter(([, rows]) => rows.length > 0)) {
    const total = rows.reduce((sum, { calls }) => sum + calls, 0);
    const shown = rows.slice(0, SHOWN_ROWS).map((row) => [row.caller, row.id, `${row.calls}`, row.first, row.cause]);
    print(`\n${HEADINGS[change]}: ${plural(total, "call")}`);
    print(textTable([["CALLER", "TOOL", "CALLS", "FIRST", change === "unjudged" ? "LACKS" : "BY"], ...shown]));
    if (rows.length > SHOWN_ROWS) print(`--json also has the other ${plural(rows.length - SHOWN_ROWS, "row")}.`);
  }
  if (report.rowsOf("unjudged").some(({ cause }) => cause === "arguments"))
    print("\nA line has its arguments only with audit.arguments: full, and not those that were cut or redacted.");
}

async function judgeAll(config: Config, lines: Batches, isWanted: (line: AuditLine) => boolean): Promise<ReplayReport> {
  const alone = await forListing({ ...config, upstreams: {}, auth: undefined, lock: undefined });
  return withAssembly(alone, async ({ gateway, store }) => {
    const replayer = new Replay(gateway.context, store, config);
    const report = new ReplayReport();
    let due = 0;
    for await (const batch of inStartOrder(lines)) {
      for (const line of batch) {
        const replayed = isWanted(line) && (await replayer.judge(line));
        if (replayed) report.add(line, replayed);
        if (performance.now() < due) continue;
        console.error(printable(`${plural(report.calls, "call")} replayed, up to ${line.time}`));
        // On a large machine the collector would let the heap grow to several times what is in use.
        const began = performance.now();
        if (due > 0) Bun.gc(true);
        due = performance.now() + Math.max(PROGRESS_MS, 20 * (performance.now() - began));
      }
    }
    await replayer.close();
    return report;
  });
}

const byTime = (a: AuditLine, b: AuditLine): number => (a.time < b.time ? -1 : Number(a.time > b.time));

/** A line is written when its call ends, but the call was judged, was charged and set its labels when it began. */
async function* inStartOrder(batches: Batches): Batches {
  const held: AuditLine[] = [];
  let [older, bytes] = [0, 0];
  for await (const batch of batches)
    for (const line of batch) {
      held.push(line);
      bytes += LINE_BYTES + JSON.stringify(line.arguments ?? "").length;
      if (bytes < MAX_SORTED_BYTES) continue;
      yield held.sort(byTime).splice(0, older);
      [older, bytes] = [held.length, 0];
    }
  yield held.sort(byTime);
}

async function* callsIn(file: string): Batches {
  let unreadable = 0;
  try {
    for await (const batch of readAuditLines(file)) {
      const parsed = batch.map(parseAuditLine);
      unreadable += parsed.filter((line) => line === "unreadable").length;
      const calls = parsed.filter((line) => typeof line !== "string");
      if (calls.length > 0) yield calls;
    }
  } catch (cause) {
    throw new UsageError(printable(`Cannot read ${file}: ${(cause as Error).message}`), { cause });
  }
  if (unreadable > 0) console.error(printable(`warning: ${file} has ${unreadable} lines that are no audit lines`));
}

/** Rotated files follow each other, and those of replicas run side by side. No batch of a source may be empty. */
async function* inTimeOrder(sources: Batches[]): Batches {
  /** By their next lines, which is the last of `lines`. */
  const open: { source: Batches; lines: AuditLine[] }[] = [];
  const place = (source: Batches, lines: AuditLine[]): void => {
    const next = lines.at(-1);
    if (!next) return;
    const at = open.findIndex((other) => next.time <= (other.lines.at(-1) as AuditLine).time);
    open.splice(at < 0 ? open.length : at, 0, { source, lines });
  };
  const nextOf = async (source: Batches): Promise<AuditLine[]> => (await source.next()).value?.reverse() ?? [];
  for (const source of sources.toReversed()) place(source, await nextOf(source));
  let merged: AuditLine[] = [];
  for (let first = open.shift(); first; first = open.shift()) {
    merged.push(first.lines.pop() as AuditLine);
    if (first.lines.length === 0) {
      yield merged;
      merged = [];
      first.lines = await nextOf(first.source);
    }
    place(first.source, first.lines);
  }
}

/** The history is read from its newest end, so the pages' places are found first, and only one is held at a time. */
async function* oldestFirst(search: CallSearch): Batches {
  const pages: { after?: number; before: number }[] = [];
  for (let before: number | undefined; pages.length === 0 || before !== undefined; ) {
    const { next, latest } = await search({ limit: MAX_CALLS, before });
    pages.unshift({ after: next, before: latest });
    before = next;
  }
  for (const page of pages) yield (await search({ limit: MAX_CALLS, ...page })).calls.toReversed();
}
