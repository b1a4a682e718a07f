import { MemoryTable } from "../memory-meter.ts";
import type { Window } from "../meter.ts";
import { bucketNumber, type StoredBucket, UsageWindow } from "../usage-window.ts";
import type { WriteBack } from "./batch.ts";

/** A usage window's sum and last bucket, at a revision. The sum has no use that had ended by `expiredAt`. */
export type CountReport = [
  revision: number,
  key: string,
  window: Window,
  used: number,
  ends: number,
  amount: number,
  expiredAt: number,
];
export type RowReport = [revision: number, day: number, row: string, calls: number, cost: number];

export interface Reports {
  counts: CountReport[];
  rows: RowReport[];
}

const REPORTS_A_MESSAGE = 1000;
/** Memory is counted for this many buckets at a time. */
const BUCKETS_A_STEP = 16;
/** To move an entry to the end of its table costs as much as to change it, so it moves once in so many revisions. */
const REVISIONS_A_STEP = 1024;

const isLaterStep = (revision: number, than: number): boolean =>
  Math.floor(revision / REVISIONS_A_STEP) > Math.floor(than / REVISIONS_A_STEP);

/** A copy of a usage window, of which each report gives only the sum and the last bucket. */
class KnownCount {
  revision = 0;
  used = 0;
  ends = 0;
  amount = 0;
  expiredAt = 0;
  /** The number that the last bucket has in Redis: a guess, once another replica has told of the count. */
  lastBucket = 1;
  /** Each bucket's end and amount in turn. As objects they would take most of a busy replica's heap. */
  readonly #numbers: number[] = [];

  constructor(readonly window: Window) {}

