import { MAX_RETENTION_DAYS } from "../../config/units.ts";
import { eachYielding } from "../../runtime/yielding.ts";
import { log } from "../../telemetry/log.ts";
import { believe } from "../believed-time.ts";
import { DAY_MS, type DaySummary, dayOf, type LedgerEntry, type SummaryKind } from "../meter.ts";
import {
  addLedgerEntry,
  PACKED_VERSION,
  PackedRows,
  packLedger,
  packSummaries,
  SUMMARY_VERSION,
  unpackLedger,
} from "../packed-ledger.ts";
import { StoreUnavailable } from "../store.ts";
import { dayKeys } from "./batch.ts";
import { type RedisConnection, Script } from "./connection.ts";
import source from "./ledger.lua" with { type: "text" };

const SCRIPT = new Script(source);
const FIRST_SWEEP_MS = 1000;
const SWEEP_MS = 60_000;
/** A day stays open this long after its end, for the calls and refunds that were under way. */
const CLOSING_MS = 10 * 60_000;
const DAYS_PER_SURVEY = 100;
const CLOCK_VERSION = "1";

export const NO_ROWS: DaySummary = () => [];

type DayKeys = [open: string, frozen: string, packed: string];

/**
 * Reads the ledger, and packs its closed days. A day is the sum of three keys. Every release adds to the open one. To
 * pack it, a replica renames it, which freezes it, and then swaps it for new packed rows in one step. So any number of
 * replicas may pack and write at once, and any may finish what another began. A packed day also has summaries,
 * which hold as long as its `generation` is that in `summarised`.
 *
 * It also deletes old days, and the counts of long windows that have ended. Those keys have no lifetime in Redis, which
 * would delete them all if it started once with its clock ahead.
 */
export class RedisLedger {
  #retentionDays: number | undefined;
  /** The first day to keep, as of the last deletion. */
  #applied: number | undefined;
  #timer: Timer | undefined;
  #sweeping: Promise<boolean> | undefined;
  #closed = false;

  constructor(
    readonly connection: RedisConnection,
    /** False while replicas may still be restoring rows, which must not be packed halfway. */
    private readonly isWhole: () => boolean,
  ) {}

  async read(day: number): Promise<LedgerEntry[]> {
    const keys = this.#keysOf(day);
    for (;;) {
      const stage = await this.connection.run(SCRIPT, keys, ["stage"]);
      const entries = await this.#sum(keys[2], [keys[0], keys[1]]);
      if (stage === (await this.connection.run(SCRIPT, keys, ["stage"]))) return entries;
    }
  }

