import { MICROS } from "../config/units.ts";
import { memory } from "../runtime/memory.ts";
import { nextSlice } from "../runtime/waiting.ts";
import { eachYielding } from "../runtime/yielding.ts";
import { type DaySummary, dayOf, type LedgerEntry, type SummaryKind } from "../store/meter.ts";
import type { Store } from "../store/store.ts";
import {
  type LedgerColumn,
  LedgerSums,
  MAX_USAGE_ROWS,
  namesOf,
  TooManyRows,
  type UsageFilter,
} from "./ledger-sums.ts";

export interface LedgerSum {
  /** One for each column. "" stands for no group, or no cost centre. */
  names: string[];
  /** If `caller` is a column, the groups that the caller was in at the time. */
  groups: string[];
  calls: number;
  /** In millionths. */
  cost: bigint;
}

export type DayTotal = Pick<LedgerSum, "calls" | "cost"> & { day: string };

/** Millionths as an exact decimal. */
export function decimal(micros: bigint | number): string {
  const digits = String(micros).padStart(7, "0");
  return `${digits.slice(0, -6)}.${digits.slice(-6)}`.replace(/\.?0*$/, "");
}

const PART_ROWS = 500;
const SLICE_ROWS = 2500;
const DAYS_A_READ = 25;
/** Each step of summing a day with more rows leaves tens of megabytes of garbage. */
const LARGE_DAY_ROWS = 50_000;

type Sum = Omit<LedgerSum, "names"> & { key: string };

function summaryFor(columns: string[]): SummaryKind {
  const needsCallers = columns.some((column) => ["caller", "group", "costCentre"].includes(column));
  if (columns.includes("tool") || columns.includes("upstream")) return needsCallers ? "rows" : "tools";
  return needsCallers ? "callers" : "total";
}

async function addEntries(sums: LedgerSums, entries: LedgerEntry[]): Promise<void> {
  const isLarge = entries.length > LARGE_DAY_ROWS;
  if (isLarge) memory.collectIfScarce();
  for (let from = 0; from < entries.length; from += SLICE_ROWS) {
    if (entries.length > PART_ROWS) await nextSlice();
    for (const { row, calls, cost } of entries.slice(from, from + SLICE_ROWS))
      sums.add(row, 0, row.length, calls, cost);
  }
  // Or they would stay reachable for as long as a reader takes.
  entries.length = 0;
  if (isLarge) memory.collectIfScarce();
}

/** The sums of each day if that is a column, and else of all, costliest first. It adds each day with a call to `totals`. */
async function* sortedSums(
  { meter }: Store,
  days: string[],
  by: readonly LedgerColumn[],
  filter: UsageFilter,
  totals: DayTotal[],
): AsyncGenerator<[day: string, sums: Sum[]]> {
  const sums = new LedgerSums(by, filter);
  const sorted = days.toSorted();
  const kind = summaryFor([...by, ...Object.keys(filter).filter((column) => filter[column as keyof UsageFilter])]);
  let summaries: (DaySummary | undefined)[] = [];
  for (const [at, day] of sorted.entries()) {
    if (at % DAYS_A_READ === 0) summaries = (await meter.summaries?.(sorted.slice(at, at + DAYS_A_READ), kind)) ?? [];
    if (at > 0) await nextSlice();
    const parts = summaries.shift()?.();
    if (!parts) await addEntries(sums, await meter.ledger(day));
    for (const rows of parts ?? []) while (rows.addTo(sums, SLICE_ROWS)) await nextSlice();
    const { calls, cost } = sums.takeTotal();
    if (calls > 0) totals.push({ day, calls, cost });
    if (!by.includes("day") && at < days.length - 1) continue;
    const all = sums.takeSums().map(({ key, groups, calls, cost }) => ({ key, groups, calls, cost }));
    yield [
      day,
      all.sort((a, b) =>
        a.cost !== b.cost ? (a.cost < b.cost ? 1 : -1) : b.calls - a.calls || (a.key < b.key ? -1 : 1),
      ),
    ];
  }
}

function named({ key, groups, calls, cost }: Sum, by: readonly LedgerColumn[], day: string): LedgerSum {
  const names = by.length > 0 ? namesOf(key).map((name, column) => (by[column] === "day" ? day : name)) : [];
  return { names, groups, calls, cost };
}

/** Empties `sums` into a JSON text for each part, which takes a fraction of the objects' memory while a reader is slow. */
async function packed(sums: Sum[]): Promise<string[]> {
  const parts: string[] = [];
  for (let at = 0; at < sums.length; at += PART_ROWS) {
    if (at > 0) await nextSlice();
    const rows = sums.slice(at, at + PART_ROWS);
    parts.push(JSON.stringify(rows.map(({ key, groups, calls, cost }) => [key, groups, calls, String(cost)])));
  }
  const isLarge = sums.length > LARGE_DAY_ROWS;
  sums.length = 0;
  if (isLarge) memory.collectIfScarce();
  return parts;
}

/**
 * The sums over these days, a few at a time. They are costliest first, but in the order of days if that is a column, and
 * then only one day is in memory. A call counts in full for each of its caller's groups, and once in `totals`.
 */
export async function* usageParts(
  store: Store,
  days: string[],
  by: readonly LedgerColumn[],
  filter: UsageFilter,
  totals: DayTotal[],
): AsyncGenerator<LedgerSum[]> {
  for await (const [day, sums] of sortedSums(store, days, by, filter, totals)) {
    for (const [index, part] of (await packed(sums)).entries()) {
      if (index > 0) await nextSlice();
      const rows: [string, string[], number, string][] = JSON.parse(part);
      yield rows.map(([key, groups, calls, cost]) => named({ key, groups, calls, cost: BigInt(cost) }, by, day));
    }
  }
}

export const totalOf = (totals: DayTotal[]): Pick<LedgerSum, "calls" | "cost"> => ({
  calls: totals.reduce((sum, { calls }) => sum + calls, 0),
  cost: totals.reduce((sum, { cost }) => sum + cost, 0n),
});

/** All of `usageParts` at once, and their total. */
export async function usageOf(store: Store, days: string[], by: readonly LedgerColumn[], filter: UsageFilter = {}) {
  const rows: LedgerSum[] = [];
  const totals: DayTotal[] = [];
  for await (const [day, sums] of sortedSums(store, days, by, filter, totals)) {
    if (rows.length + sums.length > MAX_USAGE_ROWS) throw new TooManyRows();
    await eachYielding(sums, (sum) => rows.push(named(sum, by, day)));
  }
  return { rows, totals, total: totalOf(totals) };
}

/** Today's costliest callers, with `cost` as a plain decimal. Rejects with `StoreUnavailable`. */
export async function topSpenders(store: Store, limit: number) {
  const { rows } = await usageOf(store, [dayOf(Date.now())], ["caller"]);
  return rows.slice(0, limit).map(({ names: [caller = ""], groups, calls, cost }) => ({
    caller,
    groups,
    calls,
    cost: Number(cost) / MICROS,
  }));
}
