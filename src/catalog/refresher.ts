import type { Inventory } from "./inventory.ts";

/** Notices that keep coming cause a fetch no more often than this. */
const GAP_MS = 200;

type Fetch = (previous: Inventory | undefined, publish: (inventory: Inventory) => void) => Promise<void>;

/** One inventory, with one fetch at a time, so that a late reply never replaces a newer one. */
export class Refresher {
  inventory: Inventory | undefined;
  /** Why the last fetch failed. */
  error: Error | undefined;
  fetchedAt = 0;
  /** Settles when the fetch under way has something to show, or has failed. Absent when there is none. */
  pending: Promise<void> | undefined;
  #running: Promise<void> | undefined;
  #queued: Promise<void> | undefined;

  constructor(private readonly fetch: Fetch) {}

  /** Joins the fetch under way, or starts one. */
  ensure(): Promise<void> {
    return this.#running ? (this.pending ?? Promise.resolve()) : this.#run();
  }

  /** Resolves after a fetch that began no earlier than now. */
  refresh(): Promise<void> {
    if (!this.#running && !this.#queued) return this.#run();
    this.#queued ??= (async () => {
      const earliest = this.fetchedAt + GAP_MS;
      await this.#running;
      await Bun.sleep(Math.max(0, earliest - Date.now()));
      this.#queued = undefined;
      await this.ensure();
    })();
    this.pending = this.#queued;
    return this.#queued;
  }

  #run(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const shown = (): void => {
      if (this.pending === promise) this.pending = undefined;
      resolve();
    };
    this.pending = promise;
    this.fetchedAt = Date.now();
    this.#running = this.fetch(this.inventory, (inventory) => {
      this.error = undefined;
      this.inventory = inventory;
      shown();
    })
      .catch((error) => {
        this.error = error;
      })
      .finally(() => {
        this.#running = undefined;
        shown();
      });
    return promise;
  }
}
