import type { LabelMark, LabelTerms } from "./labels.ts";

export type Unit = "calls" | "spend" | "concurrent";

/** A sliding window in milliseconds, or a UTC calendar period. */
export type Window = number | "day" | "week" | "month";

/** One budget's count for one caller, group or deployment. Keys, rows and place names are made of `keyPart`s. */
export interface Counter {
  readonly key: string;
  readonly unit: Unit;
  /** 0 for `concurrent`. */
  readonly window: Window;
  /** Calls, or millionths. */
  readonly limit: number;
  /** A call that does not fit is reported, and goes on without being counted here. */
  readonly observe: boolean;
  /** The use from which a warning is due, or 0 for none. */
  readonly warnFrom: number;
}

export interface Charge {
  /** Whose turn it takes when charges have to wait. */
  readonly caller?: string;
  /** Reuse the array: its encoding is cached. */
  readonly counters: readonly Counter[];
  readonly cost: number;
  /** The ledger row that the call is added to, or "". */
  readonly row: string;
  /** The name of the place that the call takes in each `concurrent` counter while it runs, or "". */
  readonly place: string;
  /** The key of the loop guard to check, or "". */
  readonly loop: string;
  readonly repeats: number;
  readonly labels?: LabelTerms;
  /**
   * Only within a Cluster's meter: the charge stands for this many calls, and may yet be undone. `fullAt` has, by counter,
   * the time that the last try's "reserved" finding gave in place of `waitMs`, or 0.
   */
  readonly reservation?: { readonly name: string; readonly calls: number; readonly fullAt: readonly number[] };
}

/** A charge is all or nothing, so one that has this counter is judged in full and changes no count. */
export const NEVER_FITS: Counter = {
  key: "preview",
  unit: "calls",
  window: "day",
  limit: 0,
  observe: false,
  warnFrom: 0,
};

/**
 * `counter` is an index into the charge's counters. `waitMs` is -1 for a call that can never fit. Only `chargeAlone`
 * finds "unknown": the call may fit the budget, but not this replica's share of it. With "labels", the caller's labels are
 * not those assumed, and nothing else was judged. "reserved" and "moved" stay within a Cluster's meter.
 */
export type Finding = readonly [
  kind: "over" | "unknown" | "warn" | "loop" | "labels" | "reserved" | "moved",
  counter: number,
  used: number,
  waitMs: number,
];

export interface ChargeResult {
  /** The store's time. */
  readonly at: number;
  /** On a Cluster, when the shared counters were charged. */
  readonly sharedAt?: number;
  readonly admitted: boolean;
  readonly findings: readonly Finding[];
}

export type Counted = readonly [key: string, window: Window, amount: number, warned: boolean, sharedAt?: number];

/** A change to the meter that has no result, so nothing waits for it. */
export type MeterUpdate =
  | readonly [op: "refund", at: number, counted: readonly Counted[]]
  | readonly [op: "record", at: number, row: string, calls: number, cost: number]
  | readonly [op: "hold" | "release", place: string, keys: readonly string[]]
  | readonly [op: "note", loop: string, digest: string, withinMs: number]
  | readonly [op: "label", key: string, keepMs: number, marks: readonly LabelMark[]];

/** `freesAt` is when the oldest use stops counting, or 0 if there is no such time. */
export type CounterReading = readonly [used: number, freesAt: number];

export interface LedgerEntry {
  row: string;
  calls: number;
  cost: bigint;
}

/** A day's rows as they are, or summed over all tools, over all callers (with their groups and cost centres), or over both. */
export type SummaryKind = "rows" | "callers" | "tools" | "total";

export interface RowSums {
  /** The row is that part of the text. A cost that is a number has at most 15 digits. */
  add(text: string, from: number, to: number, calls: number, cost: number | bigint): void;
}

export interface RowReader {
  /** Adds so many of the rows. Returns whether more are left. */
  addTo(sums: RowSums, count: number): boolean;
}

/** A closed day's summary, which takes little memory until it is read. The parts of a row that it sums over are "". */
export type DaySummary = () => RowReader[];

/** Counters, loop guards, labels and the ledger. Updates take effect in order, and before any charge that is given later. */
export interface Meter {
  /**
   * Checks everything, then charges all or nothing. A charge that rejects leaves no trace. It rejects with
   * `StoreOverloaded` if the store is only behind, and otherwise with `StoreUnavailable`.
   */
  charge(charge: Charge): Promise<ChargeResult>;
  /** For a charge that was rejected with `StoreUnavailable`: decides without the store, which gets the charge later. */
  chargeAlone(charge: Charge): ChargeResult;
  /** Whether charges, refunds or counts to write back wait for the store to return, and would be lost if this process ended now. */
  readonly owesWrites: boolean;
  /** Never fails. Refunds, records and releases are kept while the store is down, and are done once when it returns. */
  submit(update: MeterUpdate): void;
  /** Resolves when the updates so far are done, or kept for later. With a caller, it need not wait for those of others. */
  settled(caller?: string): Promise<void>;
  read(counters: readonly Counter[], caller?: string): Promise<{ at: number; readings: CounterReading[] }>;
  /** It may have marks that are no longer in force. */
  labels(key: string, caller: string): Promise<{ at: number; marks: readonly LabelMark[] }>;
  /** For a store that can lose data: these updates are then made before any charge is judged. */
  restoreWith?(updates: () => MeterUpdate[]): void;
  /** Forgets these counters. Returns how many existed. */
  reset(keys: readonly string[]): Promise<number>;
  /** The rows of one UTC day, `YYYY-MM-DD`. */
  ledger(day: string): Promise<LedgerEntry[]>;
  /** For each of these days, its summary if the store has one that is up to date. */
  summaries?(days: readonly string[], kind: SummaryKind): Promise<(DaySummary | undefined)[]>;
  /** Only for a server: makes it one of the replicas among which budgets are shared in an outage. Never rejects. */
  enrol(): Promise<void>;
  /** Only for a server: from here on, keeps each day of the ledger until this many days after its start, and looks after closed days. */
  retainLedger(days: number): void;
}

// The script in redis/meter/ has the same four figures.
export const PLACE_MS = 10_000;
export const BUCKETS = 240;
/** No `loop.within` is longer, so a streak that ends later was noted by a clock that was ahead. */
export const MAX_STREAK_MS = 2 ** 31;
export const HOUR_MS = 3_600_000;

export const DAY_MS = 86_400_000;

export const isOverAnHour = (window: Window): boolean => typeof window === "string" || window > HOUR_MS;

export function dayOf(time: number): string {
  return new Date(time).toISOString().slice(0, 10);
}

export function amountOf(counter: Counter, cost: number, calls = 1): number {
  return counter.unit === "spend" ? cost : calls;
}

export function placeKeys(counters: readonly Counter[]): string[] {
  return counters.filter(({ unit }) => unit === "concurrent").map(({ key }) => key);
}

/** What an admitted charge added to windows and periods. */
export function countedBy({ counters, cost, reservation }: Charge, { findings, sharedAt }: ChargeResult): Counted[] {
  return counters.flatMap((counter, index): Counted[] => {
    const kind = findings.find((finding) => finding[1] === index)?.[0];
    if (counter.unit === "concurrent" || kind === "over" || kind === "unknown") return [];
    const counted = [
      counter.key,
      counter.window,
      amountOf(counter, cost, reservation?.calls),
      kind === "warn",
    ] as const;
    return [sharedAt === undefined ? counted : [...counted, sharedAt]];
  });
}
