import type { LabelMark } from "../labels.ts";
import { type Charge, type Counter, DAY_MS, dayOf, type MeterUpdate, type Window } from "../meter.ts";
import type { StoredBucket } from "../usage-window.ts";

/** A batch is full at this many operations and keys together, which Redis runs in a few milliseconds. */
export const BATCH_SIZE = 512;
/** What Redis needs for a new ledger row, beside twice its text. */
const ROW_OVERHEAD_BYTES = 200;

/** What a replica gives a Redis that returns: the use that it admitted alone, and the counts that Redis has lost. */
export type WriteBack =
  | readonly [op: "count", key: string, window: Window, buckets: StoredBucket[]]
  | readonly [op: "restore", key: string, window: Window, revision: number, buckets: StoredBucket[]]
  | readonly [op: "restoreRow", day: number, row: string, revision: number, calls: number, cost: number];

export type RedisUpdate = MeterUpdate | WriteBack;

/** A key on its way to its caller's group. `id` follows from its name and content. See cluster/migration.ts. */
export type MovedKey = { id: string; key: string } & (
  | { kind: "usage"; window: Window; content: [buckets: StoredBucket[], otherFields: string[]] }
  | { kind: "labels"; window: 0; content: [keepMs: number, marks: LabelMark[]] }
  | { kind: "streak"; window: 0; content: [text: string] }
  | { kind: "places"; window: 0; content: [places: string[]] }
);

/** The reservations that may yet be undone; those that were; the keys that are on their way to a group; those that a group has got. */
export const [RESERVED, UNDONE, MOVING, ADOPTED] = ["reserved", "undone", "moving", "adopted"] as const;

export type BatchItem =
  | { charge: Charge }
  | { read: readonly Counter[] }
  | { labelsAt: string }
  | { reset: readonly string[] }
  | { take: readonly string[] }
  | { adopt: MovedKey }
  | { update: RedisUpdate };

/** What a key of a batch is. The window is 0 where it does not matter. */
export type Subject = Pick<Counter, "key" | "window"> & Partial<Counter>;

/** What a batch's entry in the journal refers to by position. */
export interface Layout {
  readonly subjects: Subject[];
  readonly rows: string[];
}

interface EncodedCounters {
  keys: string[];
  /** All but the keys, as JSON. Most callers share one, so a batch holds it once. */
  shape: string;
  hasPlaces: boolean;
}

/** The files of the script that only some batches need. */
type Part = "guards" | "labels" | "reservations" | "counts" | "migration";

const PART_OF: Record<RedisUpdate[0], Part> = {
  hold: "guards",
  release: "guards",
  note: "guards",
  label: "labels",
  record: "counts",
  refund: "counts",
  count: "counts",
  restore: "counts",
  restoreRow: "counts",
};

const ledgerKey = (day: number): string => `ledger:${dayOf(day * DAY_MS)}`;

/** A day's open rows, those that are being packed, and the packed ones. */
export const dayKeys = (day: number): string[] => ["", "packing-", "packed-"].map((stage) => stage + ledgerKey(day));

/** The position of a value in a list, counted from 1 as Lua does. It is added if it is missing. */
const positionIn = <T>(list: T[], value: T): number => list.indexOf(value) + 1 || list.push(value);

/** What the batches of one meter share. */
export class BatchEncoder {
  readonly #counters = new WeakMap<readonly Counter[], EncodedCounters>();
  readonly #ledgerKeys = new Map<number, string>();

  constructor(
    readonly base: string,
    /** The likely number of a sliding window's last bucket. A right guess saves Redis a command. */
    readonly guessLastBucket: (key: string) => number,
  ) {}

  /** `from` and `to` bound the time at which Redis may run the batch, and so the day of its charges. */
  encode(items: readonly BatchItem[], from: number, to: number): EncodedBatch {
    const batch = new EncodedBatch(this);
    for (let day = Math.floor(from / DAY_MS); day * DAY_MS <= to; day++) batch.days.push(day);
    for (const item of items) batch.add(item);
    for (const day of batch.days) batch.keys.push(this.#ledgerKey(day));
    return batch;
  }

  counters(counters: readonly Counter[]): EncodedCounters {
    let encoded = this.#counters.get(counters);
    if (!encoded) {
      const terms = (c: Counter) => [c.unit === "spend", c.window || false, c.limit, c.observe, c.warnFrom || false];
      encoded = {
        keys: counters.map(({ key }) => this.base + key),
        shape: JSON.stringify(counters.flatMap(terms)),
        hasPlaces: counters.some(({ unit }) => unit === "concurrent"),
      };
      this.#counters.set(counters, encoded);
    }
    return encoded;
  }

  #ledgerKey(day: number): string {
    if (!this.#ledgerKeys.has(day)) this.#ledgerKeys.set(day, this.base + ledgerKey(day));
    return this.#ledgerKeys.get(day) as string;
  }
}

/** A batch as meter/main.lua reads it. Each key, row, shape and day is listed once, and operations name it by position. */
class EncodedBatch implements Layout {
  readonly keys: string[] = [];
  readonly subjects: Subject[] = [];
  readonly rows: string[] = [];
  readonly days: number[] = [];
  ledgerBytes = 0;
  readonly #keyIndexes = new Map<string, number>();
  readonly #rowIndexes = new Map<string, number>();
  readonly #shapes: string[] = [];
  readonly #lastBuckets: string[] = [];
  readonly #parts: Partial<Record<Part, true>> = {};
  /** A plain charge's terms are in this list itself, since a list of their own costs Redis more than they do. */
  readonly #operations: unknown[] = [];

