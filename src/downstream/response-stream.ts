import { memory, type Reservation } from "../runtime/memory.ts";
import type { Pieces } from "../runtime/payload.ts";
import type { AuthenticatedRequest } from "./request.ts";

/** What is handed to Bun at a time. Bun copies what the socket does not take, where no limit sees it. */
const MAX_WRITE = 256 * 1024;

const isHighSurrogate = (code: number): boolean => code >> 10 === 0x36;

/**
 * A response that is written as fast as the client reads it, and counts what is left against the memory limit. It is
 * pulled, since Bun's `enqueue` does not notice a slow reader.
 */
export class ResponseStream {
  readonly response: Response;
  readonly #unread: Reservation;
  /** In reverse order, so that each piece is let go when it is written. */
  #writing: (string | Buffer)[] = [];
  #queue: (string | Buffer)[] = [];
  #wake: (() => void) | undefined;
  #ending = false;
  #cancelled = false;
  #closed = false;

  /** `onClose` gets true if the stream was aborted, false if it ended with everything sent. */
  constructor(
    private readonly incoming: AuthenticatedRequest,
    init: ResponseInit,
    private readonly onClose?: (aborted: boolean) => void,
  ) {
    const { caller, request } = incoming;
    this.#unread = memory.reserve(caller.id, "replies", () => this.abort());
    const source: Bun.UnderlyingSource<Uint8Array> = {
      pull: async (controller) => {
        if (this.backlog === 0 && !this.#ending) {
          await new Promise<void>((resolve) => {
            this.#wake = resolve;
          });
        }
        if (this.backlog > 0) controller.enqueue(this.#nextWrite());
        if (!this.#ending || this.backlog > 0 || this.#cancelled) return;
        controller.close();
        this.#finish(false);
      },
      cancel: () => {
        this.#cancelled = true;
        this.#drop();
      },
    };
    this.response = new Response(new ReadableStream(source, { highWaterMark: 0 }), init);
    if (request.signal.aborted) queueMicrotask(() => this.#drop());
    else request.signal.addEventListener("abort", () => this.#drop());
  }

  /** Bytes, or characters of text, that the client has not read yet. */
  get backlog(): number {
    return this.#unread.bytes;
  }

  /** Whether it takes nothing more. */
  get ending(): boolean {
    return this.#ending;
  }

  write(pieces: Pieces): void {
    if (this.#ending) return;
    let length = 0;
    for (const piece of pieces) {
      const last = this.#queue.at(-1);
      // Short texts are encoded together.
      if (typeof piece === "string" && typeof last === "string" && last.length + piece.length < MAX_WRITE / 4)
        this.#queue[this.#queue.length - 1] = last + piece;
      else this.#queue.push(piece);
      length += piece.length;
    }
    this.#unread.add(length);
    this.#wake?.();
  }

  #nextWrite(): Buffer {
    if (this.#writing.length === 0) [this.#writing, this.#queue] = [this.#queue.reverse(), []];
    const parts: Buffer[] = [];
    let length = 0;
    while (length < MAX_WRITE / 4) {
      const piece = this.#writing.pop();
      if (piece === undefined) break;
      const isText = typeof piece === "string";
      const cut = isText && isHighSurrogate(piece.charCodeAt(MAX_WRITE - 1)) ? MAX_WRITE - 1 : MAX_WRITE;
      if (piece.length > cut) this.#writing.push(isText ? piece.slice(cut) : piece.subarray(cut));
      parts.push(isText ? Buffer.from(piece.slice(0, cut)) : piece.subarray(0, cut));
      length += Math.min(cut, piece.length);
    }
    this.#unread.add(-length);
    return parts.length === 1 ? (parts[0] as Buffer) : Buffer.concat(parts);
  }

  /** Ends after what is queued. */
  end(): void {
    this.#ending = true;
    this.#wake?.();
  }

  /** For a client that has stopped reading: ends now, without what is queued, and closes the connection. */
  abort(): void {
    this.#drop();
    this.incoming.server.timeout(this.incoming.request, 1);
  }

  #drop(): void {
    [this.#writing, this.#queue] = [[], []];
    this.#unread.release();
    this.end();
    this.#finish(true);
  }

  #finish(aborted: boolean): void {
    if (this.#closed) return;
    this.#closed = true;
    this.onClose?.(aborted);
  }
}
