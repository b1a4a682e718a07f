import type { MessageBuffer, Received } from "./message-buffer.ts";

const LINE_FEED = Buffer.from("\n");
/** Of a line that is not data, such as an id, the rest is dropped. */
const MAX_FIELD = 16 * 1024;
const DATA = "data:";
const BYTE_ORDER_MARK = "\xef\xbb\xbf";

export interface ServerEvent {
  event: string | undefined;
  data: Received;
}

export interface EventListener {
  /** Must take the data from the buffer. */
  event(type: string | undefined): void;
  eventId(id: string): void;
  retry(ms: number): void;
}

/** Parses server-sent events (the HTML standard, section 9.2.6) as bytes, so that large data never becomes a string. */
export class EventParser {
  /** The current line, in Latin-1, for as long as it is not known to be data. */
  #line = "";
  #state: "field" | "before-data" | "data" = "field";
  #afterReturn = false;
  #isFirstLine = true;
  #hasData = false;
  #event: string | undefined;
  #id: string | undefined;

  constructor(
    private readonly data: MessageBuffer,
    private readonly listener: EventListener,
  ) {}

  feed(chunk: Buffer): void {
    let [feed, carriageReturn] = [chunk.indexOf(10), chunk.indexOf(13)];
    for (let at = 0; at < chunk.length; ) {
      if (this.#afterReturn && chunk[at] === 10) at++;
      this.#afterReturn = false;
      if (feed >= 0 && feed < at) feed = chunk.indexOf(10, at);
      if (carriageReturn >= 0 && carriageReturn < at) carriageReturn = chunk.indexOf(13, at);
      const end = Math.min(feed < 0 ? chunk.length : feed, carriageReturn < 0 ? chunk.length : carriageReturn);
      this.#read(chunk, at, end);
      if (end === chunk.length) return;
      this.#afterReturn = end === carriageReturn;
      this.#endLine();
      at = end + 1;
    }
  }

  #read(chunk: Buffer, from: number, end: number): void {
    let at = from;
    if (this.#state === "field" && at < end) at = this.#readField(chunk, at, end);
    if (at === end || this.#state === "field") return;
    if (this.#state === "before-data" && chunk[at] === 32) at++;
    this.#state = "data";
    this.data.push(chunk.subarray(at, end));
  }

  /** Returns where the data starts, if that is what the line turns out to be. */
  #readField(chunk: Buffer, from: number, end: number): number {
    let at = from;
    while (at < end && this.#line.length < DATA.length) {
      this.#line += String.fromCharCode(chunk[at++] as number);
      if (this.#isFirstLine && this.#line === BYTE_ORDER_MARK) [this.#line, this.#isFirstLine] = ["", false];
    }
    if (this.#line === DATA) this.#startData();
    else this.#line += chunk.toString("latin1", at, Math.min(end, at + MAX_FIELD - this.#line.length));
    return at;
  }

  #startData(): void {
    if (this.#hasData) this.data.push(LINE_FEED);
    this.#hasData = true;
    this.#state = "before-data";
  }

  #endLine(): void {
    const line = this.#line;
    if (line === "") this.#dispatch();
    else if (line === "data") this.#startData();
    else if (line === "event: message") this.#event = "message";
    else if (this.#state === "field") {
      const [, name, bytes = ""] = /^([^:]*):? ?(.*)/s.exec(line) ?? [];
      const value = Buffer.from(bytes, "latin1").toString();
      if (name === "event") this.#event = value || undefined;
      else if (name === "id" && !value.includes("\0")) this.#id = value;
      else if (name === "retry" && /^\d+$/.test(value)) this.listener.retry(Number(value));
    }
    this.#line = "";
    this.#state = "field";
    this.#isFirstLine = false;
  }

  #dispatch(): void {
    const event = this.#event;
    const id = this.#id;
    const hasData = this.#hasData;
    this.#event = this.#id = undefined;
    this.#hasData = false;
    if (id !== undefined) this.listener.eventId(id);
    if (hasData) this.listener.event(event);
  }
}
