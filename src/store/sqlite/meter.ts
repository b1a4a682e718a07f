import { log } from "../../telemetry/log.ts";
import { gather } from "../gather.ts";
import { type HeldLabels, MemoryMeter, type Streak } from "../memory-meter.ts";
import {
  type Charge,
  type ChargeResult,
  type Counter,
  countedBy,
  type DaySummary,
  type LedgerEntry,
  type MeterUpdate,
  PLACE_MS,
  placeKeys,
  type SummaryKind,
} from "../meter.ts";
import { bucketNumber, endOf } from "../usage-window.ts";
import { CounterTable, PLACES, plainJson, usagesIn } from "./counters.ts";
import { type DataFile, databaseFailed } from "./database.ts";
import type { SqliteLedger } from "./ledger.ts";

/** @limit Changes to budgets that wait while dataDir takes no writes | Further refunds are dropped, and calls in progress and repeats are not counted */
const MAX_UNSAVED_STEPS = 50_000;

/** A change to the counters that has been decided, to be made as of its own time. */
interface Step {
  at: number;
  /** When it no longer matters. */
  ends: number;
  /** Of charges to one bucket of a counter, which are one step. */
  amount?: number;
  run(): void;
}

/**
 * The charges and updates of a turn of the event loop, or a few, are one transaction, which is committed before any of
 * those calls goes on. So a kill loses no count, and processes that share the folder count exactly. While the file takes
 * no writes, the counters stay in memory, and the steps that changed them are run again on the file when it does.
 */
export class SqliteMeter extends MemoryMeter {
  readonly #tables: Pick<CounterTable<unknown>, "save" | "forgetUsed" | "clear">[];
  readonly #time: { ofStep?: number };
  readonly #steps = new Map<string | symbol, Step>();
  #waiting: { charge: Charge; result?: ChargeResult }[] = [];
  #saving: Promise<unknown> | undefined;
  /** The file's `version` at the last commit. Nothing, once the tables may hold what that commit did not. */
  #savedAt: number | undefined;
  #isBusy = false;
  #isAlone = false;
  #isServer = false;

  constructor(
    private readonly file: DataFile,
    private readonly rows: SqliteLedger,
    private readonly onRetention: (days: number) => void,
  ) {
    const tables = {
      usages: new CounterTable(file, usagesIn(file)),
      places: new CounterTable(file, PLACES),
      streaks: new CounterTable(file, plainJson<Streak>()),
      labels: new CounterTable(file, plainJson<HeldLabels>()),
    };
    const time: { ofStep?: number } = {};
    super(tables, () => time.ofStep ?? Date.now());
    this.#tables = Object.values(tables);
    this.#time = time;
  }

