import { LRUCache } from "lru-cache";
import { within } from "../../../runtime/waiting.ts";
import { keyPart } from "../../keys.ts";
import {
  type Charge,
  type ChargeResult,
  type Counter,
  type CounterReading,
  type DaySummary,
  type Finding,
  type LedgerEntry,
  type Meter,
  type MeterUpdate,
  NEVER_FITS,
  type SummaryKind,
} from "../../meter.ts";
import { addLedgerEntry } from "../../packed-ledger.ts";
import { ShardUnavailable, StoreOverloaded } from "../../store.ts";
import type { RedisBus } from "../bus.ts";
import { NO_ROWS } from "../ledger.ts";
import { RedisMeter } from "../meter.ts";
import { redisUnavailable } from "../recovery.ts";
import { groupOfKey, groupOfName, groupOfRow } from "./groups.ts";
import { Migration } from "./migration.ts";
import { PAUSES_MS, Reservations, type SharedCharge, type SharedCounters, sharedCounters } from "./reservations.ts";

const MAX_REFUSED_CALLERS = 10_000;

type Side = "own" | "shared";

/** A call's counters, by where they are kept. */
interface Sides {
  all: readonly Counter[];
  own: readonly Counter[];
  shared: SharedCounters;
  /** It has a counter that no call fits. */
  neverFits: boolean;
}

/** One side's findings, as those of the whole charge. A counter that was added only to judge the others has none. */
function findingsOf(sides: Sides, counters: readonly Counter[], { findings }: ChargeResult): Finding[] {
  return findings.flatMap(([kind, index, used, waitMs]): Finding[] => {
    if (index === counters.length || kind === "reserved") return [];
    return [[kind, index < 0 ? index : sides.all.indexOf(counters[index] as Counter), used, waitMs]];
  });
}

function joined(sides: Sides, own: ChargeResult, shared: ChargeResult, admitted: boolean): ChargeResult {
  let { findings } = own;
  if (findings[0]?.[0] === "labels") return own;
  if (findings.length + shared.findings.length > 0) {
    findings = [...findingsOf(sides, sides.own, own), ...findingsOf(sides, sides.shared.counters, shared)]
      .filter(([kind]) => admitted || kind !== "warn")
      .sort((a, b) => a[1] - b[1]);
  }
  return { at: own.at, sharedAt: shared.at, admitted, findings };
}

/** For a result of counters that were followed by `NEVER_FITS`. */
const wouldRefuse = (counters: readonly Counter[], { findings }: ChargeResult): boolean =>
  findings.some(([, index]) => index < counters.length && !counters[index]?.observe);

const onlyWaits = (counters: readonly Counter[], { findings }: ChargeResult): boolean =>
  findings.every(([kind, index]) => kind === "reserved" || counters[index]?.observe);

/**
 * The meter of a Redis Cluster. A caller's counts, loops, labels and ledger rows are in one of several groups of keys,
 * and shared counts under the main hash tag. Each has a `RedisMeter` of its own, and so fails and recovers alone.
 * A charge that needs both reserves the shared counts, and then stands or falls with the caller's own.
 */
export class ClusterMeter implements Meter {
  readonly #main: RedisMeter;
  readonly #groups: RedisMeter[];
  readonly #all: RedisMeter[];
  readonly #migration: Migration;
  readonly #reservations: Reservations;
  readonly #sides = new WeakMap<readonly Counter[], Sides>();
  /** Callers whose own counts refused their last call. They reserve nothing until one would fit, or a flood could keep others waiting. */
  readonly #refused = new LRUCache<string, true>({ maxSize: MAX_REFUSED_CALLERS, sizeCalculation: () => 1 });
  /** Resolves when the updates that wait for their keys to be moved have been passed on. */
  #delayed: Promise<void> | undefined;

