import { LRUCache } from "lru-cache";
import type { LabelMark } from "../labels.ts";
import { type CounterReading, countedBy, type Finding, type MeterUpdate, placeKeys } from "../meter.ts";
import { type BatchItem, type Layout, RESERVED, type RedisUpdate } from "./batch.ts";
import type { RedisConnection } from "./connection.ts";

const MAX_UNCONFIRMED = 64;
const MAX_COPIED_BYTES = 2 ** 20;

/** What a batch did. */
export interface JournalEntry {
  slot: string;
  /** That of the batch, or the latest if it changed nothing. */
  revision: number;
  batch: number;
  epoch: number;
  changed: boolean;
  at: number;
  /** By the position of their items. A charge that was admitted with no findings has none. */
  results: Record<
    number,
    | [admitted: boolean, findings: Finding[]]
    | CounterReading[]
    | LabelMark[]
    | [found: number]
    | [calls: number, cost: number]
  >;
  /** The records that a paused ledger did not take. */
  returned: MeterUpdate[];
  /**
   * For each of the layout's subjects null, or five numbers: the sum; the last bucket's end (-1 for that of a use at `at`)
   * and amount; 1 if the sum has no use that had ended; and the last bucket's number.
   */
  counts: (number | null)[];
  /** For each day that changed its number, and then for each of the layout's rows null, or its calls and cost. */
  rows: (number | null)[];
}

export interface SentBatch {
  items: BatchItem[];
  layout: Layout;
  number: number;
  slot: string;
  deadline: number;
  /** The epoch in which alone it may run, or 0 for any. */
  epoch: number;
}

/**
 * Finds out what a batch did whose reply was lost. Redis keeps the latest entry of each slot. A count never reaches a
 * replica without the entries that led to it, so if Redis loses both, whoever restores the count can restore those too.
 */
export class Journal {
  readonly key: string;
  /** Batches whose reply was lost, which may or may not have run. */
  unconfirmed: SentBatch[] = [];
  /** The revision up to which the entries have been copied. */
  copiedUpTo = 0;
  #id = crypto.randomUUID();
  /** The slots whose copies the other replicas have yet to be told of. */
  readonly #news = new Set<string>();
  readonly #copies = new LRUCache<string, [revision: number, text: string]>({
    maxSize: MAX_COPIED_BYTES,
    sizeCalculation: ([, text]) => text.length,
    dispose: (_, slot) => this.#news.delete(slot),
  });

  constructor(private readonly connection: RedisConnection) {
    this.key = `${connection.base}journal`;
  }

  slotName(slot: number): string {
    return `${this.#id}:${slot}`;
  }

  replyLost(batch: SentBatch): void {
    // Later batches have new slots, so that copies of this one's entry stay.
    this.#id = crypto.randomUUID();
    this.unconfirmed = [...this.unconfirmed, batch].slice(-MAX_UNCONFIRMED);
  }

  copy(text: string, isNews: boolean): void {
    const [, slot = "", revision] = /^\{"slot":"(.+?)","revision":(\d+)/.exec(text) ?? [];
    if (slot.startsWith(this.#id) || (this.#copies.peek(slot)?.[0] ?? 0) >= Number(revision)) return;
    this.#copies.set(slot, [Number(revision), text]);
    if (isNews) this.#news.add(slot);
  }

  takeNews(): string[] {
    const texts = [...this.#news].flatMap((slot) => this.#copies.peek(slot)?.[1] ?? []);
    this.#news.clear();
    return texts;
  }

  /** For a Redis that has only the revisions up to `kept`. */
  async restore(kept: number): Promise<void> {
    const lost = [...this.#copies.values()].filter(([revision]) => revision > kept);
    if (lost.length > 0) await this.connection.command((client) => client.zadd(this.key, ...lost.flat()));
  }

  /** The entry of each batch that ran. */
  async find(batches: SentBatch[]): Promise<(JournalEntry | undefined)[]> {
    const texts = await this.connection.command((client) => client.zrange(this.key, "0", "-1"));
    const entries = texts.map((text) => JSON.parse(text) as JournalEntry);
    return batches.map(({ slot, number }) => entries.find((entry) => entry.slot === slot && entry.batch === number));
  }
}

/** The updates that correct a batch whose reply was lost, since its callers were told that it failed. */
export function compensationFor({ items }: SentBatch, entry: JournalEntry | undefined): RedisUpdate[] {
  if (!entry) return items.flatMap((item) => ("update" in item ? [item.update] : []));
  const { at, results, returned } = entry;
  const undone = items.flatMap((item, index) => {
    if (!("charge" in item)) return [];
    const { charge } = item;
    const [admitted, findings] = (results[index] || [true, []]) as [boolean, Finding[]];
    if (!admitted) return [];
    const undo: MeterUpdate[] = [["refund", at, countedBy(charge, { at, admitted, findings })]];
    if (charge.row) undo.push(["record", at, charge.row, -1, -charge.cost]);
    if (charge.place) undo.push(["release", charge.place, placeKeys(charge.counters)]);
    if (charge.reservation) undo.push(["release", charge.reservation.name, [RESERVED]]);
    return undo;
  });
  return [...returned, ...undone];
}
