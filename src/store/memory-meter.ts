import { FairMap } from "../runtime/fair-map.ts";
import { freshMs, type LabelMark, type LabelTerms, labelsInForce, mergeMarks } from "./labels.ts";
import {
  amountOf,
  type Charge,
  type ChargeResult,
  type Counter,
  type CounterReading,
  DAY_MS,
  type Finding,
  HOUR_MS,
  type LedgerEntry,
  MAX_STREAK_MS,
  type Meter,
  type MeterUpdate,
  PLACE_MS,
} from "./meter.ts";
import { endOf, UsageWindow } from "./usage-window.ts";

/** @limit Budget counts, loop counts, labels and ledger rows that a process keeps in memory, of each kind (also an eighth of limits.memory) | The least recently used is forgotten */
export const CAPACITY = 200_000;
/** Only this process can read the ledger, and it asks for today. */
const LEDGER_DAYS = 2;
/** Of the memory's capacity, for each of these. */
const SHARE = 1 / 8;
/** Estimates: an entry besides its key, and one bucket or place in it. */
const [ENTRY_BYTES, PART_BYTES] = [256, 48];

export interface Streak {
  count: number;
  ends: number;
  digest: string;
}

export interface HeldLabels {
  marks: readonly LabelMark[];
  ends: number;
}

export interface Table<Value> {
  get(key: string): Value | undefined;
  set(key: string, value: Value): void;
  delete(key: string): void;
}

interface Tables {
  usages: Table<UsageWindow>;
  places: Table<Map<string, number>>;
  streaks: Table<Streak>;
  labels: Table<HeldLabels>;
}

/** Past its bound, it forgets its least recently used entry. */
export class MemoryTable<Value> extends FairMap<string, Value> {
  constructor(private readonly partsOf: (value: Value) => number = () => 0) {
    super(() => CAPACITY, SHARE);
  }

  override set(key: string, value: Value): void {
    super.set(key, value, "", ENTRY_BYTES + key.length + PART_BYTES * this.partsOf(value));
  }
}

/** The in-memory meter. It must behave exactly as redis/meter/main.lua does. */
export class MemoryMeter implements Meter {
  readonly #usages: Tables["usages"];
  readonly #places: Tables["places"];
  readonly #streaks: Tables["streaks"];
  readonly #labels: Tables["labels"];
  readonly #days = new Map<number, MemoryTable<LedgerEntry>>();

  constructor(
    tables?: Partial<Tables>,
    private readonly clock: () => number = () => Date.now(),
  ) {
    this.#usages = tables?.usages ?? new MemoryTable<UsageWindow>((usage) => usage.bucketCount);
    this.#places = tables?.places ?? new MemoryTable<Map<string, number>>((places) => places.size);
    this.#streaks = tables?.streaks ?? new MemoryTable<Streak>();
    this.#labels = tables?.labels ?? new MemoryTable<HeldLabels>(({ marks }) => 4 * marks.length);
  }

  async charge(charge: Charge): Promise<ChargeResult> {
    return this.chargeNow(charge);
  }

  chargeAlone(charge: Charge): ChargeResult {
    return this.chargeNow(charge);
  }

  get owesWrites(): boolean {
    return false;
  }

  async enrol(): Promise<void> {}

