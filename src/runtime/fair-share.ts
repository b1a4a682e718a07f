/** Consumers who hold nothing stay in the map until there are this many, since most come back with their next call. */
const MAX_IDLE_CONSUMERS = 4096;

/** The last quarter of a limit is kept for those who hold little: there, a consumer may have no more than is free. */
export function fitsShare(limit: number, used: number, held: number, amount = 1): boolean {
  const free = limit - used;
  return free - amount >= Math.floor(limit / 4) || held + amount <= free;
}

/** Counts what each consumer has of a replica-wide limit. A consumer is a caller's id, or an upstream's name. */
export class FairShare {
  #used = 0;
  readonly #held = new Map<string, { amount: number }>();
  #idle = 0;

  constructor(
    private readonly limit: () => number,
    /** False where all callers are one, as without `auth`. Nothing is kept then. */
    private readonly hasAuth: () => boolean = () => true,
  ) {}

  get used(): number {
    return this.#used;
  }

  heldBy(consumer: string): number {
    return this.#held.get(consumer)?.amount ?? 0;
  }

  fits(consumer: string, amount = 1): boolean {
    return fitsShare(this.limit(), this.#used, this.hasAuth() ? this.heldBy(consumer) : 0, amount);
  }

  /** False, and nothing is taken, if it does not fit. */
  take(consumer: string, amount = 1): boolean {
    if (!this.fits(consumer, amount)) return false;
    this.add(consumer, amount);
    return true;
  }

  /** Counts what is there already, whether or not it fits. */
  add(consumer: string, amount = 1): void {
    let held = this.#held.get(consumer);
    if (!held) {
      if (this.#idle >= MAX_IDLE_CONSUMERS) this.#forgetIdle();
      held = { amount: 0 };
      this.#held.set(consumer, held);
    } else if (held.amount === 0) this.#idle--;
    held.amount += amount;
    this.#used += amount;
    if (held.amount === 0) this.#idle++;
  }

  #forgetIdle(): void {
    for (const [consumer, { amount }] of this.#held) if (amount === 0) this.#held.delete(consumer);
    this.#idle = 0;
  }

  release(consumer: string, amount = 1): void {
    this.add(consumer, -amount);
  }
}