  override async charge(charge: Charge): Promise<ChargeResult> {
    if (this.#isAlone && this.file.failure !== undefined) throw databaseFailed(this.file.failure);
    const entry: { charge: Charge; result?: ChargeResult } = { charge };
    this.#waiting.push(entry);
    await this.#save();
    return entry.result as ChargeResult;
  }

  override chargeAlone(charge: Charge): ChargeResult {
    this.#savedAt = undefined;
    const result = this.chargeNow(charge);
    if (!result.admitted) return result;
    const { at } = result;
    if (charge.row) this.rows.addLater(at, charge.row, 1, charge.cost);
    const places = placeKeys(charge.counters);
    if (places.length > 0) this.#keep(Symbol(), this.#stepOf(["hold", charge.place, places]));
    for (const [key, window, added] of countedBy(charge, result)) {
      const ends = endOf(window, at);
      const name = `${key} ${bucketNumber(window, ends)}`;
      const cost = added + (this.#steps.get(name)?.amount ?? 0);
      const counter = {
        key,
        unit: "spend",
        window,
        limit: Number.POSITIVE_INFINITY,
        observe: false,
        warnFrom: 0,
      } as const;
      const whole = { counters: [counter], cost, row: "", place: "", loop: "", repeats: 0 };
      this.#keep(name, { at, ends, amount: cost, run: () => this.chargeNow(whole) });
    }
    return result;
  }

  override submit(update: MeterUpdate): void {
    if (update[0] === "record") this.rows.addLater(update[1], update[2], update[3], update[4]);
    else {
      const step = this.#stepOf(update);
      this.#keep(Symbol(), step);
      if (this.#isAlone) this.#run(step);
    }
    if (!this.#isAlone) void this.#save();
  }

  override get owesWrites(): boolean {
    return this.isBehind && !this.file.isRemoved;
  }

  /** Whether it has counts that the file did not take. */
  get isBehind(): boolean {
    return this.#isAlone && (this.#steps.size > 0 || this.rows.hasUnsaved);
  }

  override async settled(): Promise<void> {
    if (!this.#isAlone) await this.#saving?.catch(() => {});
  }

  /** Writes what waits. Rejects with `StoreUnavailable`, and then keeps it for the next time. */
  async flush(): Promise<void> {
    await (this.#isAlone ? this.#save() : this.#saving);
  }

  override async read(counters: readonly Counter[]) {
    await this.settled();
    return this.#look(() => super.read(counters));
  }

  override async labels(key: string) {
    await this.settled();
    return this.#look(() => super.labels(key));
  }

  override async reset(keys: readonly string[]): Promise<number> {
    await this.flush();
    const sql = "DELETE FROM counters WHERE key = ?";
    const found = await this.file.write(() => {
      this.#savedAt = undefined;
      return keys.filter((key) => this.file.run(sql, key) > 0);
    });
    await this.file.sync();
    return found.length;
  }

  override async ledger(day: string): Promise<LedgerEntry[]> {
    return this.rows.read(day);
  }

  async summaries(days: readonly string[], kind: SummaryKind): Promise<(DaySummary | undefined)[]> {
    return days.map((day) => this.rows.summary(day, kind));
  }

  override retainLedger(days: number): void {
    this.#isServer = true;
    this.onRetention(days);
  }

  /** Rows are written by whoever knows that the charge stands. */
  protected override record(): void {}

  #stepOf(update: MeterUpdate): Step {
    const at = Date.now();
    const isPlace = update[0] === "hold" || update[0] === "release";
    const lasts = isPlace ? PLACE_MS : update[0] === "note" ? update[3] : Number.POSITIVE_INFINITY;
    return { at, ends: at + lasts, run: () => super.submit(update) };
  }

  #keep(name: string | symbol, step: Step): void {
    // Charges are bounded by the counters and their buckets. One that was dropped would let its caller run on and on.
    if (step.amount !== undefined || this.#steps.size < MAX_UNSAVED_STEPS) this.#steps.set(name, step);
  }

  #run({ at, run }: Step): void {
    this.#time.ofStep = at;
    try {
      run();
    } catch (err) {
      log.error({ err }, "a change to a budget is lost");
    }
    this.#time.ofStep = undefined;
  }

  #clear(): void {
    this.#savedAt = undefined;
    for (const table of this.#tables) table.clear();
  }

  /** Reads outside a transaction. What the tables keep of other counts stays, if it is still what the file has. */
  #look<T>(read: () => T): T {
    if (this.#isAlone) return read();
    if (this.file.version !== this.#savedAt) this.#clear();
    const result = read();
    for (const table of this.#tables) table.forgetUsed();
    return result;
  }

  #runSteps(): void {
    for (const step of this.#steps.values()) this.#run(step);
  }

  /** Returns the file's version, if the tables are what the transaction leaves in it. */
  #write(): number | undefined {
    const { version } = this.file;
    if (version !== this.#savedAt) this.#clear();
    this.#savedAt = undefined;
    this.#runSteps();
    // A command's preview leaves the file as it is.
    let saves = this.#isServer || this.#steps.size > 0;
    for (const entry of this.#waiting) {
      const { row, cost } = entry.charge;
      entry.result = this.chargeNow(entry.charge);
      saves ||= entry.result.admitted;
      if (entry.result.admitted && row) this.rows.add(entry.result.at, row, 1, cost);
    }
    if (saves) for (const table of this.#tables) table.save();
    this.rows.save();
    return saves ? version : undefined;
  }

  #save(): Promise<unknown> {
    if (this.#saving) return this.#saving;
    const committed = (version: number | undefined): void => {
      this.#savedAt = version;
      this.#isBusy = this.#waiting.length > 1;
      [this.#saving, this.#waiting, this.#isAlone] = [undefined, [], false];
      if (this.#steps.size > 0) this.#steps.clear();
      this.rows.saved();
    };
    const gathered = new Promise<void>((resolve) => gather(this.#isBusy, resolve));
    const saving = gathered.then(() => this.file.write(() => this.#write(), committed));
    // This handler is the first, so those who wait find the tables ready for `chargeAlone`.
    saving.catch(() => {
      for (const [name, { ends }] of this.#steps) if (ends < Date.now()) this.#steps.delete(name);
      this.#clear();
      this.#runSteps();
      [this.#saving, this.#waiting, this.#isAlone] = [undefined, [], true];
    });
    this.#saving = saving;
    return saving;
  }
}
