import { FairMap } from "../runtime/fair-map.ts";
import { type Changes, type Fields, type Records, withChanges } from "./store.ts";

/** Of the memory's capacity, for each kind. */
const SHARE = 1 / 8;
const RECORD_BYTES = 400;

export function lengthOf(fields: Fields): number {
  let length = 0;
  for (const name in fields) length += name.length + (fields[name] as string).length;
  return length;
}

/** Values with a lifetime. Each kind of key has its own bound, so that a flood of one cannot evict another. */
class ExpiringMap<T> {
  readonly #kinds = new Map<string, FairMap<string, { value: T; expiresAt: number }>>();

  constructor(readonly capacity: () => number) {}

  get(key: string): T | undefined {
    const entry = this.#entriesOfKind(key).get(key);
    if (entry && entry.expiresAt > Date.now()) return entry.value;
    this.delete(key);
    return undefined;
  }

  set(key: string, value: T, ttlMs: number, caller = "", length = 0): void {
    this.#entriesOfKind(key).set(
      key,
      { value, expiresAt: Date.now() + ttlMs },
      caller,
      RECORD_BYTES + key.length + length,
    );
  }

  delete(key: string): void {
    this.#entriesOfKind(key).delete(key);
  }

  #entriesOfKind(key: string) {
    const kind = key.split(":", 1)[0] as string;
    return this.#kinds.getOrInsertComputed(kind, () => new FairMap(this.capacity, SHARE));
  }
}

/**
 * Holds `capacity` records of each kind, the part of a key before any `:`. Past that it forgets the least recently
 * used record of the caller who has most, by the records' `caller` field.
 */
export class MemoryRecords implements Records {
  readonly #records: ExpiringMap<Fields>;
  readonly #leases: ExpiringMap<string>;

  constructor(capacity: () => number) {
    this.#records = new ExpiringMap(capacity);
    this.#leases = new ExpiringMap(capacity);
  }

  async write(key: string, changes: Changes, ttlMs: number): Promise<void> {
    this.#merge(key, changes, ttlMs);
  }

  async update(key: string, changes: Changes, ttlMs: number): Promise<Fields | undefined> {
    return this.#records.get(key) && { ...this.#merge(key, changes, ttlMs) };
  }

  async read(key: string): Promise<Fields | undefined> {
    const fields = this.#records.get(key);
    return fields && { ...fields };
  }

  async reread(key: string): Promise<Readonly<Fields> | undefined> {
    return this.#records.get(key);
  }

  async take(key: string): Promise<Fields | undefined> {
    const fields = this.#records.get(key);
    this.#records.delete(key);
    return fields;
  }

  async lease(key: string, holder: string, ttlMs: number): Promise<string> {
    const current = this.#leases.get(key) ?? holder;
    if (current === holder) this.#leases.set(key, holder, ttlMs);
    return current;
  }

  async release(key: string, holder: string): Promise<void> {
    if (this.#leases.get(key) === holder) this.#leases.delete(key);
  }

  #merge(key: string, changes: Changes, ttlMs: number): Fields {
    const fields = withChanges(this.#records.get(key), changes);
    this.#records.set(key, fields, ttlMs, fields.caller, lengthOf(fields));
    return fields;
  }
}
