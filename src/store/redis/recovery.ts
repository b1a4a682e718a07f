import { StoreUnavailable } from "../store.ts";
import type { Backlog } from "./backlog.ts";
import { BATCH_SIZE } from "./batch.ts";
import type { BatchQueue } from "./batch-queue.ts";
import type { RedisConnection } from "./connection.ts";
import { learnEntry } from "./count-exchange.ts";
import { compensationFor, type Journal } from "./journal.ts";
import { KnownCounts } from "./known-counts.ts";
import type { OutageMeter } from "./outage-meter.ts";
import type { Roster } from "./roster.ts";

const GATE_POLL_MS = 10;

export const redisUnavailable = () => new StoreUnavailable("Redis is unavailable");

/** Writes back what Redis has lost or missed. Queries wait until all replicas have done so. */
export class Recovery {
  #running: Promise<void> | undefined;

  constructor(
    private readonly connection: RedisConnection,
    private readonly roster: Roster,
    private readonly journal: Journal,
    private readonly known: KnownCounts,
    private readonly outage: OutageMeter,
    private readonly backlog: Backlog,
    private readonly queue: BatchQueue,
    private readonly onSettled: () => void,
  ) {}

  get isBehind(): boolean {
    return this.outage.hasUnsent || this.journal.unconfirmed.length + this.backlog.size > 0;
  }

  /** Never rejects. */
  catchUp(): Promise<void> | undefined {
    const { connection, roster, queue } = this;
    if (connection.writable && (this.isBehind || !roster.isSettled)) {
      const wasSettled = roster.isSettled;
      this.#running ??= (wasSettled ? this.#confirm().then(() => this.#replay()) : this.#settle())
        .catch((error) => {
          if (roster.holdsQueries) queue.rejectQueries(error);
        })
        .finally(() => {
          this.#running = undefined;
          if (!wasSettled) queue.resume();
          else if (!roster.isSettled) void this.catchUp();
        });
    }
    return this.#running;
  }

  async #settle(): Promise<void> {
    const { connection, roster, journal } = this;
    await roster.checkIn();
    for (let failures = 0; ; await Bun.sleep(GATE_POLL_MS)) {
      const { doubts, epoch } = roster;
      await this.queue.settled();
      if (roster.journalEpoch !== epoch) await journal.restore(roster.kept);
      roster.journalEpoch = epoch;
      const awaitsOthers = await this.#confirm();
      await this.#replay();
      if (!connection.writable || failures * GATE_POLL_MS > connection.timeout) throw redisUnavailable();
      if (awaitsOthers) continue;
      if (journal.unconfirmed.length > 0 || this.backlog.hasCounts) failures++;
      else if (await roster.settle(doubts)) break;
    }
    this.outage.end();
    this.queue.resume();
    await this.#replay();
    this.onSettled();
  }

  /** Corrects the batches whose reply was lost. Returns whether that must wait for others to restore the journal. */
  async #confirm(): Promise<boolean> {
    const { connection, roster, journal, backlog } = this;
    const { epoch } = roster;
    // Until its deadline or the end of its epoch, a batch may still be on its way.
    const batches = journal.unconfirmed.filter(
      (each) => each.deadline < connection.now() || (each.epoch > 0 && each.epoch < epoch),
    );
    if (batches.length === 0) return false;
    if (!(await roster.hasWholeJournal(epoch))) return true;
    const entries = await journal.find(batches);
    // Redis may have lost its data again in between.
    if (!(await roster.hasWholeJournal(epoch))) return true;
    journal.unconfirmed = journal.unconfirmed.filter((each) => !batches.includes(each));
    for (const [index, batch] of batches.entries()) {
      const entry = entries[index];
      if (entry) {
        // Others may know only some of its counts. With all of them restored, all of it can be undone.
        const left = new KnownCounts();
        for (const known of [left, this.known]) learnEntry(known, entry, batch, false);
        if (batch.epoch > 0 && batch.epoch < epoch)
          for (const update of left.lostAfter(roster.kept)) backlog.keep(update);
        left.clear();
      }
      for (const update of compensationFor(batch, entry))
        if (batch.epoch === epoch || !update[0].startsWith("restore")) backlog.keep(update);
    }
    return false;
  }

  async #replay(): Promise<void> {
    const { connection, backlog, queue } = this;
    for (const update of this.outage.takeUnsent()) backlog.keep(update);
    for (let left = backlog.size; left > 0 && connection.writable; left -= BATCH_SIZE) {
      const updates = backlog.take(BATCH_SIZE, !connection.memory.ledgerPaused);
      if (updates.length === 0) return;
      for (const update of updates) queue.submit(update);
      await queue.settled();
    }
  }
}
