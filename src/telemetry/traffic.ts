import type { Outcome } from "../protocol/refusal.ts";
import { SerialQueue } from "../runtime/serial-queue.ts";
import { every, nextSlice, within } from "../runtime/waiting.ts";
import { withLease } from "../store/lease.ts";
import { listedFields } from "../store/record-version.ts";
import type { Changes, Store } from "../store/store.ts";
import { REFUSED_OUTCOMES } from "./call-search.ts";
import { DURATION_BUCKETS, type Metrics } from "./metrics.ts";

const MINUTE_MS = 60_000;
/** @limit How often a replica adds its calls to the console's charts | One that is killed loses that much of them */
const SAVE_MS = 10_000;
/** @limit How long calls wait to be added to the console's charts, as while Redis is down | Older ones are left out of the charts */
const MAX_UNSAVED_MS = 3_600_000;
/** @limit Upstreams in one step of the console's charts | Further ones count only in the totals */
const MAX_UPSTREAMS = 250;
const STEPS_A_RECORD = 12;
const LEASE_MS = 3000;
/** How long a page waits for the latest calls to be saved. */
const SAVE_WAIT_MS = 1000;

/** Each is kept in a ring of records of its own, so the store holds a fixed number of steps whatever the traffic. */
export const TRAFFIC_RANGES = {
  "1h": { stepMs: MINUTE_MS, steps: 60 },
  "24h": { stepMs: 15 * MINUTE_MS, steps: 96 },
  "7d": { stepMs: 120 * MINUTE_MS, steps: 84 },
};
export type TrafficRange = keyof typeof TRAFFIC_RANGES;
type Range = (typeof TRAFFIC_RANGES)[TrafficRange];

/** Refused calls, failed ones, tool errors, the milliseconds of all calls, and then the calls in each of `DURATION_BUCKETS`. */
export type CallCounts = number[];
export type CountsByUpstream = Map<string, CallCounts>;

const [REFUSED, FAILED, TOOL_ERRORS, FIRST_BUCKET] = [0, 1, 2, 4];
const FAILURES = new Set<string>(["error", "unavailable", "timeout", "outcome_unknown"] satisfies Outcome[]);

/** Changes `sum`. */
export function addCounts(sum: CallCounts = [], b: CallCounts = [], sign = 1): CallCounts {
  for (let at = 0; at < b.length; at++) sum[at] = (sum[at] ?? 0) + sign * (b[at] as number);
  return sum;
}

export const callsIn = (counts: CallCounts = []): number =>
  counts.reduce((sum, count, at) => (at < FIRST_BUCKET ? 0 : sum + count), 0);

/** As Prometheus estimates it: evenly within a bucket. */
function quantileMs(buckets: number[], calls: number, share: number): number {
  let [at, below] = [0, buckets[0] ?? 0];
  while (below < share * calls) below += buckets[++at] ?? 0;
  const [low = 0, high = 0, count = 1] = [DURATION_BUCKETS[at - 1], DURATION_BUCKETS[at], buckets[at]];
  return 1000 * (Number.isFinite(high) ? high - ((high - low) * (below - share * calls)) / count : low);
}

export function trafficFigures(counts: CallCounts = []) {
  const [refused = 0, failed = 0, toolErrors = 0, ms = 0, ...buckets] = counts;
  const calls = callsIn(counts);
  const tenths = (value: number) => (calls === 0 ? undefined : Math.round(value * 10) / 10);
  const [p50Ms, p95Ms] = [0.5, 0.95].map((share) => tenths(quantileMs(buckets, calls, share)));
  return { calls, failed, toolErrors, refused, meanMs: tenths(ms / calls), p50Ms, p95Ms };
}

function countsSoFar(metrics: Metrics): CountsByUpstream {
  const totals: CountsByUpstream = new Map();
  for (const [upstream, { sum, counts }] of metrics.durations)
    totals.set(upstream, [0, 0, 0, Math.round(sum * 1000), ...counts]);
  for (const [{ upstream = "", outcome = "" }, calls] of metrics.toolCalls()) {
    const at =
      outcome === "tool_error"
        ? TOOL_ERRORS
        : FAILURES.has(outcome)
          ? FAILED
          : REFUSED_OUTCOMES.includes(outcome) && REFUSED;
    const counts = totals.get(upstream);
    if (counts && at !== false) counts[at] = (counts[at] ?? 0) + calls;
  }
  return totals;
}

const startOf = (time: number, ms: number): number => Math.floor(time / ms) * ms;

export function trafficRecordAt({ stepMs, steps }: Range, time: number): string {
  const records = steps / STEPS_A_RECORD + 1;
  return `traffic:${stepMs / MINUTE_MS}m:${Math.floor(time / stepMs / STEPS_A_RECORD) % records}`;
}