  protected chargeNow({ counters, cost, row, place, loop, repeats, labels }: Charge): ChargeResult {
    const now = this.clock();
    if (labels && !this.#areAssumed(labels, now)) return { at: now, admitted: false, findings: [["labels", -1, 0, 0]] };
    const findings: Finding[] = [];
    const streak = loop ? this.#streak(loop, now) : undefined;
    if (streak && streak.count >= repeats) findings.push(["loop", -1, streak.count, streak.ends - now]);
    let admitted = findings.length === 0;
    const fits = counters.map((counter, index) => {
      const amount = amountOf(counter, cost);
      const usage = counter.unit === "concurrent" ? undefined : this.#usage(counter.key, now);
      const used = counter.unit === "concurrent" ? this.#running(counter.key, now) : (usage?.used ?? 0);
      if (amount === 0 || used + amount <= counter.limit) return amount > 0;
      const wait = amount > counter.limit ? -1 : usage ? usage.freedAt(used + amount - counter.limit) - now : 0;
      findings.push(["over", index, used, wait]);
      admitted &&= counter.observe;
      return false;
    });
    if (!admitted) return { at: now, admitted, findings };

    for (const [index, counter] of counters.entries()) {
      if (!fits[index]) continue;
      if (counter.unit === "concurrent") {
        this.#hold(counter.key, place, now);
        continue;
      }
      const usage = this.#usages.get(counter.key) ?? new UsageWindow(counter.window, now);
      this.#usages.set(counter.key, usage);
      usage.add(amountOf(counter, cost), now);
      if (usage.takeWarning(counter.warnFrom, now)) findings.push(["warn", index, usage.used, usage.freedAt(1) - now]);
    }
    if (row) this.record(now, row, 1, cost);
    if (labels && !this.#areFresh(labels, now)) {
      const at = Math.max(now, ...this.#marks(labels.key).map(([, time]) => time));
      const marks = labels.added.map((label): LabelMark => [label, at, labels.by]);
      this.#mark(labels.key, labels.keepMs, marks, now);
    }
    return { at: now, admitted, findings };
  }

  submit(update: MeterUpdate): void {
    const now = this.clock();
    switch (update[0]) {
      case "refund":
        for (const [key, , amount, warned] of update[2]) this.#usage(key, now)?.refund(amount, update[1], warned);
        break;
      case "record":
        this.record(update[1], update[2], update[3], update[4]);
        break;
      case "hold":
        for (const key of update[2]) this.#hold(key, update[1], now);
        break;
      case "release":
        for (const key of update[2]) this.#places.get(key)?.delete(update[1]);
        break;
      case "label":
        this.#mark(update[1], update[2], update[3], now);
        break;
      case "note": {
        const [, key, digest, withinMs] = update;
        const last = this.#streak(key, now);
        const count = last?.digest === digest ? last.count + 1 : 1;
        this.#streaks.set(key, { count, ends: now + withinMs, digest });
      }
    }
  }

  async settled(): Promise<void> {}

  async read(counters: readonly Counter[]): Promise<{ at: number; readings: CounterReading[] }> {
    const now = this.clock();
    const readings = counters.map(({ key, unit, window }): CounterReading => {
      if (unit === "concurrent") return [this.#running(key, now), 0];
      const usage = this.#usage(key, now);
      return [usage?.used ?? 0, typeof window === "number" ? (usage?.freedAt(1) ?? 0) : endOf(window, now)];
    });
    return { at: now, readings };
  }

  async labels(key: string): Promise<{ at: number; marks: readonly LabelMark[] }> {
    return { at: this.clock(), marks: this.#marks(key) };
  }

  async reset(keys: readonly string[]): Promise<number> {
    const found = keys.filter((key) => this.#usages.get(key));
    for (const key of found) this.#usages.delete(key);
    return found.length;
  }

  async ledger(day: string): Promise<LedgerEntry[]> {
    return [...(this.#days.get(Date.parse(day) / DAY_MS) ?? [])].map(([, entry]) => ({ ...entry }));
  }

  /** It holds `LEDGER_DAYS` whatever the setting. */
  retainLedger(_days: number): void {}

  #usage(key: string, now: number): UsageWindow | undefined {
    const usage = this.#usages.get(key);
    usage?.expire(now);
    return usage;
  }

  #marks(key: string): readonly LabelMark[] {
    return this.#labels.get(key)?.marks ?? [];
  }

  #areAssumed({ key, keepMs, assumed }: LabelTerms, now: number): boolean {
    if (!assumed) return true;
    const held = labelsInForce(this.#marks(key), now - keepMs);
    return held.length === assumed.length && held.every(([label]) => assumed.includes(label));
  }

  #areFresh({ key, keepMs, added, by }: LabelTerms, now: number): boolean {
    const since = now - freshMs(keepMs);
    return added.every((label) =>
      this.#marks(key).some((mark) => mark[0] === label && mark[1] > since && mark[2] === by),
    );
  }

  #mark(key: string, keepMs: number, marks: readonly LabelMark[], now: number): void {
    this.#labels.set(key, { marks: mergeMarks(this.#marks(key), marks, now - keepMs), ends: now + keepMs });
  }

  #streak(key: string, now: number) {
    const streak = this.#streaks.get(key);
    return streak && streak.ends > now && streak.ends <= now + MAX_STREAK_MS ? streak : undefined;
  }

  #running(key: string, now: number): number {
    const places = this.#places.get(key);
    if (!places) return 0;
    for (const [place, ends] of places) {
      if (ends > now && ends <= now + HOUR_MS) break;
      places.delete(place);
    }
    return places.size;
  }

  #hold(key: string, place: string, now: number): void {
    const places = this.#places.get(key) ?? new Map<string, number>();
    // Deleting first keeps the map in the order of expiry.
    places.delete(place);
    this.#places.set(key, places.set(place, now + PLACE_MS));
  }

  protected record(at: number, row: string, calls: number, cost: number): void {
    const day = Math.floor(at / DAY_MS);
    let rows = this.#days.get(day);
    if (!rows) {
      rows = new MemoryTable();
      this.#days.set(day, rows);
      for (const [oldest, its] of this.#days) {
        if (this.#days.size <= LEDGER_DAYS) break;
        its.clear();
        this.#days.delete(oldest);
      }
    }
    const entry = rows.get(row);
    if (entry) {
      entry.calls += calls;
      entry.cost += BigInt(cost);
    } else rows.set(row, { row, calls, cost: BigInt(cost) });
  }
}
