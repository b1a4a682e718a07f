// Work on a whole large result runs on other threads, where it holds up no call and can be stopped.

import { scanInSlices } from "../../protocol/json-scanner.ts";
import { LARGE_FROM } from "../../protocol/large-json.ts";
import { Refusal } from "../../protocol/refusal.ts";
import { Result } from "../../protocol/result.ts";
import type { Cancellation } from "../../runtime/cancellation.ts";
import { memory, type Reservation, usableOf } from "../../runtime/memory.ts";
import { byteLengthOf, bytesOf, type Payload } from "../../runtime/payload.ts";
import { every, nextSlice, until } from "../../runtime/waiting.ts";
import { CallError } from "../call-error.ts";
import type { JOBS } from "./worker.ts";

type Jobs = typeof JOBS;

/** A worker's heap goes back to the system only when it ends: when it is idle, or after a large job if memory is short. */
const IDLE_MS = 10_000;
/** A job's own copy of its input, that decoded, and its output. Markers can make a redaction's thrice as long. */
const copiesFor = (name: keyof Jobs): number => (name === "redact" ? 6 : 3);
/** A job on no more than this does not wait for memory, which others' large results may have filled. */
const SMALL_INPUT_BYTES = 512 * 1024;
/** @limit The time to cut or to redact one result | `outcome_unknown`, and none of the result is passed on */
const FILTER_TIMEOUT_MS = 120_000;
/** @limit The time for one `find` or `path` in a cut result | It is stopped, with an error that says what to try */
const QUERY_TIMEOUT_MS = 10_000;
/** @limit The time that a very large result waits for the process to shrink, before it is cut or redacted | It goes ahead */
const SHRINK_TIMEOUT_MS = 2000;
const SHRINK_POLL_MS = 200;
const WATCH_MS = 10;

/** In the compiled program, the worker is a second entry point, under its path from src/. */
const WORKER_URL = new URL(Bun.isStandaloneExecutable ? "./gateway/results/worker.js" : "./worker.ts", import.meta.url);

// With copies and garbage, the process grows by up to these multiples of a result. A redacted one may then be cut too.
/** @limit How many times a result to cut must fit into `limits.memory` less 128 MiB | `outcome_unknown`, and none of the result is passed on */
const CUT_PEAK = 6;
/** @limit The same for a result to redact | `outcome_unknown`, and none of the result is passed on */
const REDACT_PEAK = 12;
const PEAK: Partial<Record<keyof Jobs, number>> = { cut: CUT_PEAK, redact: REDACT_PEAK };

/** A job that was not finished, for want of time or memory. */
export class JobRefused extends Error {}

const abandoned = (): JobRefused => new JobRefused("its call was cancelled");

/** For a filter's job: what could not be filtered must not leave. */
export function withhold(cause: unknown): never {
  if (!(cause instanceof JobRefused)) throw cause;
  const detail = `its result could not be redacted or cut, since ${cause.message}. Check its effect before you ask for less, or tell the user.`;
  throw CallError.refused(new Refusal({ reason: "outcome_unknown", ran: "yes", detail }), cause);
}

/** Each has workers of its own, so that no result waits for a caller's query, nor a small result for a large one. */
const WORKERS = { queries: 2, large: 2, small: 1 };
type Lane = keyof typeof WORKERS;

interface Job {
  lane: Lane;
  reservation: Reservation;
  bytes: number;
  /** A cut goes before other jobs, since it frees its result, and that result's form before redaction. */
  isFirst: boolean;
  start(): void;
}

const callerOf = (job: Job): string => job.reservation.consumer;

/** A JSONPath can multiply what it selects, so its memory does not follow from its input. The process is watched instead. */
function watchMemory(stop: (reason: JobRefused) => void): () => void {
  const ceiling = Math.max(memory.limit * 0.9, process.memoryUsage.rss() + memory.limit * 0.05);
  return every(WATCH_MS, () => {
    if (process.memoryUsage.rss() > ceiling) stop(new JobRefused("it took too much memory (limits.memory)"));
  });
}

/** What earlier jobs left may still be in the process: garbage, and kept results on their way to disk. */
function processHasRoom(bytes: number): boolean {
  const fits = (): boolean => process.memoryUsage.rss() + bytes <= memory.limit;
  if (!fits()) memory.collectIfScarce();
  return fits();
}

/** In each lane a caller has one job running at a time, and callers take turns. */
export class JobQueue {
  readonly #waiting = new Set<Job>();
  readonly #running = new Set<Job>();
  readonly #idle = new Map<Worker, Timer>();