const parseStep = (text = "[]"): CountsByUpstream => new Map(JSON.parse(text));

interface Sample {
  number: number;
  time: number;
  counts: CountsByUpstream;
}

/**
 * The tool calls of all replicas over time. A call adds no work for it: each replica adds what its metrics have gained.
 * A record has a field for each step, by its start, and one for each replica with the last sample that it holds, so a
 * write whose reply was lost counts once.
 */
export class Traffic {
  #sampled: CountsByUpstream = new Map();
  #samples = 0;
  #unsaved: Sample[] = [];
  readonly #saves = new SerialQueue<void>();
  readonly #stop = every(SAVE_MS, () => {
    this.#sample();
    return this.save();
  });

  constructor(
    private readonly store: Store,
    private readonly metrics: Metrics,
  ) {}

  /** Never rejects: what the store does not take waits for the next time. */
  save(): Promise<void> {
    return this.#saves.run(undefined, () => this.#save()).catch(() => {});
  }

  async close(): Promise<void> {
    this.#stop();
    // Replicas that stop together wait for each other's lease.
    await within(LEASE_MS + SAVE_WAIT_MS, this.save());
  }

  /** Oldest first, with the steps that have no call. The last one is still going on. */
  async *read(name: TrafficRange): AsyncGenerator<{ time: number; counts: CountsByUpstream }> {
    await within(SAVE_WAIT_MS, this.save());
    const range = TRAFFIC_RANGES[name];
    const last = startOf(Date.now(), range.stepMs);
    const times = Array.from({ length: range.steps }, (_, at) => last - (range.steps - 1 - at) * range.stepMs);
    const keys = [...new Set(times.map((time) => trafficRecordAt(range, time)))];
    const fields = Object.assign({}, ...(await Promise.all(keys.map((key) => this.#fields(key)))));
    for (const [at, time] of times.entries()) {
      // With hundreds of upstreams, calls must not wait for all steps to be parsed.
      if (at % STEPS_A_RECORD === 0) await nextSlice();
      yield { time, counts: parseStep(fields[time]) };
    }
  }

  async #fields(key: string) {
    return listedFields("the traffic", await this.store.records.read(key));
  }

  #sample(): void {
    const [before, time] = [this.#sampled, Date.now()];
    this.#sampled = countsSoFar(this.metrics);
    const gains = [...this.#sampled].map(
      ([name, counts]) => [name, addCounts([...counts], before.get(name), -1)] as const,
    );
    const counts = new Map(gains.filter(([, gained]) => callsIn(gained) > 0));
    if (counts.size > 0) this.#unsaved.push({ number: ++this.#samples, time, counts });
    this.#unsaved = this.#unsaved.filter((sample) => Math.abs(time - sample.time) < MAX_UNSAVED_MS);
  }

  async #save(): Promise<void> {
    if (!this.store.status.writable || this.store.status.ledgerPaused) return;
    this.#sample();
    const samples = [...this.#unsaved];
    if (samples.length === 0) return;
    await withLease(this.store.records, "traffic", LEASE_MS, async () => {
      for (const range of Object.values(TRAFFIC_RANGES))
        for (const [start, some] of Map.groupBy(samples, ({ time }) => startOf(time, range.stepMs * STEPS_A_RECORD)))
          await this.#add(range, start, some);
    });
    this.#unsaved = this.#unsaved.filter((sample) => !samples.includes(sample));
  }

  async #add(range: Range, start: number, samples: Sample[]): Promise<void> {
    const key = trafficRecordAt(range, start);
    const stored = await this.#fields(key);
    // Records are reused, and this one may still hold an earlier period.
    const fields = stored.start === `${start}` ? stored : {};
    const changes: Changes = fields === stored ? {} : Object.fromEntries(Object.keys(stored).map((old) => [old, null]));
    const mark = `replica ${this.store.bus.replica}`;
    const steps = new Map<number, CountsByUpstream>();
    for (const { number, time, counts } of samples.filter(({ number }) => number > Number(fields[mark] ?? 0))) {
      const step = steps.getOrInsertComputed(startOf(time, range.stepMs), (at) => parseStep(fields[at]));
      for (const [upstream, gained] of counts) {
        const name = step.has(upstream) || step.size < MAX_UPSTREAMS ? upstream : "";
        step.set(name, addCounts(step.get(name), gained));
      }
      changes[mark] = `${number}`;
    }
    for (const [time, step] of steps) changes[time] = JSON.stringify([...step]);
    const lifetime = (range.steps + STEPS_A_RECORD) * range.stepMs;
    await this.store.records.write(key, { ...changes, v: "1", start: `${start}` }, lifetime);
  }
}
