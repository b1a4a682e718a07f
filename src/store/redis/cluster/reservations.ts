import { randomId } from "../../../runtime/random-id.ts";
import { gather } from "../../gather.ts";
import {
  amountOf,
  type Charge,
  type ChargeResult,
  type Counter,
  countedBy,
  type Finding,
  placeKeys,
} from "../../meter.ts";
import { RESERVED, UNDONE } from "../batch.ts";
import type { RedisMeter } from "../meter.ts";

/** The end of a reservation for several calls waits this long for the next one, so as not to need a batch of its own. */
const LINGER_MS = 15;
/** A call that waits for others' reservations to end asks again after these times. */
export const PAUSES_MS = [2, 5, 10, 20, 50];

/** The shared counters of a call. Calls with the same `signature` can be charged as one. */
export interface SharedCounters {
  readonly counters: readonly Counter[];
  /** Undefined if each call needs a place of its own. */
  readonly signature: string | undefined;
}

/** What one call has taken of the shared counters. */
export interface SharedCharge {
  readonly result: ChargeResult;
  /** For an admitted call: says that the caller's own counters have been judged. */
  end(): void;
}

interface Waiting {
  shared: SharedCounters;
  charge: Charge;
  resolve(reservation: SharedCharge | Promise<SharedCharge>): void;
  reject(error: unknown): void;
}

const namesOf = (counters: readonly Counter[]): string => `${counters.map(({ key }) => key).join(" ")} `;

export const sharedCounters = (counters: readonly Counter[]): SharedCounters => ({
  counters,
  signature:
    placeKeys(counters).length > 0 ? undefined : counters.map((c) => `${c.key} ${c.limit} ${c.warnFrom}`).join(" "),
});

/**
 * Charges shared counters before the caller's own are judged, which may undo that. Redis knows which amounts may yet be
 * undone, and finds "reserved" in place of "over" for a call that would fit without them.
 */
export class Reservations {
  readonly #id = randomId();
  #count = 0;
  /** By signature: the calls that have come since the last charge for it was sent. */
  readonly #waiting = new Map<string, Waiting[]>();
  /** Whether the last charge was for several calls. */
  #isBusy = false;
  #ended: string[] = [];
  #timer: Timer | undefined;
  /** By key: the amount that was charged without Redis, and may yet be undone. */
  readonly #openAlone = new Map<string, number>();

  constructor(private readonly meter: RedisMeter) {}

  /** `last` is the result of the call's last try. Rejects as `charge` does. */
  take(shared: SharedCounters, charge: Charge, last?: ChargeResult): Promise<SharedCharge> {
    const { signature } = shared;
    if (last || signature === undefined) return this.takeOne(shared.counters, charge, last);
    return new Promise((resolve, reject) => {
      const waiting = this.#waiting.get(signature);
      const call = { shared, charge, resolve, reject };
      if (waiting) waiting.push(call);
      else void this.#serve(signature, [call]);
    });
  }

  async takeOne(
    counters: readonly Counter[],
    { caller, cost, place }: Charge,
    last?: ChargeResult,
  ): Promise<SharedCharge> {
    const charge = this.#chargeOf(counters, 1, cost, place, caller);
    if (last)
      charge.reservation.fullAt = counters.map(
        (_, index) => last.findings.find(([kind, at]) => kind === "reserved" && at === index)?.[3] ?? 0,
      );
    const result = await this.meter.charge(charge);
    return { result, end: () => this.meter.submit(["release", charge.reservation.name, [RESERVED]]) };
  }

  takeAlone(counters: readonly Counter[], { cost, place }: Charge): SharedCharge {
    const result = this.meter.chargeAlone({ counters, cost, row: "", place, loop: "", repeats: 0 });
    const open = this.#openAlone;
    const add = (sign: number): void => {
      for (const counter of counters) {
        const amount = (open.get(counter.key) ?? 0) + sign * amountOf(counter, cost);
        if (amount > 0) open.set(counter.key, amount);
        else open.delete(counter.key);
      }
    };
    const end = () => add(-1);
    if (result.admitted) {
      add(1);
      return { result, end };
    }
    const findings = result.findings.map(
      (finding): Finding => (open.has(counters[finding[1]]?.key ?? "") ? ["reserved", finding[1], 0, 0] : finding),
    );
    return { result: { ...result, findings }, end };
  }

