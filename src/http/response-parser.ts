import { fieldName } from "./field-name.ts";

export interface ResponseSink {
  /** The response to HEAD has the headers of a body, and no body. */
  readonly isHead?: boolean;
  head(status: number, headers: Record<string, string>): void;
  data(chunk: Buffer): void;
}

// Also of the trailers, and of one chunk-size line.
/** @limit Headers of an upstream's reply | `outcome_unknown` */
const MAX_HEAD_BYTES = 64 * 1024;
/** Lines are decoded together, this many bytes at a time: decoding costs by the call more than by the byte. */
const WINDOW_BYTES = 512;

// A line is read where it stands in the decoded text, since a copy of it would be garbage to collect.
const EMPTY_LINE = /\r?\n/y;
const STATUS_LINE = /HTTP\/1\.[01] [1-9]\d\d(?: |\r?\n)/y;
const FIELD_LINE = /[^:\n]+:[\t -~\x80-\xff]*\r?\n/y;
const CHUNK_SIZE = /[0-9a-f]{1,13}[ \t]*(?:;|\r?\n)/iy;
// RFC 9110 section 8.6 lets a repeated content-length stand when every value is the same.
const CONTENT_LENGTH = /^(\d{1,15})(?:, ?\1)*$/;

type State = "status" | "field" | "body" | "size" | "chunk" | "chunk-end" | "trailer" | "until-close" | "done";

function isAt(pattern: RegExp, text: string, start: number): boolean {
  pattern.lastIndex = start;
  return pattern.test(text);
}

/** Undefined unless the whole line is a valid field. */
function nameOf(text: string, start: number): string | undefined {
  return isAt(FIELD_LINE, text, start) ? fieldName(text.slice(start, text.indexOf(":", start))) : undefined;
}

function trimmed(text: string, from: number, to: number): string {
  let [start, end] = [from, to];
  while (start < end && text.charCodeAt(start) <= 32) start++;
  while (start < end && text.charCodeAt(end - 1) <= 32) end--;
  return text.slice(start, end);
}

/** Reads one HTTP/1.x response (RFC 9112), however its bytes are split. Body bytes are passed on without a copy. */
export class ResponseParser {
  /** Why the reply is malformed. Once it is set, nothing more is read. */
  error: string | undefined;
  /** Whether another request may follow this reply on its connection. */
  reusable = false;
  /** The server chooses the names, so none may be inherited. */
  headers: Record<string, string> = Object.create(null);
  status = 0;
  private state: State = "status";
  private http10 = false;
  private partialLine = "";
  private bytesLeft = MAX_HEAD_BYTES;
  private remaining = 0;

  constructor(private readonly sink: ResponseSink) {}

  get done(): boolean {
    return this.state === "done";
  }

  /** True in a body that has no length, which the server ends by closing the connection. */
  get endsAtClose(): boolean {
    return this.state === "until-close";
  }

  private get wantsLine(): boolean {
    const { state } = this;
    return state !== "body" && state !== "chunk" && state !== "until-close" && state !== "done";
  }

  feed(bytes: Buffer): void {
    let at = 0;
    while (at < bytes.length && this.error === undefined) {
      if (this.state === "done") {
        this.reusable = false;
        return;
      }
      at = this.wantsLine ? this.readLines(bytes, at) : this.readBody(bytes, at);
    }
  }

  private readBody(bytes: Buffer, from: number): number {
    const length = Math.min(this.remaining, bytes.length - from);
    this.remaining -= length;
    if (this.remaining === 0) this.enter(this.state === "chunk" ? "chunk-end" : "done");
    this.sink.data(bytes.subarray(from, from + length));
    return from + length;
  }

  private readLines(bytes: Buffer, from: number): number {
    const text = bytes.toString("latin1", from, from + WINDOW_BYTES);
    let at = 0;
    while (at < text.length && this.wantsLine && this.error === undefined) {
      const newline = text.indexOf("\n", at);
      const next = newline < 0 ? text.length : newline + 1;
      this.bytesLeft -= next - at;
      if (this.bytesLeft < 0) this.error = `headers are over ${MAX_HEAD_BYTES / 1024} KiB`;
      else if (newline < 0) this.partialLine += text.slice(at);
      else if (this.partialLine === "") this.error = this.parseLine(text, at, next);
      else {
        const line = this.partialLine + text.slice(at, next);
        this.partialLine = "";
        this.error = this.parseLine(line, 0, line.length);
      }
      at = next;
    }
    return from + at;
  }

  private enter(state: State): undefined {
    this.state = state;
    this.bytesLeft = MAX_HEAD_BYTES;
  }

  /** Returns what is wrong with the line, if anything. `end` is after its line feed. */
  private parseLine(text: string, start: number, end: number): string | undefined {
    const isEmpty = end - start <= 2 && isAt(EMPTY_LINE, text, start);
    switch (this.state) {
      case "status":
        if (!isAt(STATUS_LINE, text, start)) return "not HTTP/1.1";
        this.http10 = text[start + 7] === "0";
        this.status = Number(text.slice(start + 9, start + 12));
        return this.enter("field");
      case "field":
        return isEmpty ? this.endHead() : this.parseField(text, start, end);
      case "size":
        if (!isAt(CHUNK_SIZE, text, start)) return "bad chunk size";
        this.remaining = Number.parseInt(text.slice(start, end), 16);
        return this.enter(this.remaining === 0 ? "trailer" : "chunk");
      case "chunk-end":
        return isEmpty ? this.enter("size") : "a chunk is longer than its size";
      default:
        if (isEmpty) return this.enter("done");
        return nameOf(text, start) === undefined ? "bad trailer" : undefined;
    }
  }

  private parseField(text: string, start: number, end: number): string | undefined {
    const name = nameOf(text, start);
    if (name === undefined) return "bad header";
    const value = trimmed(text, start + name.length + 1, end);
    // A cookie's date holds a comma (RFC 9110 section 5.3).
    const separator = name === "set-cookie" ? "\n" : ", ";
    const earlier = this.headers[name];
    this.headers[name] = earlier === undefined ? value : earlier + separator + value;
    return undefined;
  }

  private endHead(): string | undefined {
    const { status, headers } = this;
    if (status === 101) return "an upgrade that was not asked for";
    if (status < 200) {
      this.headers = Object.create(null);
      return this.enter("status");
    }
    const error = this.enterBody();
    if (error !== undefined) return error;
    const { connection } = headers;
    const persistent = connection
      ? !/\bclose\b/i.test(connection) && (!this.http10 || /\bkeep-alive\b/i.test(connection))
      : !this.http10;
    this.reusable = persistent && !this.endsAtClose;
    this.sink.head(status, headers);
    return undefined;
  }

  private enterBody(): string | undefined {
    if (this.sink.isHead || this.status === 204 || this.status === 304) return this.enter("done");
    const coding = this.headers["transfer-encoding"];
    const length = this.headers["content-length"];
    if (coding !== undefined) {
      // RFC 9112 section 6.3: the two together are how one reply is smuggled inside another.
      if (length !== undefined) return "both transfer-encoding and content-length";
      return coding.toLowerCase() === "chunked" ? this.enter("size") : "unsupported transfer-encoding";
    }
    if (length === undefined) {
      this.remaining = Number.POSITIVE_INFINITY;
      return this.enter("until-close");
    }
    if (!CONTENT_LENGTH.test(length)) return "bad content-length";
    this.remaining = Number.parseInt(length, 10);
    return this.enter(this.remaining === 0 ? "done" : "body");
  }
}
