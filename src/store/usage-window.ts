import { BUCKETS, DAY_MS, type Window } from "./meter.ts";

/** When a use at this time stops counting. */
export function endOf(window: Window, at: number): number {
  if (typeof window === "number") return at + window;
  const day = Math.floor(at / DAY_MS);
  if (window === "day") return (day + 1) * DAY_MS;
  // Day 0 was a Thursday.
  if (window === "week") return (day + 7 - ((day + 3) % 7)) * DAY_MS;
  const date = new Date(at);
  return Date.UTC(date.getUTCFullYear(), date.getUTCMonth() + 1);
}

export function bucketNumber(window: Window, ends: number): number {
  return typeof window === "number" ? Math.floor(ends / Math.ceil(window / BUCKETS)) : ends;
}

export type StoredBucket = [ends: number, amount: number];

interface Bucket {
  ends: number;
  amount: number;
}

const sumOf = (buckets: readonly Bucket[]): number => buckets.reduce((sum, { amount }) => sum + amount, 0);

/** One bucket that stands for these, if there are any. */
function joined(buckets: readonly Bucket[]): Bucket | undefined {
  const last = buckets.at(-1);
  return last && { ends: last.ends, amount: sumOf(buckets) };
}

const toStored = ({ ends, amount }: Bucket): StoredBucket => [ends, amount];
const fromStored = ([ends, amount]: StoredBucket): Bucket => ({ ends, amount });

/** `joinMiddle` leaves the buckets that end next, and those that a refund is likely to need. */
const [FIRST_BUCKETS, LAST_BUCKETS] = [8, 2];
const MAX_UNJOINED = 2 * FIRST_BUCKETS + LAST_BUCKETS;

interface StoredWindow {
  window: Window;
  since: number;
  quietUntil: number;
  warnedFrom: number;
  buckets: StoredBucket[];
  aside?: StoredBucket;
  /** Absent if an earlier release wrote it last. That takes a joined bucket for a plain one, and so frees its use late. */
  joinedFrom?: number;
}

/**
 * What was used in one window or period, in at most `BUCKETS + 1` buckets. A bucket counts until its latest use ends,
 * so merging can delay a call but never lets one too many in.
 */
export class UsageWindow {
  used = 0;
  readonly #buckets: Bucket[] = [];
  /** The use that was taken out last. If that was by a wrong clock, it counts again once the clock is right. */
  #aside: Bucket | undefined;
  #quietUntil = 0;
  #warnedFrom = 0;
  /** While one bucket stands for several: when the first of those ends, and how to get them. */
  #middle: { from: number; load: () => StoredBucket[] } | undefined;

  constructor(
    readonly window: Window,
    readonly since: number,
  ) {}

  get bucketCount(): number {
    return this.#buckets.length;
  }