  /**
   * For an admitted call whose reservation has ended: its result, with the warnings that use which stays has brought about.
   * One that this call cannot get soon is left for the next. Never rejects.
   */
  async withWarnings(
    counters: readonly Counter[],
    { caller, cost }: Charge,
    result: ChargeResult,
  ): Promise<ChargeResult> {
    const findings = result.findings.filter(([kind]) => kind !== "reserved");
    const reservedIn = (asked: readonly Counter[], answer: Pick<ChargeResult, "findings">): Counter[] =>
      answer.findings.flatMap(([kind, index]) => (kind === "reserved" ? [asked[index] as Counter] : []));
    let due = reservedIn(counters, result).filter((counter) => amountOf(counter, cost) > 0);
    for (let tries = 0; due.length > 0 && tries <= PAUSES_MS.length; tries++) {
      if (tries > 0) await Bun.sleep(PAUSES_MS[tries - 1] as number);
      this.flush();
      const answer = await this.meter.charge(this.#chargeOf(due, 0, 0, "", caller)).catch(() => ({ findings: [] }));
      for (const [kind, index, used, waitMs] of answer.findings)
        if (kind === "warn") findings.push([kind, counters.indexOf(due[index] as Counter), used, waitMs]);
      due = reservedIn(due, answer);
    }
    return { ...result, findings };
  }

  /** Comes before the reservation's `end`. */
  undo(counters: readonly Counter[], charge: Charge, result: ChargeResult): void {
    const [counted, places] = [countedBy({ ...charge, counters }, result), placeKeys(counters)];
    if (counted.length > 0) this.meter.submit(["refund", result.at, counted]);
    if (places.length > 0) this.meter.submit(["release", charge.place, places]);
    this.meter.submit(["hold", `${result.at} ${namesOf(counters)}`, [UNDONE]]);
  }

  /** Tells Redis of those that have ended. */
  flush(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    for (const name of this.#ended.splice(0)) this.meter.submit(["release", name, [RESERVED]]);
  }

  async #serve(signature: string, waiting: Waiting[]): Promise<void> {
    this.#waiting.set(signature, waiting);
    // The charges that are counted together are enforced together, so that none is left out for another's amount.
    const counters = (waiting[0] as Waiting).shared.counters.map((counter) => ({ ...counter, observe: false }));
    while (waiting.length > 0) {
      await new Promise<void>((send) => gather(this.#isBusy, send));
      const calls = waiting.splice(0);
      this.#isBusy = calls.length > 1;
      await this.#takeTogether(counters, calls).catch((error) => {
        for (const { reject } of calls) reject(error);
      });
    }
    this.#waiting.delete(signature);
  }

  async #takeTogether(counters: readonly Counter[], calls: Waiting[]): Promise<void> {
    const cost = calls.reduce((sum, { charge }) => sum + charge.cost, 0);
    const together = this.#chargeOf(counters, calls.length, cost, "", "");
    this.flush();
    const result = await this.meter.charge(together);
    if (!result.admitted) {
      for (const { shared, charge, resolve } of calls) resolve(this.takeOne(shared.counters, charge));
      return;
    }
    let open = calls.length;
    const end = (): void => {
      if (--open > 0) return;
      this.#ended.push(together.reservation.name);
      this.#timer ??= setTimeout(() => this.flush(), LINGER_MS);
    };
    const taken = { result, end };
    for (const { resolve } of calls) resolve(taken);
  }

  #chargeOf(counters: readonly Counter[], calls: number, cost: number, place: string, caller: string | undefined) {
    const name = `${this.#id}.${++this.#count} ${calls} ${cost} ${namesOf(counters)}`;
    return {
      caller,
      counters,
      cost,
      row: "",
      place,
      loop: "",
      repeats: 0,
      reservation: { name, calls, fullAt: [] as number[] },
    };
  }
}