  get steps(): number {
    return Math.ceil(this.#numbers.length / 2 / BUCKETS_A_STEP);
  }

  get buckets(): StoredBucket[] {
    return Array.from(
      { length: this.#numbers.length / 2 },
      (_, n) => this.#numbers.slice(2 * n, 2 * n + 2) as StoredBucket,
    );
  }

  /** What the sum has grown by unheard is dated as late as it can be, and what it has shrunk by is taken from the oldest use. */
  take(revision: number, used: number, ends: number, amount: number): void {
    const numbers = this.#numbers;
    const last = bucketNumber(this.window, ends);
    let excess = this.used + amount - used;
    while (numbers.length > 0 && bucketNumber(this.window, numbers[numbers.length - 2] as number) >= last) {
      excess -= numbers.pop() as number;
      numbers.pop();
    }
    let ended = 0;
    for (; excess > 0 && ended < numbers.length; ended += 2) {
      const left = (numbers[ended + 1] as number) - excess;
      excess = Math.max(0, -left);
      numbers[ended + 1] = left;
      if (left > 0) break;
    }
    if (ended > 0) numbers.splice(0, ended);
    if (amount - excess > 0) numbers.push(ends, amount - excess);
    this.revision = revision;
    this.used = used;
    this.ends = ends;
    this.amount = amount;
  }

  /** What the copy has left in buckets that the original has dropped stands for later use, of which it has not heard. */
  redate(expiredAt: number): void {
    const numbers = this.#numbers;
    let [ended, unheard] = [0, 0];
    for (; ended < numbers.length && (numbers[ended] as number) <= expiredAt; ended += 2)
      unheard += numbers[ended + 1] as number;
    this.expiredAt = expiredAt;
    if (ended === 0) return;
    numbers.splice(0, ended);
    this.used -= unheard;
    this.take(this.revision, this.used + unheard, this.ends, this.amount);
  }
}

/**
 * The latest state of each count and ledger row that this replica has heard of, from Redis or from another replica.
 * Every call reports some, so they are changed in place: what a call allocates and leaves behind is costly to collect.
 */
export class KnownCounts {
  readonly #counts = new MemoryTable<KnownCount>(({ steps }) => 2 + (steps * BUCKETS_A_STEP) / 2);
  readonly #rows = new MemoryTable<RowReport>(() => 1);
  /** The keys that the other replicas have yet to be told of. */
  readonly #news = { counts: new Set<string>(), rows: new Set<string>() };

  get hasNews(): boolean {
    return this.#news.counts.size + this.#news.rows.size > 0;
  }

  get isEmpty(): boolean {
    return this.#counts.size + this.#rows.size === 0;
  }

  has(key: string): boolean {
    return this.#counts.get(key) !== undefined;
  }

  usageOf(key: string): UsageWindow | undefined {
    const known = this.#counts.get(key);
    return (
      known &&
      UsageWindow.fromJSON({ window: known.window, since: 0, quietUntil: 0, warnedFrom: 0, buckets: known.buckets })
    );
  }

  guessLastBucket(key: string): number {
    return this.#counts.peek(key)?.lastBucket ?? 1;
  }

  /** Returns the sum that was known before. Only Redis tells the number of the last bucket. */
  learnCount(report: CountReport, isNews: boolean, lastBucket?: number): number {
    const { 0: revision, 1: key, 2: window, 3: used, 4: ends, 5: amount, 6: expiredAt } = report;
    if (isNews) this.#news.counts.add(key);
    const held = this.#counts.peek(key);
    const before = held?.used ?? 0;
    // The report of a reset has the window 0.
    const known = !held || (held.window === 0 && held.revision <= revision) ? new KnownCount(window) : held;
    const { steps } = known;
    const isNewUse = isLaterStep(revision, known.revision);
    if (known.revision <= revision) {
      if (lastBucket !== undefined) known.lastBucket = lastBucket;
      else if (used === amount) known.lastBucket = 1;
      else if (bucketNumber(window, ends) > bucketNumber(window, known.ends)) known.lastBucket++;
      known.take(revision, used, ends, amount);
    }
    if (expiredAt > 0) known.redate(expiredAt);
    if (known !== held || known.steps !== steps || isNewUse) this.#counts.set(key, known);
    return before;
  }

  /** A row's latest day is under the row itself, a string that calls share. Its earlier days have keys of their own. */
  learnRow(report: RowReport, isNews: boolean): void {
    const { 0: revision, 1: day, 2: row, 3: calls, 4: cost } = report;
    const [rows, news] = [this.#rows, this.#news.rows];
    const latest = rows.peek(row);
    const key = latest && latest[1] > day ? `${row}\n${day}` : row;
    const known = key === row ? latest : rows.peek(key);
    if (known && known[1] < day) {
      const earlier = `${row}\n${known[1]}`;
      rows.set(earlier, known);
      if (news.has(row)) news.add(earlier);
    }
    if (isNews) news.add(key);
    if (known?.[1] !== day) rows.set(key, [revision, day, row, calls, cost]);
    else if (known[0] <= revision) {
      if (isLaterStep(revision, known[0])) rows.get(key);
      known[0] = revision;
      known[3] = calls;
      known[4] = cost;
    }
  }

  /** For a replica that has just started. */
  retellAll(): void {
    for (const [key] of this.#counts) this.#news.counts.add(key);
    for (const [key] of this.#rows) this.#news.rows.add(key);
  }

  takeNews(): Reports {
    const take = (keys: Set<string>): string[] => {
      const taken = [...keys.values().take(REPORTS_A_MESSAGE)];
      for (const key of taken) keys.delete(key);
      return taken;
    };
    return {
      counts: take(this.#news.counts)
        .map((key): CountReport | undefined => {
          const known = this.#counts.peek(key);
          return known && [known.revision, key, known.window, known.used, known.ends, known.amount, known.expiredAt];
        })
        .filter((report) => report !== undefined),
      rows: take(this.#news.rows)
        .map((key) => this.#rows.peek(key))
        .filter((report) => report !== undefined),
    };
  }

  /** What a Redis lacks that has only the revisions up to `kept`. */
  lostAfter(kept: number): WriteBack[] {
    const lost: WriteBack[] = [];
    for (const [key, known] of this.#counts)
      if (known.revision > kept && known.window !== 0)
        lost.push(["restore", key, known.window, known.revision, known.buckets]);
    for (const [, report] of this.#rows) {
      const [revision, day, row, calls, cost] = report;
      if (revision > kept) lost.push(["restoreRow", day, row, revision, calls, cost]);
    }
    return lost;
  }

  clear(): void {
    for (const table of [this.#counts, this.#rows, this.#news.counts, this.#news.rows]) table.clear();
  }
}