  /**
   * `input` is copied for the job, unless it is shared bytes, as a query's is. Rejects with `JobRefused` when its time is
   * up, the input is too large, or it is cancelled.
   */
  async run<Name extends keyof Jobs>(
    caller: string,
    name: Name,
    input: Payload | SharedArrayBuffer,
    options: Parameters<Jobs[Name]>[1],
    cancellation?: Cancellation,
  ): Promise<Awaited<ReturnType<Jobs[Name]>>> {
    const isShared = input instanceof SharedArrayBuffer;
    const size = isShared ? input.byteLength : byteLengthOf(input);
    if (size * (PEAK[name] ?? 0) > usableOf(memory.limit))
      throw new JobRefused("it is too large for the memory (limits.memory)");
    const reservation = memory.reserve(caller, "results");
    if (!isShared) reservation.add(size);
    const { promise: turn, resolve: start, reject } = Promise.withResolvers<void>();
    const lane = isShared ? "queries" : size > SMALL_INPUT_BYTES ? "large" : "small";
    const job: Job = { lane, reservation, bytes: size * copiesFor(name), isFirst: name === "cut", start };
    cancellation?.onCancel(() => reject(abandoned()));
    this.#waiting.add(job);
    this.#startWaiting();
    try {
      await turn;
      await nextSlice();
      if (lane === "large" && job.bytes > memory.capacity / 2)
        await until(() => processHasRoom(job.bytes), Date.now() + SHRINK_TIMEOUT_MS, SHRINK_POLL_MS);
      const bytes = isShared ? new Uint8Array(input) : bytesOf(input);
      return (await this.#runOnWorker({ name, bytes, options }, cancellation)) as Awaited<ReturnType<Jobs[Name]>>;
    } finally {
      reservation.release();
      this.#waiting.delete(job);
      if (this.#running.delete(job)) this.#moveToBack(caller);
      this.#startWaiting();
    }
  }

  close(): void {
    for (const worker of this.#idle.keys()) this.#takeIdle(worker).terminate();
  }

  #moveToBack(caller: string): void {
    for (const job of [...this.#waiting].filter((one) => callerOf(one) === caller)) {
      this.#waiting.delete(job);
      this.#waiting.add(job);
    }
  }

  #startWaiting(): void {
    for (const job of [...this.#waiting].sort((a, b) => Number(b.isFirst) - Number(a.isFirst))) {
      const { lane, reservation, bytes } = job;
      const beside = [...this.#running].filter((other) => other.lane === lane);
      if (beside.length === WORKERS[lane] || beside.some((other) => callerOf(other) === callerOf(job))) continue;
      // Its input is in memory already, and leaves only through the job, so one always runs.
      if (beside.length === 0 || bytes <= SMALL_INPUT_BYTES * copiesFor("redact")) reservation.add(bytes);
      else if (!reservation.take(bytes)) continue;
      this.#waiting.delete(job);
      this.#running.add(job);
      job.start();
    }
  }

  #takeIdle(worker: Worker): Worker {
    clearTimeout(this.#idle.get(worker));
    this.#idle.delete(worker);
    return worker;
  }

  async #runOnWorker(
    message: { name: keyof Jobs; bytes: Uint8Array; options: object },
    cancellation: Cancellation | undefined,
  ): Promise<unknown> {
    const [idle] = this.#idle.keys();
    const worker = idle ? this.#takeIdle(idle) : new Worker(WORKER_URL, { ref: false, smol: true });
    const { buffer, length } = message.bytes;
    const isQuery = buffer instanceof SharedArrayBuffer;
    const timeoutMs = isQuery ? QUERY_TIMEOUT_MS : FILTER_TIMEOUT_MS;
    const { promise, resolve, reject } = Promise.withResolvers<{ output?: unknown; error?: string }>();
    const timer = setTimeout(() => reject(new JobRefused(`it took more than ${timeoutMs / 1000} s`)), timeoutMs);
    const stopWatching = message.name === "select" ? watchMemory(reject) : undefined;
    cancellation?.onCancel(() => reject(abandoned()));
    worker.onmessage = ({ data }) => resolve(data);
    worker.onerror = ({ message }) => reject(new Error(message));
    try {
      worker.postMessage(message, isQuery ? [] : [buffer]);
      const { output, error } = await promise;
      if (error !== undefined) throw new Error(error);
      if (length > SMALL_INPUT_BYTES && process.memoryUsage.rss() > memory.limit / 2) worker.terminate();
      else this.#idle.set(worker, setTimeout(() => this.#takeIdle(worker).terminate(), IDLE_MS).unref());
      return output;
    } catch (error) {
      worker.terminate();
      throw error;
    } finally {
      clearTimeout(timer);
      stopWatching?.();
    }
  }
}

/** A job's JSON as a result, scanned in slices. */
export async function resultOf(json: Uint8Array): Promise<Result> {
  if (json.length < LARGE_FROM) {
    const text = Buffer.from(json).toString();
    return new Result(JSON.parse(text), text);
  }
  const scanner = await scanInSlices([Buffer.from(json.buffer, json.byteOffset, json.length)]);
  return Result.from(scanner.finish().skeleton());
}
