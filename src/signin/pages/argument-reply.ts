import type { Approvals } from "../../gateway/approvals/approvals.ts";
import type { ApprovalRequest } from "../../gateway/approvals/request.ts";
import { memory, type Reservation } from "../../runtime/memory.ts";
import { randomId } from "../../runtime/random-id.ts";
import { SerialQueue } from "../../runtime/serial-queue.ts";
import { nextSlice } from "../../runtime/waiting.ts";

export const NO_ROOM = "There is no room for the arguments in memory just now (limits.memory). Try again shortly.";

/** What Bun keeps of a reply that is not read. */
const BUFFERED_BYTES = 512 * 1024;
const LARGE_BYTES = 2 ** 20;

/** Opening a stored call makes several copies, so one is opened at a time. Readers take turns at that. */
const [ofReader, opening] = [new SerialQueue<string>(), new SerialQueue<"all">()];

interface Format {
  /** What stands around a mark. */
  quote: string;
  /** Writes one call's arguments, given as JSON, a millisecond or two of work at a time. */
  parts(json: Buffer): Iterable<string | Buffer>;
  /** What a reply ends with if its room has gone to someone else. */
  cutShort: string;
}

/**
 * A reply with the arguments of held calls. It is made with `mark` in their places, and they are written as it is read.
 * Until then they count against `limits.memory`, as an unread reply of its reader.
 */
export class ArgumentReply {
  readonly mark = randomId();
  readonly #reservation: Reservation;
  #placed: Buffer[] = [];
  #parts: Iterator<string | Buffer> | undefined;
  #isOver = false;

  constructor(private readonly reader: string) {
    this.#reservation = memory.reserve(reader, "replies", () => this.#release());
  }

  /** After `placed`, the reply must have one more `mark`. Only within `respond`. */
  async place(approvals: Approvals, request: ApprovalRequest): Promise<"placed" | "gone" | "no room"> {
    if (request.bytes === 0) return "gone";
    const bytes = request.bytes + (this.#reservation.bytes === 0 ? BUFFERED_BYTES : 0);
    if (this.#isOver || memory.isBehind(this.reader) || !this.#reservation.take(bytes)) return "no room";
    const open = async () => {
      if (this.#isOver) return undefined;
      const json = await approvals.argumentsJson(request);
      if (request.bytes > LARGE_BYTES) memory.collectIfScarce();
      return json;
    };
    const json = await ofReader.run(this.reader, () => opening.run("all", open));
    if (this.#isOver) return "no room";
    if (!json) return "gone";
    this.#placed.push(json);
    this.#reservation.readAt = performance.now();
    return "placed";
  }

  async respond(format: Format, make: () => Promise<Response>, request?: Request): Promise<Response> {
    const release = () => this.#release();
    if (request?.signal.aborted) release();
    request?.signal.addEventListener("abort", release);
    let isStreamed = false;
    try {
      const made = await make();
      if (!this.#isOver && (this.#placed.length === 0 || request?.method === "HEAD")) return made;
      const text = await made.text();
      if (!text.includes(this.mark)) return new Response(text, made);
      if (this.#isOver) return new Response(NO_ROOM, { status: 503 });
      this.#reservation.add(text.length);
      this.#parts = filled(text.split(format.quote + this.mark + format.quote), this.#placed, format);
      isStreamed = true;
      return new Response(this.#body(format), made);
    } finally {
      if (!isStreamed) release();
    }
  }

  #body({ cutShort }: Format): ReadableStream {
    let isCancelled = false;
    const source: Bun.UnderlyingSource<Uint8Array> = {
      pull: async (controller) => {
        await nextSlice();
        if (isCancelled) return;
        this.#reservation.readAt = performance.now();
        const part = this.#parts?.next();
        if (!part?.done) controller.enqueue(Buffer.from(part?.value ?? cutShort));
        if (part && !part.done) return;
        controller.close();
        this.#release();
      },
      cancel: () => {
        isCancelled = true;
        this.#release();
      },
    };
    return new ReadableStream(source, { highWaterMark: 0 });
  }

  #release(): void {
    this.#isOver = true;
    [this.#placed, this.#parts] = [[], undefined];
    this.#reservation.release();
  }
}

function* filled(texts: string[], placed: Buffer[], format: Format): Generator<string | Buffer> {
  for (const [at, text] of texts.entries()) {
    yield text;
    const json = placed[at];
    if (json) yield* format.parts(json);
  }
}

export function* subarraysOf(bytes: Buffer, size: number): Generator<Buffer> {
  for (let at = 0; at < bytes.length; at += size) yield bytes.subarray(at, at + size);
}

export const JSON_FORMAT: Format = {
  quote: '"',
  parts: (json) => subarraysOf(json, BUFFERED_BYTES / 2),
  cutShort: "\n",
};
