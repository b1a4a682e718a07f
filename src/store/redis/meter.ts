import { every } from "../../runtime/waiting.ts";
import { log } from "../../telemetry/log.ts";
import type { LabelMark } from "../labels.ts";
import {
  type Charge,
  type ChargeResult,
  type Counter,
  type CounterReading,
  DAY_MS,
  type DaySummary,
  type LedgerEntry,
  type Meter,
  type MeterUpdate,
  type SummaryKind,
} from "../meter.ts";
import { type Bus, StoreOverloaded } from "../store.ts";
import { Backlog } from "./backlog.ts";
import { BatchEncoder, type MovedKey } from "./batch.ts";
import { type Batch, BatchQueue, type MeterQuery } from "./batch-queue.ts";
import { CommandRefused, type RedisConnection } from "./connection.ts";
import { CountExchange } from "./count-exchange.ts";
import { Journal, type JournalEntry } from "./journal.ts";
import { KnownCounts } from "./known-counts.ts";
import { RedisLedger } from "./ledger.ts";
import { METER_SCRIPT } from "./meter/script.ts";
import { OutageMeter } from "./outage-meter.ts";
import { Recovery, redisUnavailable } from "./recovery.ts";
import { BEAT_MS, Roster } from "./roster.ts";

const TICK_MS = 100;

/** Runs each batch as one call of meter/main.lua. Nothing that may have run is sent again before it is looked up in the journal. */
export class RedisMeter implements Meter {
  readonly #encoder: BatchEncoder;
  readonly #ledger: RedisLedger;
  readonly #backlog = new Backlog();
  readonly #known = new KnownCounts();
  readonly #outage: OutageMeter;
  readonly #roster: Roster;
  readonly #journal: Journal;
  readonly #queue: BatchQueue;
  readonly #exchange: CountExchange;
  readonly #recovery: Recovery;
  readonly #stops = [every(TICK_MS, () => this.#tick()), every(BEAT_MS, () => this.#roster.beat())];
  /** For each slot, the revision of the last journal entry that came as a reply, which Redis need not keep. */
  readonly #confirmed: number[] = [];
  #batches = 0;
  #restored: () => MeterUpdate[] = () => [];

