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
  /** The fetch under way, to its very end. */
  #running: Promise<void> | undefined;
  /** The same fetch, until it first has something to show. */
  #showing: Promise<void> | undefined;
  /** The fetch that has been asked for and has not begun. While there is one, no other begins. */
  #queued: Promise<void> | undefined;

  constructor(private readonly fetch: Fetch) {}

  /** Settles when the latest fetch has something to show, or has failed. Absent when there is nothing to wait for. */
  get pending(): Promise<void> | undefined {
    return this.#queued ?? this.#showing;
  }

  /** Joins the fetch under way, or starts one. */
  ensure(): Promise<void> {
    return this.#running || this.#queued ? Promise.resolve(this.pending) : this.#run();
  }

  /** Resolves after a fetch that began no earlier than now. Those who share that fetch get the same promise. */
  refresh(): Promise<void> {
    this.#queued ??= this.#runNext();
    return this.#queued;
  }

  async #runNext(): Promise<void> {
    await this.#running;
    const early = this.fetchedAt + GAP_MS - Date.now();
    if (early > 0) await Bun.sleep(Math.min(early, GAP_MS));
    this.#queued = undefined;
    await this.#run();
  }

  #run(): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const shown = (): void => {
      this.#showing = undefined;
      resolve();
    };
    this.#showing = promise;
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
