import { readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { randomId } from "../../runtime/random-id.ts";
import { nextSlice } from "../../runtime/waiting.ts";
import { CAPACITY } from "../memory-meter.ts";
import { DAY_MS, type DaySummary, dayOf, type LedgerEntry, type SummaryKind } from "../meter.ts";
import { addLedgerEntry } from "../packed-ledger.ts";
import type { DataFile } from "./database.ts";
import { dropSummaries, readSummary } from "./summaries.ts";

const ADD = `INSERT INTO ledger VALUES (?, ?, ?, ?)
  ON CONFLICT DO UPDATE SET calls = calls + excluded.calls, cost = cost + excluded.cost`;
const READ =
  "SELECT row, calls, CAST(cost AS TEXT) AS cost FROM ledger WHERE day = ? AND row >= ? ORDER BY row LIMIT ?";
const SLICE_ROWS = 5000;
const MARK = /^unsaved-(\d{4}-\d\d-\d\d)-/;

function sumByRow(entries: LedgerEntry[]): Iterable<LedgerEntry> {
  const sums = new Map<string, LedgerEntry>();
  for (const { row, calls, cost } of entries) addLedgerEntry(sums, row, calls, cost);
  return sums.values();
}

/**
 * The ledger, and this process's rows that are not in it yet. While the database takes no writes, an empty file for each
 * day tells other processes, and later ones, that calls are missing. A full disk still has room for that.
 */
export class SqliteLedger {
  readonly #unsaved = new Map<string, LedgerEntry & { day: number }>();
  readonly #marked = new Set<number>();
  #id = randomId();

  constructor(private readonly file: DataFile) {}

  get hasUnsaved(): boolean {
    return this.#unsaved.size > 0;
  }

  /** Inside a transaction. */
  add(at: number, row: string, calls: number, cost: number): void {
    this.#write(Math.floor(at / DAY_MS), row, calls, cost);
  }

  addLater(at: number, row: string, calls: number, cost: number): void {
    const day = Math.floor(at / DAY_MS);
    const key = `${day} ${row}`;
    const entry = this.#unsaved.get(key);
    if (entry) {
      entry.calls += calls;
      entry.cost += BigInt(cost);
    } else if (this.#unsaved.size < CAPACITY) this.#unsaved.set(key, { day, row, calls, cost: BigInt(cost) });
    if (this.file.failure !== undefined) this.#mark(day);
  }

  /** Inside a transaction. Once that is committed, call `saved`. */
  save(): void {
    for (const { day, row, calls, cost } of this.#unsaved.values()) this.#write(day, row, calls, cost);
  }

  saved(): void {
    // At its bound it may have dropped rows, so the files stay.
    if (this.#unsaved.size < CAPACITY) for (const day of this.#marked) rmSync(this.#markOf(day), { force: true });
    else this.#id = randomId();
    if (this.#marked.size > 0) this.#marked.clear();
    if (this.#unsaved.size > 0) this.#unsaved.clear();
  }

  async read(date: string): Promise<LedgerEntry[]> {
    const day = Date.parse(date) / DAY_MS;
    const entries: LedgerEntry[] = [];
    for (let from = ""; ; await nextSlice()) {
      const slice = this.file.all<LedgerEntry>(READ, day, from, SLICE_ROWS + 1);
      const next = slice.length > SLICE_ROWS && slice.pop();
      for (const entry of slice) entry.cost = BigInt(entry.cost);
      // With each slice, since they may be saved before the next.
      const unsaved = [
        ...this.#unsaved
          .values()
          .filter((each) => each.day === day && each.row >= from && (!next || each.row < next.row)),
      ];
      for (const entry of unsaved.length > 0 ? sumByRow([...slice, ...unsaved]) : slice) entries.push(entry);
      if (!next) return entries;
      from = next.row;
    }
  }

  summary(date: string, kind: SummaryKind): DaySummary | undefined {
    const day = Date.parse(date) / DAY_MS;
    return this.#unsaved.values().some((each) => each.day === day) ? undefined : readSummary(this.file, day, kind);
  }

  daysWithUnsavedCalls(): string[] {
    if (this.file.isRemoved) return [...this.#marked].map((day) => dayOf(day * DAY_MS));
    return [...new Set(readdirSync(this.file.folder).flatMap((name) => MARK.exec(name)?.[1] ?? []))].sort();
  }

  #write(day: number, row: string, calls: number, cost: number | bigint): void {
    this.file.run(ADD, day, row, calls, cost);
    if ((day + 1) * DAY_MS <= Date.now()) dropSummaries(this.file, day);
  }

  #markOf(day: number): string {
    return join(this.file.folder, `unsaved-${dayOf(day * DAY_MS)}-${this.#id}`);
  }

  #mark(day: number): void {
    if (this.#marked.has(day)) return;
    this.#marked.add(day);
    try {
      writeFileSync(this.#markOf(day), "", { mode: 0o600 });
    } catch {
      // The log has told why the folder takes no writes.
    }
  }
}
