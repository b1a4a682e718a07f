import type { Limits } from "../../../config/schema.ts";
import { JsonScanner } from "../../../protocol/json-scanner.ts";
import { LARGE_FROM, type Skeleton, ValueAllowance } from "../../../protocol/large-json.ts";
import { memory, type Reservation } from "../../../runtime/memory.ts";
import { nextSlice } from "../../../runtime/waiting.ts";

/** About where `JSON.stringify` runs out of stack. */
const MAX_DEPTH = 10_000;
const END_BYTES = 4096;
const SLICE_BYTES = 256 * 1024;
const utf8 = new TextDecoder();

export interface LargeMessage {
  json: Skeleton;
  allowance: ValueAllowance;
}

/** From an upstream. A large message that cannot be used is the text of its two ends, joined by a NUL. */
export type Received = string | LargeMessage;

/** Without the bulk of a large message. */
export const textAround = (message: Received): string => (typeof message === "string" ? message : message.json.text);

/** Collects an upstream's messages, one at a time. A large one is scanned as it arrives, and counts as memory. */
export class MessageBuffer {
  size = 0;
  #parts: Buffer[] = [];
  #large: { scanner: JsonScanner | undefined; start: string; end: Buffer } | undefined;
  #reservation: Reservation | undefined;
  #reserved = 0;
  #waiting: Promise<void> | undefined;
  #sinceSlice = 0;

  constructor(
    /** The caller, or the upstream where callers share the stream. */
    private readonly consumer: string,
    private readonly limits: () => Pick<Limits, "resultSize" | "jsonValues">,
  ) {}

  get isTooLong(): boolean {
    return this.size > this.limits().resultSize;
  }

  /** Whether these many bytes, if they end a message, are all of it and may be text. */
  isSmallAndWhole(size: number): boolean {
    return this.size === 0 && size < LARGE_FROM && size <= this.limits().resultSize;
  }

  /** Asks for room for a message of this size. */
  expect(size: number): void {
    if (size < LARGE_FROM || size <= this.#reserved) return;
    this.#reservation ??= memory.reserve(this.consumer, "results");
    this.#waiting = this.#reservation.wait(size - this.#reserved);
    this.#reserved = size;
  }

  /** Of a message that is too long, only the ends are kept. */
  push(bytes: Buffer): void {
    this.size += bytes.length;
    this.#sinceSlice += bytes.length;
    if (!this.#large) {
      this.#parts.push(bytes);
      if (this.size < LARGE_FROM) return;
    }
    const chunk = this.#large ? bytes : Buffer.concat(this.#parts.splice(0));
    this.#large ??= { scanner: new JsonScanner(MAX_DEPTH), start: chunk.toString("utf8", 0, END_BYTES), end: chunk };
    const large = this.#large;
    large.end = chunk.length >= END_BYTES ? chunk : Buffer.concat([large.end.subarray(-END_BYTES), chunk]);
    if (this.isTooLong) {
      large.scanner = undefined;
      this.release();
    } else if (large.scanner) {
      large.scanner.push(chunk);
      this.expect(this.size);
    }
  }

  /** What to wait for before reading on, if anything: room for the message, or other calls' turn. */
  pause(): Promise<void> | undefined {
    const waiting = this.#waiting;
    this.#waiting = undefined;
    if (waiting || this.#sinceSlice < SLICE_BYTES) return waiting;
    this.#sinceSlice = 0;
    return nextSlice();
  }

  /** The message, after which the next begins. */
  take(): Received {
    const [parts, large] = [this.#parts, this.#large];
    this.#parts = [];
    this.#large = undefined;
    this.size = 0;
    this.release();
    if (!large) return utf8.decode(parts.length === 1 ? parts[0] : Buffer.concat(parts));
    const allowance = new ValueAllowance(this.limits().jsonValues);
    try {
      if (large.scanner) return { json: large.scanner.finish().skeleton(allowance), allowance };
    } catch {
      // Its ends tell which request it answers.
    }
    return `${large.start}\0${large.end.subarray(-END_BYTES)}`;
  }

  release(): void {
    if (this.#reserved === 0) return;
    this.#reservation?.release();
    this.#reserved = 0;
  }
}