  /** `load` gives what `joinMiddle` last returned. */
  static fromJSON(stored: StoredWindow, load: () => StoredBucket[] = () => []): UsageWindow {
    const { window, since, quietUntil, warnedFrom, buckets, aside, joinedFrom } = stored;
    const usage = new UsageWindow(window, since);
    usage.#quietUntil = quietUntil;
    usage.#warnedFrom = warnedFrom;
    usage.#aside = aside && fromStored(aside);
    for (const bucket of buckets) usage.#buckets.push(fromStored(bucket));
    usage.used = sumOf(usage.#buckets);
    if (joinedFrom !== 0 && typeof window === "number") usage.#middle = { from: joinedFrom ?? 0, load };
    if (joinedFrom === undefined) usage.#splitMiddle();
    return usage;
  }

  toJSON(): StoredWindow {
    return {
      window: this.window,
      since: this.since,
      quietUntil: this.#quietUntil,
      warnedFrom: this.#warnedFrom,
      buckets: this.#buckets.map(toStored),
      aside: this.#aside && toStored(this.#aside),
      joinedFrom: this.#middle?.from ?? 0,
    };
  }

  /**
   * If there are many buckets, puts one in the place of most, and returns those. It calls `load` for them when they
   * matter, so it behaves as before, and what is stored for each use stays small.
   */
  joinMiddle(load: () => StoredBucket[]): StoredBucket[] | undefined {
    if (this.#buckets.length <= MAX_UNJOINED) return undefined;
    this.#splitMiddle();
    const middle = this.#buckets.slice(FIRST_BUCKETS, -LAST_BUCKETS);
    this.#buckets.splice(FIRST_BUCKETS, middle.length, joined(middle) as Bucket);
    this.#middle = { from: (middle[0] as Bucket).ends, load };
    return middle.map(toStored);
  }

  /** If what is loaded does not add up to a bucket, all stays as it is, which never lets a call too many in. */
  #splitMiddle(): void {
    if (!this.#middle) return;
    const middle = this.#middle.load().map(fromStored);
    this.#middle = undefined;
    const [first, whole] = [middle[0], joined(middle)];
    const index = first ? this.#indexFrom(first.ends) : -1;
    const bucket = this.#buckets[index];
    if (bucket && bucket.ends === whole?.ends && bucket.amount === whole.amount)
      this.#buckets.splice(index, 1, ...middle);
  }

  #indexFrom(time: number): number {
    return this.#buckets.findIndex(({ ends }) => ends >= time);
  }

  /** After this time, nothing in it can count. */
  get lastEnd(): number {
    return Math.max(this.#buckets.at(-1)?.ends ?? 0, this.#aside?.ends ?? 0);
  }

  expire(now: number): void {
    this.#followClock(now);
    if (this.#middle && this.#middle.from <= now) this.#splitMiddle();
    if ((this.#buckets[0]?.ends ?? Number.POSITIVE_INFINITY) > now) return;
    const ended = this.#buckets.splice(0, this.#buckets.findLastIndex(({ ends }) => ends <= now) + 1);
    this.#aside = joined(ended);
    this.used -= sumOf(ended);
  }

  /** Use that is dated more than a window ahead counts as of now. It is also set aside, in case this clock is the wrong one. */
  #followClock(now: number): void {
    const ends = endOf(this.window, now);
    const last = this.#buckets.at(-1);
    const aside = this.#aside;
    const revived = aside && aside.ends > now && aside.ends <= ends ? aside : undefined;
    if (!revived && (!last || last.ends <= ends)) return;
    this.#splitMiddle();
    const horizon = endOf(this.window, ends);
    const ahead = joined(this.#buckets.splice(this.#buckets.findLastIndex((each) => each.ends <= horizon) + 1));
    if (!revived && !ahead) return;
    this.#aside = ahead;
    if (revived) this.#insert(revived);
    if (ahead) this.#insert({ ends, amount: ahead.amount });
    this.used = sumOf(this.#buckets);
  }

  #insert({ ends, amount }: Bucket): void {
    const number = bucketNumber(this.window, ends);
    const index = this.#buckets.findLastIndex((each) => bucketNumber(this.window, each.ends) <= number);
    const before = this.#buckets[index];
    if (before && bucketNumber(this.window, before.ends) === number) {
      before.ends = Math.max(before.ends, ends);
      before.amount += amount;
    } else this.#buckets.splice(index + 1, 0, { ends, amount });
  }

  /** What still counts at this time. */
  usedAt(now: number): number {
    return sumOf(this.#buckets.filter(({ ends }) => ends > now));
  }

  add(amount: number, now: number): void {
    const ends = endOf(this.window, now);
    const last = this.#buckets.at(-1);
    if (last && bucketNumber(this.window, ends) <= bucketNumber(this.window, last.ends)) {
      last.ends = Math.max(last.ends, ends);
      last.amount += amount;
    } else this.#buckets.push({ ends, amount });
    this.used += amount;
  }

  /** True once for each window, so that use which stays near the threshold does not warn again and again. */
  takeWarning(from: number, now: number): boolean {
    if (from === 0 || this.used < from || (this.#quietUntil > now && from <= this.#warnedFrom)) return false;
    this.#quietUntil = endOf(this.window, now);
    this.#warnedFrom = from;
    return true;
  }

  refund(amount: number, at: number, warned: boolean): boolean {
    // A usage window newer than the charge was reset in between, and does not hold it.
    if (this.since > at) return false;
    const wanted = bucketNumber(this.window, endOf(this.window, at));
    const whole = this.#middle && this.#buckets[this.#indexFrom(this.#middle.from)];
    if (whole && wanted <= bucketNumber(this.window, whole.ends)) this.#splitMiddle();
    const bucket = this.#buckets.findLast(({ ends }) => bucketNumber(this.window, ends) === wanted);
    if (!bucket || bucket.amount < amount) return false;
    bucket.amount -= amount;
    this.used -= amount;
    if (warned) this.#quietUntil = 0;
    return true;
  }

  /** When this much of what is used will have stopped counting, or 0 if less is used. */
  freedAt(amount: number): number {
    let freed = 0;
    for (const bucket of this.#buckets) {
      freed += bucket.amount;
      if (freed < amount) continue;
      if (!this.#middle || bucket.ends < this.#middle.from) return bucket.ends;
      this.#splitMiddle();
      return this.freedAt(amount);
    }
    return 0;
  }
}
