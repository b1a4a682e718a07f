import { LRUCache } from "lru-cache";
import type { Table } from "../memory-meter.ts";
import { type StoredBucket, UsageWindow } from "../usage-window.ts";
import type { DataFile } from "./database.ts";

const SAVE = `INSERT INTO counters VALUES (?, ?, ?)
  ON CONFLICT DO UPDATE SET expires = excluded.expires, value = excluded.value`;

export const readCounter = (file: DataFile, key: string): string | undefined =>
  file.all<{ value: string }>("SELECT value FROM counters WHERE key = ?", key)[0]?.value;

export const saveCounter = (file: DataFile, key: string, expires: number, text: string): number =>
  file.run(SAVE, key, expires, text);

/** How one kind of the meter's values is stored. */
interface Codec<Value> {
  parse(text: string, key: string): Value;
  /** In a transaction. It may save a part of the value in a row of its own. */
  format(value: Value, key: string): string;
  expires(value: Value): number;
}

/**
 * Most of a full window's buckets are in a second row, which only one charge in several needs. Each is there as the time
 * from the end of the one before, and its amount. The 1 in that row's key is its version.
 */
export function usagesIn(file: DataFile): Codec<UsageWindow> {
  const middleKey = (key: string): string => `middle:1:${key}`;
  const loader = (key: string) => (): StoredBucket[] => {
    const [steps = [], amounts = []]: number[][] = JSON.parse(readCounter(file, middleKey(key)) ?? "[]");
    let ends = 0;
    return steps.map((step, index) => {
      ends += step;
      return [ends, amounts[index] ?? 0];
    });
  };
  return {
    parse: (text, key) => UsageWindow.fromJSON(JSON.parse(text), loader(key)),
    format(usage, key) {
      const middle = usage.joinMiddle(loader(key));
      if (middle) {
        const steps = middle.map(([ends], index) => ends - (middle[index - 1]?.[0] ?? 0));
        saveCounter(file, middleKey(key), usage.lastEnd, JSON.stringify([steps, middle.map(([, amount]) => amount)]));
      }
      // Left to JSON.stringify, the call of toJSON would put it on its slow path.
      return JSON.stringify(usage.toJSON());
    },
    expires: (usage) => usage.lastEnd,
  };
}

export const PLACES: Codec<Map<string, number>> = {
  parse: (text) => new Map(JSON.parse(text)),
  format: (places) => JSON.stringify([...places]),
  expires: (places) => places.values().reduce((last, ends) => Math.max(last, ends), 0),
};

/** For streaks and labels. */
export const plainJson = <Value extends { ends: number }>(): Codec<Value> => ({
  parse: (text) => JSON.parse(text),
  format: (value) => JSON.stringify(value),
  expires: ({ ends }) => ends,
});

/** For each table. */
const MAX_SAVED_BYTES = 4 * 2 ** 20;
/** Estimates: an entry besides its text, and what text takes together with its value. */
const [ENTRY_BYTES, BYTES_A_CHARACTER] = [384, 4];

interface Entry<Value> {
  value: Value | undefined;
  stored: string | undefined;
  isKept: boolean;
}

/** The values that the meter has used since the last `clear`. It may change them in place. */
export class CounterTable<Value> implements Table<Value> {
  readonly #used = new Map<string, Entry<Value>>();
  /** What earlier transactions saved, so that a busy counter is not read and parsed for each call. */
  readonly #saved = new LRUCache<string, Entry<Value>>({ maxSize: MAX_SAVED_BYTES });
  #withoutRoom = 0;

  constructor(
    private readonly file: DataFile,
    private readonly codec: Codec<Value>,
  ) {}

  get(key: string): Value | undefined {
    return this.#entry(key).value;
  }

  set(key: string, value: Value): void {
    this.#entry(key).value = value;
  }

  /** Forgets what is not saved. The stored value stays. */
  delete(key: string): void {
    this.#used.delete(key);
    this.#saved.delete(key);
  }

  /** In the transaction in which the values were read. */
  save(): void {
    if (this.#used.size === 0) return;
    for (const [key, entry] of this.#used) {
      const { value, stored } = entry;
      if (value === undefined) continue;
      const text = this.codec.format(value, key);
      if (text === stored) continue;
      saveCounter(this.file, key, this.codec.expires(value), text);
      entry.stored = text;
      // Most charges change only digits.
      if (!entry.isKept || text.length !== stored?.length) this.#remember(key, entry, text.length);
    }
    this.#used.clear();
  }

  /** In place of `save`, outside a transaction. */
  forgetUsed(): void {
    for (const key of this.#used.keys()) this.delete(key);
  }

  clear(): void {
    if (this.#used.size > 0) this.#used.clear();
    if (this.#saved.size > 0) this.#saved.clear();
  }

  #remember(key: string, { value, stored, isKept }: Entry<Value>, length: number): void {
    const size = ENTRY_BYTES + key.length + BYTES_A_CHARACTER * length;
    const fits = isKept || this.#saved.calculatedSize + size <= MAX_SAVED_BYTES;
    // Callers who take turns would each push out the next one's entry, which costs more than keeping none.
    if (fits || ++this.#withoutRoom % 64 === 0) this.#saved.set(key, { value, stored, isKept: true }, { size });
  }

  #entry(key: string): Entry<Value> {
    return this.#used.getOrInsertComputed(key, () => {
      const saved = this.#saved.get(key);
      if (saved) return saved;
      const stored = readCounter(this.file, key);
      return { value: stored === undefined ? undefined : this.codec.parse(stored, key), stored, isKept: false };
    });
  }
}
