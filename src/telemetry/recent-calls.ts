import { LRUCache } from "lru-cache";
import type { Outcome } from "../protocol/refusal.ts";
import { randomId } from "../runtime/random-id.ts";
import type { Store } from "../store/store.ts";

/** @limit Callers whose latest calls one replica keeps for their page | The one who called longest ago is forgotten */
const MAX_CALLERS = 1000;
/** @limit Calls, and refusals besides, that one replica keeps for a caller's page | The oldest is forgotten */
export const MAX_RECENT = 10;
const MAX_TEXT_LENGTH = 400;
/** How long answers are gathered. A replica that has no calls sends none, so their number is not known. */
const GATHER_MS = 200;
const [ASK, ANSWER] = ["recent-calls", "recent-calls-found"];

/** It holds only what the caller has been told. */
export interface RecentCall {
  time: number;
  id: string;
  outcome: Outcome;
  refusal?: string;
}

/** It copies, since a slice would keep the whole text in memory. */
const shortened = (text: string): string =>
  text.length > MAX_TEXT_LENGTH ? `${Buffer.from(text.slice(0, MAX_TEXT_LENGTH))}…` : text;

/** Each caller's last few calls, in the memory of the replica that served them. Others are asked only for a page. */
export class RecentCalls {
  /** Refusals are kept apart, so that a busy agent does not push out the one that its person is looking for. */
  readonly #byCaller = new LRUCache<string, { calls: RecentCall[]; refusals: RecentCall[] }>({ max: MAX_CALLERS });
  readonly close: () => void;

  constructor(private readonly store: Pick<Store, "bus" | "shared">) {
    const { bus } = store;
    this.close = bus.on<{ caller: string; replica: string; id: string }>(ASK, ({ caller, replica, id }) => {
      const calls = this.#here(caller);
      if (calls.length > 0) bus.send(replica, ANSWER, { id, calls }).catch(() => {});
    });
  }

  add(caller: string, time: number, id: string, outcome: Outcome, refusal: string | undefined): void {
    let own = this.#byCaller.get(caller);
    if (!own) {
      own = { calls: [], refusals: [] };
      this.#byCaller.set(caller, own);
    }
    const list = refusal === undefined ? own.calls : own.refusals;
    // A new object would outlive the young generation, and only a full collection would free the old one.
    const call = list.length < MAX_RECENT ? { time, id, outcome, refusal } : (list.shift() as RecentCall);
    call.time = time;
    call.id = shortened(id);
    call.outcome = outcome;
    call.refusal = refusal && shortened(refusal);
    list.push(call);
  }

  #here(caller: string): RecentCall[] {
    const { calls = [], refusals = [] } = this.#byCaller.peek(caller) ?? {};
    return structuredClone([...calls, ...refusals]);
  }

  /** From all replicas that answer, in no order. Never rejects. */
  async of(caller: string): Promise<RecentCall[]> {
    const { bus, shared } = this.store;
    const found = this.#here(caller);
    if (!shared) return found;
    const id = randomId();
    const stop = bus.on<{ id: string; calls: RecentCall[] }>(ANSWER, (answer) => {
      if (answer.id === id) found.push(...answer.calls);
    });
    await bus.broadcast(ASK, { caller, replica: bus.replica, id });
    await Bun.sleep(GATHER_MS);
    stop();
    return found;
  }
}