  constructor(
    readonly connection: RedisConnection,
    bus: Bus,
  ) {
    const [known, backlog] = [this.#known, this.#backlog];
    const roster = new Roster(connection, bus, {
      epochBegan: (kept) => {
        backlog.dropRestores();
        for (const update of [...known.lostAfter(kept), ...this.#restored()]) backlog.keep(update);
        void this.#recovery.catchUp();
      },
      replicaJoined: () => {
        known.retellAll();
        void this.#exchange.tell();
      },
    });
    this.#roster = roster;
    this.#encoder = new BatchEncoder(connection.base, (key) => known.guessLastBucket(key));
    this.#ledger = new RedisLedger(connection, () => !roster.holdsQueries);
    this.#journal = new Journal(connection);
    this.#outage = new OutageMeter(known, () => connection.now());
    this.#queue = new BatchQueue(
      connection,
      (batch) => this.#send(batch),
      () => roster.holdsQueries,
    );
    this.#exchange = new CountExchange(connection, bus, roster, this.#journal, known);
    this.#recovery = new Recovery(connection, roster, this.#journal, known, this.#outage, backlog, this.#queue, () =>
      this.#exchange.tell(),
    );
  }

  /** How many share what is left in an outage. A process that is not in the roster cannot tell, and takes nothing. */
  get replicas(): number {
    const { epoch, others, isEnrolled } = this.#roster;
    return isEnrolled && epoch > 0 ? others.length + 1 : Number.POSITIVE_INFINITY;
  }

  get owesWrites(): boolean {
    // A Redis that returns may have lost counts of which this replica has the only copy.
    if ((!this.connection.up || this.#roster.holdsQueries) && !this.#known.isEmpty) return true;
    return !this.#roster.isSettled && this.#recovery.isBehind;
  }

  async enrol(): Promise<void> {
    await this.#roster.enrol();
    await this.#recovery.catchUp();
  }

  charge(charge: Charge): Promise<ChargeResult> {
    const { caller = "", counters } = charge;
    // A Redis that takes no writes can still tell what is left to share.
    if (!this.connection.writable && counters.some((counter) => this.#outage.needsCount(counter)))
      return this.read(counters, caller).then(() => Promise.reject(redisUnavailable()));
    return new Promise((resolve, reject) =>
      this.#ask({ charge, caller, queuedAt: performance.now(), resolve, reject }),
    );
  }

  chargeAlone(charge: Charge): ChargeResult {
    const result = this.#outage.charge(charge, this.replicas);
    if (!result.admitted) return result;
    if (charge.counters.length > 0) this.#roster.doubt();
    if (charge.row) this.submit(["record", result.at, charge.row, 1, charge.cost]);
    return result;
  }

  read(counters: readonly Counter[], caller = ""): Promise<{ at: number; readings: CounterReading[] }> {
    return new Promise((resolve, reject) =>
      this.#ask({ read: counters, caller, queuedAt: performance.now(), resolve, reject }),
    );
  }

  labels(key: string, caller: string): Promise<{ at: number; marks: readonly LabelMark[] }> {
    return new Promise((resolve, reject) =>
      this.#ask({ labelsAt: key, caller, queuedAt: performance.now(), resolve, reject }),
    );
  }

  restoreWith(updates: () => MeterUpdate[]): void {
    this.#restored = updates;
  }

  submit(given: MeterUpdate): void {
    const update = this.#outage.submit(given);
    if (this.connection.up && this.#roster.isSettled && !this.#queue.isFull) this.#queue.submit(update);
    else this.#backlog.keep(update);
  }

  settled(): Promise<void> {
    return this.#queue.settled();
  }

  async reset(keys: readonly string[]): Promise<number> {
    return keys.length === 0 ? 0 : this.change({ reset: keys });
  }

  /** Resolves once the other replicas have been told. */
  async change(
    item: { reset: readonly string[] } | { take: readonly string[] } | { adopt: MovedKey },
  ): Promise<number> {
    const found = await new Promise<number>((resolve, reject) =>
      this.#ask({ ...item, caller: "", queuedAt: performance.now(), resolve, reject }),
    );
    await this.#exchange.tell();
    return found;
  }

  async ledger(day: string): Promise<LedgerEntry[]> {
    if (this.#roster.holdsQueries) await this.#recovery.catchUp();
    await this.settled();
    return this.#ledger.read(Date.parse(day) / DAY_MS);
  }

  async summaries(days: readonly string[], kind: SummaryKind): Promise<(DaySummary | undefined)[]> {
    if (this.#roster.holdsQueries) await this.#recovery.catchUp();
    await this.settled();
    return this.#ledger.summaries(
      days.map((day) => Date.parse(day) / DAY_MS),
      kind,
    );
  }

  retainLedger(days: number): void {
    this.#ledger.retain(days);
  }

  async close(): Promise<void> {
    for (const stop of this.#stops) stop();
    await Promise.all([this.#ledger.close(), this.settled()]);
    await this.#recovery.catchUp();
    // Rows that wait for room are better written into the reserve than lost.
    this.connection.memory.ledgerPaused = false;
    await this.#recovery.catchUp();
    while (this.#known.hasNews && this.connection.up && this.#roster.isSettled) await this.#exchange.tell();
    await this.#roster.leave();
    const lost = [...this.#outage.takeUnsent(), ...this.#backlog.take(Number.MAX_SAFE_INTEGER, true)];
    const records = lost.filter((update) => update[0] === "record");
    if (lost.some(([op]) => op === "record" || op === "refund" || op === "count")) {
      const calls = records.reduce((sum, record) => sum + record[3], 0);
      log.error({ entries: lost.length, calls }, "usage that Redis never received is lost");
    }
    this.#outage.end();
    this.#known.clear();
  }

  #ask(query: MeterQuery): void {
    if (this.#roster.holdsQueries) void this.#recovery.catchUp();
    if (this.connection.up) this.#queue.ask(query);
    else query.reject(redisUnavailable());
  }

  async #send(batch: Batch): Promise<void> {
    const { connection } = this;
    const [journal, { isSettled, isEnrolled, seen }] = [this.#journal, this.#roster];
    if (!connection.up) return this.#fail(batch, redisUnavailable());
    if (!isSettled) {
      for (const query of batch.queries) if (!("read" in query)) query.reject(redisUnavailable());
      batch.queries = batch.queries.filter((query) => "read" in query);
    }
    const { updates, queries } = batch;
    const items = [...updates, ...queries];
    if (items.length === 0) return;
    const [number, slot, from] = [++this.#batches, journal.slotName(batch.slot), connection.now()];
    const deadline = from + connection.timeout;
    const epoch = isEnrolled && (isSettled || updates.length > 0) ? this.#roster.epoch : 0;
    const layout = this.#encoder.encode(items, from, deadline);
    const sent = { items, layout, number, slot, deadline, epoch };
    try {
      const { keys, json, ledgerBytes } = layout;
      keys.push(...this.#roster.keys, journal.key);
      const args = [json, deadline, slot, number, Number(connection.memory.ledgerPaused), epoch, seen];
      args.push(this.#confirmed[batch.slot] ?? 0, isEnrolled ? journal.copiedUpTo : Number.MAX_SAFE_INTEGER);
      const running = connection.run(METER_SCRIPT, keys, args);
      if (connection.memory.spend(ledgerBytes)) connection.refreshMemory();
      const reply = (await running) as string | [entry: string, earlier: string[]] | number | null;
      if (reply === null) return await this.#retryInNewEpoch(batch, epoch);
      if (typeof reply === "number") return this.#retryLate(batch, reply);
      const [text, earlier] = typeof reply === "string" ? [reply, []] : reply;
      const entry = JSON.parse(text) as JournalEntry;
      const { at, results, returned } = entry;
      if (entry.changed) this.#confirmed[batch.slot] = entry.revision;
      for (const update of returned) this.#backlog.keep(update);
      this.#exchange.learn(entry, earlier, sent);
      const plain: ChargeResult = { at, admitted: true, findings: [] };
      queries.forEach((query, index) => {
        const result = results[updates.length + index];
        if (!result) query.resolve(plain as never);
        else if ("charge" in query) query.resolve({ at, admitted: result[0], findings: result[1] } as never);
        else if ("labelsAt" in query) query.resolve({ at, marks: result } as never);
        else query.resolve(("read" in query ? { at, readings: result } : result[0]) as never);
      });
    } catch (error) {
      if (error instanceof CommandRefused) return this.#fail(batch, error);
      journal.replyLost(sent);
      for (const query of queries) query.reject(error);
    }
  }

  /** A batch from an earlier epoch, or from before Redis lost data, did nothing. */
  async #retryInNewEpoch({ updates, queries }: Batch, epoch: number): Promise<void> {
    const isCurrent = epoch === this.#roster.epoch;
    // What was to be restored for the earlier epoch is dropped when the new one is learnt.
    for (const { update } of updates) if (isCurrent || !update[0].startsWith("restore")) this.#backlog.keep(update);
    if (isCurrent) await this.#roster.beat();
    if (epoch === this.#roster.epoch) this.#fail({ updates: [], queries }, redisUnavailable());
    else for (const query of queries) this.#ask(query);
  }

  /** A batch that came after its deadline did nothing. Its callers may not be those who kept Redis busy. */
  #retryLate({ updates, queries }: Batch, redisTime: number): void {
    this.connection.correctClock(redisTime);
    this.#fail({ updates, queries: queries.filter(({ wasLate }) => wasLate) }, new StoreOverloaded());
    for (const query of queries) if (!query.wasLate) this.#ask({ ...query, wasLate: true });
  }

  /** For operations that provably did not run. */
  #fail({ updates, queries }: Pick<Batch, "updates" | "queries">, error: Error): void {
    for (const { update } of updates) this.#backlog.keep(update);
    for (const query of queries) query.reject(error);
  }

  #tick(): void {
    // The replicas that notice first wait only briefly for the others.
    this.connection.retryWrites();
    void this.#recovery.catchUp();
    void this.#exchange.tell();
  }
}
