import { randomId } from "../../runtime/random-id.ts";
import { DAY_MS, type DaySummary, dayOf, type LedgerEntry, type SummaryKind } from "../meter.ts";
import { PACKED_VERSION, PackedRows, packLedger, packSummaries, SUMMARY_VERSION } from "../packed-ledger.ts";
import { readCounter, saveCounter } from "./counters.ts";
import type { DataFile } from "./database.ts";
import { readBelievedTime } from "./sweep.ts";

// The summaries of the ledger's days are rows of the table `counters`, so a release that has none opens the same file.

/** A day with fewer rows is read as quickly as its summary. */
const LEAST_ROWS = 100;

const keyOf = (day: number, kind: string): string => `summary:${day}:${SUMMARY_VERSION}:${kind}`;

const hasManyRows = (file: DataFile, day: number): boolean =>
  file.all("SELECT 1 FROM ledger WHERE day = ? LIMIT 1 OFFSET ?", day, LEAST_ROWS - 1).length > 0;

/** Inside the transaction that changes a past day. */
export function dropSummaries(file: DataFile, day: number): void {
  file.run("DELETE FROM counters WHERE key > ? AND key < ?", `summary:${day}:`, `summary:${day};`);
}

export function readSummary(file: DataFile, day: number, kind: SummaryKind): DaySummary | undefined {
  // The day may have been deleted since.
  const text = hasManyRows(file, day) && readCounter(file, keyOf(day, kind));
  return text ? () => [new PackedRows(PACKED_VERSION, Buffer.from(text, "base64"))] : undefined;
}

/**
 * Yesterday is left out: calls that were under way at midnight may still change it. So are the days that have ended only
 * by a clock that is not yet believed, since a call of today drops no summaries.
 */
export async function addSummaries(
  file: DataFile,
  retentionDays: number,
  read: (day: string) => Promise<LedgerEntry[]>,
  isStopped: () => boolean,
): Promise<void> {
  const today = Math.floor(readBelievedTime(file).believed / DAY_MS);
  for (let day = today - 2; day > today - retentionDays && !isStopped(); day--) {
    if (readCounter(file, keyOf(day, "rows")) || !hasManyRows(file, day)) continue;
    const [claim, id, expires] = [keyOf(day, "claim"), randomId(), (day + retentionDays) * DAY_MS];
    // A change to the day while it is being summed drops the claim.
    await file.write(() => saveCounter(file, claim, expires, id));
    const entries = await read(dayOf(day * DAY_MS));
    const summaries = { ...(await packSummaries(entries)), rows: await packLedger(entries) };
    if (isStopped()) return;
    await file.write(() => {
      if (file.run("DELETE FROM counters WHERE key = ? AND value = ?", claim, id) === 0) return;
      for (const [kind, bytes] of Object.entries(summaries))
        saveCounter(file, keyOf(day, kind), expires, bytes.toString("base64"));
    });
  }
}
