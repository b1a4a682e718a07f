import type { Caller } from "../runtime/caller.ts";
import { every } from "../runtime/waiting.ts";
import { DAY_MS } from "../store/meter.ts";
import { listedFields } from "../store/record-version.ts";
import type { Fields, Store } from "../store/store.ts";

/** For each key's id, the ISO time of its last use. */
const RECORD = "key-uses";
const RECORD_MS = 400 * DAY_MS;
const SAVE_MS = 2000;
/** A data folder writes the record whole, so the more keys are in use, the longer their later uses wait. */
const WAIT_A_KEY_MS = 10;
/** @limit How late a key's last use may be stored, with thousands of keys in use (a first use takes 2 s) | Commands and other replicas show the use before it */
const MAX_WAIT_MS = 60_000;
/** Past this, a key's next use is taken for a first one. */
const MAX_SAVED_KEYS = 100_000;

export async function lastUses(store: Store): Promise<Fields> {
  return listedFields("the last use of keys", await store.records.read(RECORD));
}

/** Forgets the uses of all keys but those of these callers. */
export async function keepUsesOf(store: Store, callers: Caller[]): Promise<void> {
  const ids = new Set(callers.map(({ key }) => key));
  const gone = Object.keys(await lastUses(store)).filter((id) => !ids.has(id));
  if (gone.length > 0) await store.records.update(RECORD, Object.fromEntries(gone.map((id) => [id, null])), RECORD_MS);
}

/** Notes when each key was last used, and saves that in the background. No call reads it, so replicas keep no copy. */
export class KeyUses {
  readonly #unsaved = new Map<string, number>();
  readonly #saved = new Set<string>();
  #savedAt = 0;
  readonly #stop = every(SAVE_MS, () => this.#isDue() && this.save());

  constructor(private readonly store: Store) {}

  note(id: string): void {
    this.#unsaved.set(id, Date.now());
  }

  /** Whether a client has ever presented this key. With `waitsForOthers`, it waits for what other replicas have yet to save. */
  async wasUsed(id: string, waitsForOthers = false): Promise<boolean> {
    if (waitsForOthers && this.store.shared && !this.#unsaved.has(id)) await Bun.sleep(1.25 * SAVE_MS);
    return this.#unsaved.has(id) || Object.hasOwn(await lastUses(this.store), id);
  }

  /** Never rejects. What could not be saved waits for the next time. */
  async save(): Promise<void> {
    if (this.#unsaved.size === 0) return;
    const uses = [...this.#unsaved];
    const fields = Object.fromEntries(uses.map(([id, time]) => [id, new Date(time).toISOString()]));
    try {
      await this.store.records.write(RECORD, { v: "1", ...fields }, RECORD_MS);
    } catch {
      return;
    }
    this.#savedAt = performance.now();
    if (this.#saved.size > MAX_SAVED_KEYS) this.#saved.clear();
    for (const [id, time] of uses) {
      this.#saved.add(id);
      if (this.#unsaved.get(id) === time) this.#unsaved.delete(id);
    }
  }

  #isDue(): boolean {
    const wait = Math.min(WAIT_A_KEY_MS * this.#saved.size, MAX_WAIT_MS - SAVE_MS);
    return performance.now() - this.#savedAt >= wait || this.#unsaved.keys().some((id) => !this.#saved.has(id));
  }

  close(): Promise<void> {
    this.#stop();
    return this.save();
  }
}
