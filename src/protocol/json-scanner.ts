import { ChunkList } from "../runtime/chunk-list.ts";
import { bufferOf, type Payload, piecesOf } from "../runtime/payload.ts";
import { slicesOf } from "../runtime/yielding.ts";
import { TooDeep } from "./json.ts";
import { opens } from "./json-spans.ts";
import * as tokens from "./json-tokens.ts";
import { Bulk, MARKER_BYTES } from "./large-json.ts";

// The compiler folds a module's own constants, and looks up those that it imports at each use.
const { PART_BYTES, part, isDigit, loadPart, skipEscapedText, skipLiteral, skipNumber, skipPlainText, skipSpace } =
  tokens;
const [QUOTE, COMMA, COLON, OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [...Buffer.from('",:[]{}')];

/** A member's value is bulk when it is longer than this, not counting the bulk inside it. */
const BULK_FROM = 1024;
const BATCH_BYTES = 64 * 1024;

/** Where a part ends in a number or after a bracket, more digits or spaces than these change nothing in the syntax. */
const REPEATS = /(\d{4})\d+|([ \t\r\n])[ \t\r\n]+/g;
const MAX_TOKEN = "-1234.1234e+1234".length;
/** Section 8.1 lets a text start with U+FEFF, as `TextDecoder` does for a small message. */
const BYTE_ORDER_MARK = "\xef\xbb\xbf";
/** Not `Infinity`, for which the scanner would be compiled again. */
const ANY_DEPTH = 2 ** 31 - 1;
const ONE_SPACE = Buffer.from(" ");

/** In the order in which they follow each other in a member. */
const [BEFORE_KEY, IN_KEY, BEFORE_COLON, BEFORE_VALUE, IN_STRING, AFTER_VALUE] = [0, 1, 2, 3, 4, 5];

/**
 * The compiler leaves out the steps that have not run yet, and takes 50 ms to start again for each that then does. So
 * the first scan is of a text that takes them all.
 */
const EVERY_STEP = String.raw`[[-1.5e+3,10,0,1E2],{ "\n" : [ true , false,null,"\u00e9\n",{},[ ]],"a":"${" ".repeat(BULK_FROM)}"},1]`;
let hasScanned = false;

/** Checks the syntax of JSON (RFC 8259) as its bytes arrive, and finds its bulk. It builds no values. */
export class JsonScanner {
  readonly bytes = new ChunkList();
  /** Where the text is an array: its elements so far, in runs of about `BATCH_BYTES` with the commas between them. */
  readonly batches: Bulk[] = [];
  #error: Error | undefined;
  #state = BEFORE_VALUE;
  /** In Latin-1, the last bytes, which are no token yet. They are scanned again with the next. */
  #rest = "";
  /** An empty array counts as two. */
  #values = 1;
  #depth = 0;
  /** In an object, where the value of its current member starts. In an array, `~` where its batch starts. */
  #start = 0;
  #valuesBefore = 0;
  /** Those two for each value around the current one. */
  readonly #outer = Array.of(0);
  /** The bulk found so far that is inside no other. */
  readonly #bulk: Bulk[] = [];

  constructor(private readonly maxDepth: number) {
    if (hasScanned) return;
    hasScanned = true;
    scanJson(EVERY_STEP);
  }

  get values(): number {
    return this.#values;
  }

  /** Keeps the bytes, which must not change afterwards. */
  push(bytes: Buffer): void {
    const offset = this.bytes.length;
    this.bytes.push(bytes);
    for (let at = 0; at < bytes.length && !this.#error; at += PART_BYTES) this.#read(bytes, at, offset + at, MAX_TOKEN);
  }

  /** The whole text. Throws a `SyntaxError` or `TooDeep`. */
  finish(): Bulk {
    if (this.#rest && !this.#error) this.#read(ONE_SPACE, 0, this.bytes.length, 0);
    if (this.#error) throw this.#error;
    if (this.#depth > 0 || this.#state !== AFTER_VALUE) throw new SyntaxError("Unexpected end");
    return new Bulk(this.bytes, 0, this.bytes.length, this.#values, this.#bulk);
  }

  /** Scans one part of the bytes, of which up to `maxRest` may be left for the next. */
  #read(bytes: Buffer, from: number, position: number, maxRest: number): void {
    const offset = position - this.#rest.length;
    const end = loadPart(this.#rest, bytes, from);
    const hasMark = offset === 0 && part.toString("latin1", 0, 3) === BYTE_ORDER_MARK;
    const stop = this.#scan(hasMark ? 3 : 0, end, offset);
    this.#rest = part.toString("latin1", stop, end).replace(REPEATS, "$1$2");
    if (this.#depth === this.maxDepth && this.#state === BEFORE_VALUE && opens(part[stop]))
      this.#error = new TooDeep(this.maxDepth);
    else if (this.#rest.length > maxRest)
      this.#error = new SyntaxError(`Unexpected character at byte ${offset + stop}`);
  }

  /**
   * Returns the start of the first token that is wrong or not whole, or the end. Each step runs on into the one that
   * usually follows, so `state` is seldom looked at.
   */
  #scan(from: number, end: number, offset: number): number {
    // One declaration each: destructuring an array here makes the loop up to three times slower.
    const { maxDepth } = this;
    const outer = this.#outer;
    let state = this.#state;
    let depth = this.#depth;
    let values = this.#values;
    let start = this.#start;
    let before = this.#valuesBefore;
    let at = from;
    for (;;) {
      if (state < BEFORE_VALUE) {
        if (state === BEFORE_KEY) {
          if (part[at] !== QUOTE) {
            at = skipSpace(at);
            if (part[at] !== QUOTE) break;
          }
          at++;
        }
        if (state !== BEFORE_COLON) {
          state = IN_KEY;
          at = skipPlainText(at);
          if (part[at] !== QUOTE) {
            at = skipEscapedText(at);
            if (part[at] !== QUOTE) break;
          }
          at++;
        }
        state = BEFORE_COLON;
        if (part[at] !== COLON) {
          at = skipSpace(at);
          if (part[at] !== COLON) break;
        }
        start = offset + ++at;
        before = values++;
        state = BEFORE_VALUE;
      }
      if (state === BEFORE_VALUE) {
        if ((part[at] as number) <= 32) at = skipSpace(at);
        const first = part[at] as number;
        if (first === QUOTE) {
          at++;
          state = IN_STRING;
        } else if (first === OPEN_BRACE || first === OPEN_BRACKET) {
          const inside = (part[at + 1] as number) <= 32 ? skipSpace(at + 1) : at + 1;
          // Until the next token has come, it is not known whether the value is empty.
          if (inside === end || depth === maxDepth) break;
          if (first === OPEN_BRACKET) values++;
          if (part[inside] === first + 2) at = inside + 1;
          else {
            outer.push(start, before);
            depth++;
            start = first === OPEN_BRACE ? offset + inside : ~(offset + inside);
            before = values - 1;
            state = first === OPEN_BRACE ? BEFORE_KEY : BEFORE_VALUE;
            at = inside;
            continue;
          }
        } else {
          let after: number;
          if (first > 57) after = skipLiteral(at);
          else {
            // A list of numbers is a third quicker in a loop of its own.
            for (; ; values++, at = after + 1) {
              after = skipNumber(at);
              if (start > 0 || depth < 2 || after < 0 || part[after] !== COMMA || !isDigit(part[after + 1] as number))
                break;
            }
          }
          if (after < 0 || after === end) break;
          at = after;
        }
      }
      if (state === IN_STRING) {
        at = skipPlainText(at);
        if (part[at] !== QUOTE) {
          at = skipEscapedText(at);
          if (part[at] !== QUOTE) break;
        }
        at++;
      }
      state = AFTER_VALUE;
      if ((part[at] as number) <= 32) at = skipSpace(at);
      const next = part[at];
      if (start > 0) {
        if (next !== COMMA && next !== CLOSE_BRACE) break;
        if (offset + at - start > BULK_FROM) this.#endLongMember(start, offset + at, values - before);
        if (next === COMMA) state = BEFORE_KEY;
      } else {
        if (depth === 0 || (next !== COMMA && next !== CLOSE_BRACKET)) break;
        if (depth === 1 && (next !== COMMA || offset + at - ~start > BATCH_BYTES)) {
          this.#endBatch(~start, offset + at, values - before);
          start = ~(offset + at + 1);
          before = values;
        }
        if (next === COMMA) {
          values++;
          state = BEFORE_VALUE;
        }
      }
      at++;
      if (next === COMMA) continue;
      depth--;
      before = outer.pop() as number;
      start = outer.pop() as number;
    }
    this.#start = start;
    this.#valuesBefore = before;
    this.#state = state;
    this.#depth = depth;
    this.#values = values;
    return at;
  }

  #endBatch(start: number, end: number, values: number): void {
    const inner = this.#bulk.slice(this.#bulk.findLastIndex((bulk) => bulk.start < start) + 1);
    this.batches.push(new Bulk(this.bytes, start, end, values, inner));
  }

  #endLongMember(start: number, end: number, values: number): void {
    const found = this.#bulk;
    let [first, ownBytes] = [found.length, end - start];
    for (let inner = found[first - 1]; inner && inner.start >= start; inner = found[--first - 1])
      ownBytes -= inner.size - MARKER_BYTES;
    if (ownBytes > BULK_FROM) found.push(new Bulk(this.bytes, start, end, values, found.splice(first)));
  }
}

/** For JSON that is here whole already. */
export function scanJson(json: Payload, maxDepth = ANY_DEPTH): JsonScanner {
  const scanner = new JsonScanner(maxDepth);
  for (const piece of piecesOf(json)) scanner.push(bufferOf(piece));
  return scanner;
}

/** The same, with turns for other calls. */
export async function scanInSlices(json: Payload): Promise<JsonScanner> {
  const scanner = new JsonScanner(ANY_DEPTH);
  for await (const slice of slicesOf(json)) scanner.push(slice);
  return scanner;
}