  constructor(bus: RedisBus, groupBuses: readonly RedisBus[]) {
    this.#main = new RedisMeter(bus.connection, bus);
    this.#groups = groupBuses.map((each) => new RedisMeter(each.connection, each));
    this.#all = [this.#main, ...this.#groups];
    this.#migration = new Migration(bus, this.#main, this.#groups);
    this.#reservations = new Reservations(this.#main);
  }

  /** The most that any group knows of. */
  get replicas(): number {
    return Math.max(...this.#all.map(({ replicas }) => replicas));
  }

  get owesWrites(): boolean {
    return this.#all.some(({ owesWrites }) => owesWrites);
  }

  async enrol(): Promise<void> {
    await Promise.all(this.#all.map((meter) => meter.enrol()));
    await this.#migration.start();
  }

  charge(charge: Charge): Promise<ChargeResult> {
    const group = groupOfName(keyPart(charge.caller ?? ""));
    if (this.#migration.incomplete.has(group)) return this.#chargeBeforeMove(charge, group);
    const sides = this.#sidesOf(charge.counters);
    const meter = this.#groups[group] as RedisMeter;
    return sides.shared.counters.length === 0 ? meter.charge(charge) : this.#chargeBoth(charge, sides, meter);
  }

  chargeAlone(charge: Charge): ChargeResult {
    const meter = this.#meterOf(groupOfName(keyPart(charge.caller ?? "")));
    const sides = this.#sidesOf(charge.counters);
    const { counters } = sides.shared;
    if (meter === this.#main || counters.length === 0) return meter.chargeAlone(charge);
    const shared = this.#main.chargeAlone({ ...charge, counters, row: "", loop: "" });
    const own = meter.chargeAlone({ ...charge, counters: shared.admitted ? sides.own : [...sides.own, NEVER_FITS] });
    if (shared.admitted && !own.admitted) this.#reservations.undo(counters, charge, shared);
    return joined(sides, own, shared, own.admitted);
  }

  submit(update: MeterUpdate): void {
    const { hasChecked, isSpread, incomplete } = this.#migration;
    if (hasChecked && !this.#delayed && !(isSpread && incomplete.size > 0)) this.#pass(update);
    else {
      // A refund must find the charge, and a repeat the streak.
      const delayed = (this.#delayed ?? this.#awaitCheck().catch(() => {})).then(() => {
        this.#pass(update);
        if (this.#delayed === delayed) this.#delayed = undefined;
      });
      this.#delayed = delayed;
    }
  }

  async settled(caller?: string): Promise<void> {
    if (this.#delayed) await this.#delayed;
    const meters = caller === undefined ? this.#all : [this.#main, this.#meterOf(groupOfName(keyPart(caller)))];
    await Promise.all(meters.map((meter) => meter.settled()));
  }

  async read(counters: readonly Counter[], caller?: string): Promise<{ at: number; readings: CounterReading[] }> {
    const byMeter = await this.#byMeter(counters, ({ key }) => key);
    const read = { at: this.#main.connection.now(), readings: [] as CounterReading[] };
    await Promise.all(
      [...byMeter].map(async ([meter, some]) => {
        const { at, readings } = await meter.read(some, caller);
        const byCounter = new Map(some.map((counter, index) => [counter, readings[index] as CounterReading]));
        for (const [index, counter] of counters.entries())
          read.readings[index] ??= byCounter.get(counter) as CounterReading;
        read.at = at;
      }),
    );
    return read;
  }

  async labels(key: string, caller: string): ReturnType<Meter["labels"]> {
    const [meter] = (await this.#byMeter([key], String)).keys();
    return (meter as RedisMeter).labels(key, caller);
  }

  restoreWith(updates: () => MeterUpdate[]): void {
    for (const meter of this.#all)
      meter.restoreWith(() => updates().filter(([, key]) => this.#meterOf(groupOfKey(String(key))) === meter));
  }

  async reset(keys: readonly string[]): Promise<number> {
    const found = await Promise.all([...(await this.#byMeter(keys, String))].map(([meter, some]) => meter.reset(some)));
    return found.reduce((sum, count) => sum + count, 0);
  }

  async ledger(day: string): Promise<LedgerEntry[]> {
    await this.#delayed;
    const [main = [], ...groups] = await Promise.all(this.#all.map((meter) => meter.ledger(day)));
    if (main.length === 0) return groups.flat();
    const sums = new Map(main.map((entry) => [entry.row, entry]));
    for (const { row, calls, cost } of groups.flat()) addLedgerEntry(sums, row, calls, cost);
    return [...sums.values()];
  }

  async summaries(days: readonly string[], kind: SummaryKind): Promise<(DaySummary | undefined)[]> {
    await this.#delayed;
    const [main = [], ...groups] = await Promise.all(this.#all.map((meter) => meter.summaries(days, kind)));
    return main.map((unmoved, index) => {
      const parts = groups.map((group) => group[index]).filter((part) => part !== NO_ROWS);
      if (parts.length === 0) return unmoved;
      // On the day of the move, a group may hold the refund of a call that is under the main tag.
      if (unmoved !== NO_ROWS || parts.includes(undefined)) return undefined;
      return () => parts.flatMap((part) => (part as DaySummary)());
    });
  }

  retainLedger(days: number): void {
    for (const meter of this.#all) meter.retainLedger(days);
  }

  async close(): Promise<void> {
    await this.#delayed;
    await this.#migration.close();
    this.#reservations.flush();
    await Promise.all(this.#all.map((meter) => meter.close()));
  }

  #meterOf(group: number | undefined): RedisMeter {
    return group === undefined || !this.#migration.isSpread ? this.#main : (this.#groups[group] as RedisMeter);
  }

  /** Waits until the keys are where they belong. */
  async #byMeter<T>(items: readonly T[], keyOf: (item: T) => string): Promise<Map<RedisMeter, T[]>> {
    const groups = items.map((item) => groupOfKey(keyOf(item)));
    if (this.#migration.incomplete.size > 0) await this.#awaitMove(groups);
    return Map.groupBy(items, (_, index) => this.#meterOf(groups[index]));
  }

  #awaitCheck(): Promise<void> {
    return within(this.#main.connection.timeout, this.#migration.check());
  }

  async #awaitMove(groups: (number | undefined)[]): Promise<void> {
    const migration = this.#migration;
    const isLacking = () => groups.some((group) => group !== undefined && migration.incomplete.has(group));
    // A check that is under way may have read the roster too early.
    for (let tries = 2; tries > 0 && isLacking() && (tries === 2 || !migration.isSpread); tries--) {
      await this.#awaitCheck().catch((error) => {
        if (!migration.isSpread) throw error;
      });
    }
    if (migration.isSpread && isLacking()) throw new StoreOverloaded();
    await this.#delayed;
  }

  async #chargeBeforeMove(charge: Charge, group: number): Promise<ChargeResult> {
    if (!this.#migration.hasChecked) await this.#awaitCheck().catch(() => {});
    if (!this.#migration.isSpread) {
      const result = await this.#main.charge(charge);
      if (result.findings[0]?.[0] !== "moved") return result;
    }
    await this.#awaitMove([group]);
    if (!this.#migration.isSpread) throw redisUnavailable();
    return this.charge(charge);
  }

  #pass(update: MeterUpdate): void {
    const meterOf = (key: string) => this.#meterOf(groupOfKey(key));
    switch (update[0]) {
      case "record":
        this.#meterOf(groupOfRow(update[2])).submit(update);
        break;
      case "refund":
        for (const [meter, counted] of Map.groupBy(update[2], ([key]) => meterOf(key)))
          meter.submit(["refund", (meter === this.#main && counted[0]?.[4]) || update[1], counted]);
        break;
      case "hold":
      case "release":
        for (const [meter, keys] of Map.groupBy(update[2], meterOf)) meter.submit([update[0], update[1], keys]);
        break;
      default:
        meterOf(update[1]).submit(update);
    }
  }

  #sidesOf(all: readonly Counter[]): Sides {
    let sides = this.#sides.get(all);
    if (!sides) {
      const own = all.filter((counter) => counter === NEVER_FITS || groupOfKey(counter.key) !== undefined);
      const shared = sharedCounters(all.filter((counter) => !own.includes(counter)));
      sides = { all, own, shared, neverFits: own.includes(NEVER_FITS) };
      this.#sides.set(all, sides);
    }
    return sides;
  }

  /** `lost` is the side that is decided without Redis. */
  async #chargeBoth(charge: Charge, sides: Sides, meter: RedisMeter, lost?: Side): Promise<ChargeResult> {
    const { caller = "" } = charge;
    const { counters } = sides.shared;
    const reservations = this.#reservations;
    const fail = (side: Side, error: unknown): never => {
      if (lost || error instanceof StoreOverloaded) throw error;
      const without = (rest: Charge) => this.#chargeWithout(rest, meter, side);
      throw new ShardUnavailable(side === "own" ? sides.own : counters, side === "own", without);
    };
    const chargeOwn = (own: readonly Counter[]): ChargeResult | Promise<ChargeResult> => {
      const part = { ...charge, counters: own };
      return lost === "own" ? meter.chargeAlone(part) : meter.charge(part).catch((error) => fail("own", error));
    };
    const reserve = (shared: SharedCounters, last?: ChargeResult): SharedCharge | Promise<SharedCharge> =>
      lost === "shared"
        ? reservations.takeAlone(shared.counters, charge)
        : reservations.take(shared, charge, last).catch((error) => fail("shared", error));
    if (!lost && !meter.connection.up) fail("own", redisUnavailable());

    let judged: ChargeResult | undefined;
    if (sides.neverFits || this.#refused.has(caller)) {
      judged = await chargeOwn([...sides.own, NEVER_FITS]);
      if (wouldRefuse(sides.own, judged)) {
        const { result } = await reserve({ counters: [...counters, NEVER_FITS], signature: undefined });
        return joined(sides, judged, result, false);
      }
      this.#refused.delete(caller);
    }

    let reservation = await reserve(sides.shared);
    const began = performance.now();
    for (let tries = 0; !reservation.result.admitted; tries++) {
      const waits = onlyWaits(counters, reservation.result);
      if (waits) await Bun.sleep(PAUSES_MS[tries] ?? (PAUSES_MS.at(-1) as number));
      // Judged anew before each try, since each reservation that is undone keeps the others waiting.
      if (waits || !judged) judged = await chargeOwn([...sides.own, NEVER_FITS]);
      if (!waits || wouldRefuse(sides.own, judged)) return joined(sides, judged, reservation.result, false);
      if (performance.now() - began > meter.connection.timeout) throw new StoreOverloaded();
      reservation = await reserve(sides.shared, reservation.result);
    }

    let own: ChargeResult | undefined;
    try {
      own = await chargeOwn(sides.own);
      if (!own.admitted) this.#refused.set(caller, true);
    } finally {
      if (!own?.admitted) reservations.undo(counters, charge, reservation.result);
      reservation.end();
    }
    let shared = reservation.result;
    if (own.admitted && shared.findings.length > 0) shared = await reservations.withWarnings(counters, charge, shared);
    return joined(sides, own, shared, own.admitted);
  }

  async #chargeWithout(charge: Charge, meter: RedisMeter, lost: Side): Promise<ChargeResult> {
    const sides = this.#sidesOf(charge.counters);
    if (sides.shared.counters.length > 0) return this.#chargeBoth(charge, sides, meter, lost);
    return lost === "own" ? meter.chargeAlone(charge) : meter.charge(charge);
  }
}
