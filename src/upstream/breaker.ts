import type { UpstreamConfig } from "../config/schema.ts";

/** After a run of failures, lets one call through in each cool-down and fails the rest at once. */
export class Breaker {
  #failures = 0;
  #nextTrial = 0;

  constructor(private readonly config: UpstreamConfig["breaker"]) {}

  get open(): boolean {
    return this.#failures >= this.config.failures;
  }

  /** How long until a call may go: 0 for one that may go now, which counts as the trial. */
  wait(): number {
    if (!this.open) return 0;
    const wait = this.#nextTrial - Date.now();
    if (wait > 0) return wait;
    this.#nextTrial = Date.now() + this.config.cooldown;
    return 0;
  }

  succeeded(): void {
    this.#failures = 0;
  }

  /** True when this failure is the one that opens it. */
  failed(): boolean {
    this.#nextTrial = Date.now() + this.config.cooldown;
    return ++this.#failures === this.config.failures;
  }
}