  constructor(private readonly encoder: BatchEncoder) {}

  get json(): string {
    const rest = JSON.stringify([this.days, this.#lastBuckets, this.rows, this.#parts, this.#operations]);
    return `[[${this.#shapes.join()}],${rest.slice(1)}`;
  }

  add(item: BatchItem): void {
    if ("charge" in item) this.#addCharge(item.charge);
    else this.#operations.push("update" in item ? this.#update(item.update) : this.#query(item));
  }

  #addCharge({ counters, cost, row, place, loop, repeats, labels, reservation }: Charge): void {
    const { keys, shape, hasPlaces } = this.encoder.counters(counters);
    const isPlain = !hasPlaces && !loop && !labels && !reservation;
    const terms = isPlain ? this.#operations : [];
    terms.push(positionIn(this.#shapes, shape), cost, row ? this.#row(row) : 0);
    for (let at = 0; at < keys.length; at++) terms.push(this.#key(counters[at] as Counter, keys[at]));
    if (isPlain) return;
    this.#parts.guards = true;
    const guarded = [terms, place, loop ? this.#plainKey(loop) : 0, loop ? repeats : 0];
    if (reservation) {
      this.#parts.reservations = true;
      const { name, calls, fullAt } = reservation;
      this.#operations.push([
        "reserve",
        this.#plainKey(RESERVED),
        this.#plainKey(UNDONE),
        name,
        calls,
        fullAt,
        terms,
        place,
      ]);
    } else if (labels) {
      this.#parts.labels = true;
      const { key, keepMs, assumed = false, added, by } = labels;
      this.#operations.push(["chargeWithLabels", this.#plainKey(key), keepMs, assumed, added, by, ...guarded]);
    } else this.#operations.push(["charge", ...guarded]);
  }

  #query(query: Exclude<BatchItem, { charge: Charge } | { update: RedisUpdate }>): unknown[] {
    const parts = this.#parts;
    if ("labelsAt" in query) {
      parts.labels = true;
      return ["readLabels", this.#plainKey(query.labelsAt)];
    }
    parts.counts = parts.guards = true;
    if ("read" in query) {
      const shape = positionIn(this.#shapes, this.encoder.counters(query.read).shape);
      return ["read", shape, query.read.map((counter) => this.#key(counter))];
    }
    if ("reset" in query) return ["reset", this.#plainKeys(query.reset)];
    parts.migration = parts.labels = true;
    if ("take" in query) return ["take", this.#plainKey(MOVING), this.#plainKeys(query.take)];
    const { id, key, kind, window, content } = query.adopt;
    return ["adopt", this.#plainKey(ADOPTED), this.#key({ key, window }), id, kind, window, ...content];
  }

  #update(update: RedisUpdate): unknown[] {
    const [op] = update;
    this.#parts[PART_OF[op]] = true;
    switch (op) {
      case "record":
        return [op, positionIn(this.days, Math.floor(update[1] / DAY_MS)), this.#row(update[2]), update[3], update[4]];
      case "refund":
        return [
          op,
          update[1],
          update[2].map(([key, window, amount, warned]) => [this.#key({ key, window }), window, amount, warned]),
        ];
      case "count":
      case "restore":
        return [op, this.#key({ key: update[1], window: update[2] }), ...update.slice(2)];
      case "restoreRow":
        return [op, this.#plainKeys(dayKeys(update[1])), ...update.slice(2)];
      case "note":
      case "label":
        return [op, this.#plainKey(update[1]), ...update.slice(2)];
      default:
        return [op, update[1], this.#plainKeys(update[2])];
    }
  }

  #key(subject: Subject, fullKey = this.encoder.base + subject.key): number {
    const { key, window } = subject;
    let index = this.#keyIndexes.get(key);
    if (index === undefined) {
      index = this.keys.push(fullKey);
      this.#keyIndexes.set(key, index);
      this.subjects.push(subject);
      this.#lastBuckets.push(window && typeof window === "number" ? `${this.encoder.guessLastBucket(key)}` : "1");
    } else if (this.subjects[index - 1]?.window === 0) this.subjects[index - 1] = subject;
    return index;
  }

  #plainKey(key: string): number {
    return this.#key({ key, window: 0 });
  }

  #plainKeys(keys: readonly string[]): number[] {
    return keys.map((key) => this.#plainKey(key));
  }

  #row(row: string): number {
    let index = this.#rowIndexes.get(row);
    if (index === undefined) {
      index = this.rows.push(row);
      this.#rowIndexes.set(row, index);
      this.ledgerBytes += 2 * row.length + ROW_OVERHEAD_BYTES;
    }
    return index;
  }
}

export function sizeOf(operation: BatchItem): number {
  if ("charge" in operation) return 1 + operation.charge.counters.length;
  if ("labelsAt" in operation) return 2;
  if ("take" in operation) return BATCH_SIZE;
  if ("adopt" in operation) return 3 + (operation.adopt.kind === "usage" ? operation.adopt.content[0].length : 0);
  if (!("update" in operation)) return 1 + ("read" in operation ? operation.read : operation.reset).length;
  const { update } = operation;
  switch (update[0]) {
    case "record":
      return 1;
    case "note":
    case "label":
      return 2;
    case "restoreRow":
      return 4;
    case "count":
      return 2 + update[3].length;
    case "restore":
      return 2 + update[4].length;
    default:
      return 1 + update[2].length;
  }
}