  /** A day that has no open rows now has them all in the packed ones afterwards. */
  async summaries(days: number[], kind: SummaryKind): Promise<(DaySummary | undefined)[]> {
    const replies = await this.connection.command(async (client) => {
      const pipeline = client.pipeline();
      for (const [open, frozen, packed] of days.map((day) => this.#keysOf(day)))
        pipeline.exists(open, frozen).hmgetBuffer(packed, "version", "generation", "summarised", kind);
      const results = (await pipeline.exec()) ?? [];
      for (const [error] of results) if (error) throw error;
      return results.map(([, reply]) => reply);
    });
    return days.map((_, index) => {
      const [version, generation, summarised, bytes] = replies[2 * index + 1] as (Buffer | null)[];
      if (replies[2 * index] !== 0) return undefined;
      if (!version) return NO_ROWS;
      if (!bytes || (kind !== "rows" && String(summarised) !== `${SUMMARY_VERSION} ${generation}`)) return undefined;
      return () => [new PackedRows(String(version), bytes)];
    });
  }

  retain(days: number): void {
    if (days !== this.#retentionDays) this.#sweepIn(FIRST_SWEEP_MS);
    this.#retentionDays = days;
  }

  async close(): Promise<void> {
    this.#closed = true;
    clearTimeout(this.#timer);
    await this.#sweeping;
  }

  #sweepIn(ms: number): void {
    clearTimeout(this.#timer);
    if (this.#closed || this.#sweeping) return;
    this.#timer = setTimeout(async () => {
      const days = this.#retentionDays ?? MAX_RETENTION_DAYS;
      this.#sweeping = this.#sweep(days);
      const isDone = await this.#sweeping;
      this.#sweeping = undefined;
      this.#sweepIn(isDone && days === this.#retentionDays ? SWEEP_MS : FIRST_SWEEP_MS);
    }, ms).unref();
  }

  /** Returns whether it got to the end. */
  async #sweep(retentionDays: number): Promise<boolean> {
    if (!this.connection.up || !this.isWhole()) return false;
    try {
      const believed = await this.#believedTime();
      const firstKept = Math.floor(believed / DAY_MS) - retentionDays + 1;
      const days = await this.#survey(firstKept);
      // Replicas that start together begin at different days.
      days.push(...days.splice(0, Math.floor(Math.random() * days.length)));
      for (const day of days) if (!this.#closed && this.isWhole()) await this.#pack(day);
      if (firstKept !== this.#applied) await this.#deleteEndedCounts(believed);
      this.#applied = firstKept;
      return true;
    } catch {
      // The connection has logged why Redis failed, and the next sweep goes on from here.
      return false;
    }
  }

  async #believedTime(): Promise<number> {
    const { connection } = this;
    const key = `${connection.base}clock`;
    const [believed, doubted] = (await connection.run(SCRIPT, [key], ["clock", CLOCK_VERSION])) as (string | null)[];
    const next = believe(
      believed ? { believed: Number(believed), doubted: Number(doubted) } : undefined,
      connection.now(),
    );
    await connection.run(SCRIPT, [key], ["clock", CLOCK_VERSION, next.believed, next.doubted]);
    return next.believed;
  }

  /** Returns the closed days that have rows to pack or lack summaries. When `firstKept` has changed, it deletes the days before it. */
  async #survey(firstKept: number): Promise<number[]> {
    const deletes = firstKept !== this.#applied;
    const today = Math.floor(this.connection.now() / DAY_MS);
    const oldest = deletes ? firstKept - MAX_RETENTION_DAYS : firstKept;
    const all = Array.from({ length: today - oldest + 1 }, (_, n) => today - n);
    const unpacked: number[] = [];
    while (all.length > 0 && !this.#closed) {
      const days = all.splice(0, DAYS_PER_SURVEY);
      const keys = days.flatMap((day) => this.#keysOf(day));
      const kept = deletes ? [days.filter((day) => day >= firstKept).length] : [];
      const found = (await this.connection.run(SCRIPT, keys, [
        "survey",
        PACKED_VERSION,
        SUMMARY_VERSION,
        ...kept,
      ])) as number[];
      unpacked.push(...days.filter((_, index) => found.includes(index)));
    }
    return unpacked.filter((day) => (day + 1) * DAY_MS + CLOSING_MS <= this.connection.now());
  }

  async #deleteEndedCounts(believed: number): Promise<void> {
    const { connection } = this;
    const { base } = connection;
    let cursor = "0";
    do {
      const [next, keys] = await connection.command((client) =>
        client.scan(cursor, "MATCH", `${base}*`, "COUNT", 1000),
      );
      const counts = keys.filter((key) => key.startsWith(`${base}calls:`) || key.startsWith(`${base}spend:`));
      if (counts.length > 0) await connection.run(SCRIPT, counts, ["counts", believed]);
      cursor = next;
    } while (cursor !== "0" && !this.#closed);
  }

  async #pack(day: number): Promise<void> {
    const keys = this.#keysOf(day);
    try {
      const { connection } = this;
      const stage = (await connection.run(SCRIPT, keys, ["freeze"])) as string;
      const isFrozen = stage.endsWith(" 1");
      if (!isFrozen && connection.memory.ledgerPaused) return;
      const entries = await this.#sum(keys[2], [keys[1]]);
      const packedStage = isFrozen
        ? ((await connection.run(SCRIPT, keys, ["pack", stage, PACKED_VERSION, await packLedger(entries)])) as
            | string
            | null)
        : stage;
      if (!packedStage || connection.memory.ledgerPaused) return;
      const summaries = Object.entries(await packSummaries(entries)).flat();
      await connection.run(SCRIPT, keys, ["summarise", packedStage, SUMMARY_VERSION, ...summaries]);
      if (connection.memory.spend(summaries.reduce((sum, { length }) => sum + length, 0))) connection.refreshMemory();
    } catch (err) {
      if (err instanceof StoreUnavailable) throw err;
      log.error({ err, day: dayOf(day * DAY_MS) }, "cannot pack a day of the ledger, which stays as it is");
    }
  }

  async #sum(packed: string, hashes: string[]): Promise<LedgerEntry[]> {
    const [version, bytes] = await this.connection.command((client) => client.hmgetBuffer(packed, "version", "rows"));
    const parts = [bytes ? unpackLedger(String(version), bytes) : []];
    for (const key of hashes) parts.push(await this.#scan(key));
    const filled = parts.filter((part) => part.length > 0);
    if (filled.length <= 1) return filled[0] ?? [];
    const sums = new Map<string, LedgerEntry>();
    await eachYielding(filled.flat(), ({ row, calls, cost }) => addLedgerEntry(sums, row, calls, cost));
    return [...sums.values()];
  }

  /** HSCAN may return a field twice, so a value is set and not added. */
  async #scan(key: string): Promise<LedgerEntry[]> {
    const entries = new Map<string, LedgerEntry>();
    let cursor = "0";
    do {
      const [next, flat] = await this.connection.command((client) => client.hscan(key, cursor, "COUNT", 1000));
      for (let at = 0; at < flat.length; at += 2) {
        const [field, value] = [flat[at] as string, flat[at + 1] as string];
        const row = field.slice(field.indexOf(" ") + 1);
        const entry = entries.get(row) ?? entries.getOrInsert(row, { row, calls: 0, cost: 0n });
        if (field.startsWith("calls ")) entry.calls = Number(value);
        else entry.cost = BigInt(value);
      }
      cursor = next;
    } while (cursor !== "0");
    return [...entries.values()];
  }

  #keysOf(day: number): DayKeys {
    return dayKeys(day).map((key) => this.connection.base + key) as DayKeys;
  }
}
