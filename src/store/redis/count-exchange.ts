import type { Bus } from "../store.ts";
import { endOf } from "../usage-window.ts";
import type { BatchItem } from "./batch.ts";
import type { RedisConnection } from "./connection.ts";
import type { Journal, JournalEntry, SentBatch } from "./journal.ts";
import type { CountReport, KnownCounts, Reports } from "./known-counts.ts";
import type { Roster } from "./roster.ts";

const TOPIC = "counts";
/** The other replicas hear of a count at once if fewer calls than this are left, and otherwise at the meter's next tick. */
const FEW_CALLS = 100;
/** They hold more counts than a replica changes between ticks. Telling a new replica of all counts may take longer. */
const MESSAGES_AT_ONCE = 5;

/** Returns whether a count is near its limit. */
export function learnEntry(
  known: KnownCounts,
  entry: JournalEntry,
  { items, layout }: SentBatch,
  isNews: boolean,
): boolean {
  const { revision, at: now, results } = entry;
  const [counts, rows] = [entry.counts as number[], entry.rows as number[]];
  let isNearLimit = false;
  let at = 0;
  for (const { key, window, limit = 0, unit } of layout.subjects) {
    const used = counts[at++] as number | null;
    if (used === null) continue;
    const ends = counts[at] === -1 ? endOf(window, now) : counts[at];
    const report = [revision, key, window, used, ends, counts[at + 1], counts[at + 2] ? now : 0] as CountReport;
    const before = known.learnCount(report, isNews, counts[at + 3]);
    isNearLimit ||= limit - used < FEW_CALLS * (unit === "spend" ? used - before : 1);
    at += 4;
  }
  for (const position in results) {
    const item = items[Number(position)] as BatchItem;
    if ("update" in item && item.update[0] === "restoreRow")
      known.learnRow([revision, item.update[1], item.update[2], ...(results[position] as [number, number])], isNews);
  }
  for (at = 0; at < rows.length; ) {
    const day = rows[at++] as number;
    for (const row of layout.rows) {
      const calls = rows[at++] as number | null;
      if (calls !== null) known.learnRow([revision, day, row, calls, rows[at++] as number], isNews);
    }
  }
  return isNearLimit;
}

/** Learns counts from Redis's replies and from the other replicas, and sends them the counts that this one changed. */
export class CountExchange {
  constructor(
    private readonly connection: RedisConnection,
    private readonly bus: Bus,
    private readonly roster: Roster,
    private readonly journal: Journal,
    private readonly known: KnownCounts,
  ) {
    bus.on<Reports & { epoch: number; entries: string[] }>(TOPIC, ({ epoch, entries, counts, rows }) => {
      // A count of a later epoch would replace one that this replica has yet to write back.
      if (epoch > roster.epoch || !roster.isEnrolled) return;
      for (const text of entries) journal.copy(text, false);
      for (const report of counts) known.learnCount(report, false);
      for (const report of rows) known.learnRow(report, false);
      for (const reports of [counts, rows])
        for (const report of reports) roster.seen = Math.max(roster.seen, report[0]);
    });
  }

  /** `earlier` holds the journal's entries since this replica's last reply. */
  learn(entry: JournalEntry, earlier: string[], batch: SentBatch): void {
    const { roster, journal } = this;
    const isNews = entry.changed && (roster.others.length > 0 || !roster.isEnrolled);
    for (const text of earlier) journal.copy(text, true);
    journal.copiedUpTo = entry.revision;
    if (!roster.isEnrolled) roster.epoch = entry.epoch;
    else if (entry.epoch !== roster.epoch) return;
    roster.seen = Math.max(roster.seen, entry.revision);
    if (learnEntry(this.known, entry, batch, isNews) && isNews) void this.tell();
  }

  /** Until all replicas have written back, some could not use it. */
  async tell(): Promise<void> {
    const { known, roster, journal } = this;
    if (!this.connection.up || !roster.isSettled) return;
    const told: Promise<void>[] = [];
    while (known.hasNews && told.length < MESSAGES_AT_ONCE)
      told.push(this.bus.broadcast(TOPIC, { epoch: roster.epoch, entries: journal.takeNews(), ...known.takeNews() }));
    await Promise.all(told);
  }
}
