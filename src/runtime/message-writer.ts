import type { FileSink } from "bun";
import { bytesOf, onOneLine, type Payload } from "./payload.ts";

/** Above this, a message is worth a write of its own. */
const BATCH_BYTES = 64 * 1024;

/** Writes JSON to a pipe, one message a line. Those that are made together share one system call, and one waking of the reader. */
export class MessageWriter {
  /** Bytes, or characters of text, that the pipe has not taken yet. */
  backlog = 0;
  /** Whether the backlog waits for the reader, and not just for the end of this turn. */
  isBlocked = false;
  readonly #queue: (string | Buffer)[] = [];
  #writing: Promise<void> | undefined;
  #hasFailed = false;

  constructor(
    private readonly sink: FileSink,
    /** The reader has closed its end. Nothing more is written. */
    private readonly onFailure: () => void,
    private readonly onBacklogChange?: (change: number) => void,
  ) {}

  /** Resolves once there is no backlog. */
  async flushed(): Promise<void> {
    await this.#writing;
  }

  write(message: Payload): void {
    if (this.#hasFailed) return;
    const pieces = onOneLine(message);
    const line = typeof message === "string" ? `${pieces[0]}\n` : bytesOf([...pieces, "\n"]);
    const last = this.#queue.at(-1);
    if (typeof line === "string" && typeof last === "string" && last.length + line.length <= BATCH_BYTES)
      this.#queue[this.#queue.length - 1] += line;
    else this.#queue.push(line);
    this.#count(line.length);
    this.#writing ??= Promise.resolve().then(() => this.#writeQueue());
  }

  #count(change: number): void {
    this.backlog += change;
    this.onBacklogChange?.(change);
  }

  async #writeQueue(): Promise<void> {
    try {
      while (this.#queue.length > 0) {
        for (const lines of this.#queue.splice(0)) {
          const steps = [this.sink.write(lines), this.sink.flush()];
          this.isBlocked = steps.some((step) => step instanceof Promise);
          if (this.isBlocked) await Promise.all(steps);
          this.#count(-lines.length);
        }
      }
    } catch {
      this.#hasFailed = true;
      this.#queue.length = 0;
      this.#count(-this.backlog);
      this.onFailure();
    }
    this.isBlocked = false;
    this.#writing = undefined;
  }
}
