// Finds the strings at given places in valid JSON of any size. It builds no values, and lets other calls pass.
import { bufferOf } from "../runtime/payload.ts";
import { eachYielding } from "../runtime/yielding.ts";
import * as tokens from "./json-tokens.ts";
import type { Skeleton } from "./large-json.ts";

const { PART_BYTES, part, loadPart, skipEscapedText, skipPlainText, skipSpace } = tokens;
const [QUOTE, COMMA, COLON, SLASH, BACKSLASH, OPEN_BRACE, CLOSE_BRACE] = [...Buffer.from('",:/\\{}')];
/** Room for a word of 20 characters, each of them escaped. */
const LOOKAHEAD = 128;
const ROW = 256;

/** Short ASCII words, which a string is compared with all at once, whatever it escapes. */
export class Words {
  /** After `find`, the offset in the part at which the word ends. */
  end = 0;
  /** For each row and byte: the offset of the next row, `~` the index of a word that ends there, or 0. */
  readonly #next: Int16Array;

  /** With `anyCase`, give the text in lower case. No word may begin with one that is a beginning. */
  constructor(words: { text: string; isBeginning?: boolean; anyCase?: boolean }[]) {
    this.#next = new Int16Array(ROW * words.reduce((rows, { text }) => rows + text.length, 1));
    let rows = 1;
    for (const [index, { text, isBeginning, anyCase }] of words.entries()) {
      const characters = [...text, ...(isBeginning ? [] : ['"'])];
      let row = 0;
      for (const [at, character] of characters.entries()) {
        const code = character.charCodeAt(0);
        const next = at === characters.length - 1 ? ~index : this.#next[row + code] || ROW * rows++;
        this.#next[row + code] = next;
        if (anyCase) this.#next[row + character.toUpperCase().charCodeAt(0)] = next;
        row = next;
      }
    }
  }

  /** The index of the word that fits the string whose text starts here in the part, or -1. */
  find(from: number): number {
    const table = this.#next;
    let at = from;
    let row = 0;
    do {
      let code = part[at++] as number;
      if (code === BACKSLASH) {
        code = part[at] === 117 ? Number.parseInt(part.toString("latin1", at + 1, at + 5), 16) : (part[at] as number);
        if (part[at] === 117 ? code === QUOTE || code >= ROW : code !== SLASH) return -1;
        at += part[at] === 117 ? 5 : 1;
      }
      row = table[row + code] as number;
    } while (row > 0);
    this.end = part[at - 1] === QUOTE ? at - 1 : at;
    return row === 0 ? -1 : ~row;
  }
}

interface PlaceParts<Visitor> {
  members?: Record<string, Place<Visitor>>;
  elements?: Place<Visitor>;
  words?: Words;
  /** Gets the index of the word that fits or -1, and the offsets in the JSON of the string's text and that word's end. */
  onString?: (visitor: Visitor, word: number, start: number, wordEnd: number) => void;
  onObjectEnd?: (visitor: Visitor) => void;
}

/** What to look for in a value. Of a key that appears twice, both values are visited. */
export class Place<Visitor> {
  readonly keys: Words | undefined;
  readonly members: Place<Visitor>[];
  elements: Place<Visitor> | undefined;
  readonly words: Words | undefined;
  readonly onString: PlaceParts<Visitor>["onString"];
  readonly onObjectEnd: PlaceParts<Visitor>["onObjectEnd"];

  constructor({ members, elements, words, onString, onObjectEnd }: PlaceParts<Visitor>) {
    this.keys = members && new Words(Object.keys(members).map((text) => ({ text })));
    this.members = Object.values(members ?? {});
    this.elements = elements;
    this.words = words;
    this.onString = onString;
    this.onObjectEnd = onObjectEnd;
  }
}

class Finder<Visitor> {
  /** The place of the next value. */
  next: Place<Visitor> | undefined;
  /** Of the next part, in the JSON. */
  offset = 0;
  #parent: Place<Visitor> | undefined;
  #isObject = false;
  /** Those two for each value around the current one. */
  readonly #outer = Array.of<Place<Visitor> | boolean | undefined>(undefined);
  #expectsKey = false;
  #isInString = false;

  constructor(
    root: Place<Visitor>,
    private readonly visitor: Visitor,
  ) {
    this.next = root;
  }

  /** Reads pieces that end outside a string, a part at each step. */
  *read(pieces: Buffer[]): Generator<void> {
    let rest = "";
    for (const piece of pieces) {
      for (let from = 0; from < piece.length; from += PART_BYTES) {
        const end = loadPart(rest, piece, from);
        const stop = this.#walk(end);
        rest = part.toString("latin1", stop, end);
        this.offset += stop;
        yield;
      }
    }
  }

  /** Returns the end, or else the start of an escape or of a string that cannot be compared yet. */
  #walk(end: number): number {
    const { visitor, offset } = this;
    const outer = this.#outer;
    let parent = this.#parent;
    let isObject = this.#isObject;
    let expectsKey = this.#expectsKey;
    let { next } = this;
    let at = 0;
    if (this.#isInString) {
      at = skipEscapedText(skipPlainText(0));
      if (part[at++] !== QUOTE) return at - 1;
      this.#isInString = false;
    }
    while (at < end) {
      const byte = part[at++] as number;
      if (byte === QUOTE) {
        const words = expectsKey ? parent?.keys : next?.words;
        if (words !== undefined) {
          if (end - at < LOOKAHEAD && part[skipEscapedText(skipPlainText(at))] !== QUOTE) {
            at--;
            break;
          }
          const word = words.find(at);
          if (!expectsKey) next?.onString?.(visitor, word, offset + at, offset + words.end);
          else if (word >= 0) next = parent?.members[word];
          if (word >= 0) at = words.end;
        }
        expectsKey = false;
        if (part[at] !== QUOTE) {
          at = skipPlainText(at);
          if (part[at] !== QUOTE) {
            at = skipEscapedText(at);
            this.#isInString = part[at] !== QUOTE;
            if (this.#isInString) break;
          }
        }
        at++;
        if (part[at] === COLON) at++;
      } else if (byte === COMMA || (byte | 32) === OPEN_BRACE) {
        if (byte !== COMMA) {
          outer.push(parent, isObject);
          parent = next;
          isObject = byte === OPEN_BRACE;
        }
        expectsKey = isObject;
        next = isObject ? undefined : parent?.elements;
      } else if (byte <= 32) at = skipSpace(at);
      else if ((byte | 32) === CLOSE_BRACE) {
        if (isObject) parent?.onObjectEnd?.(visitor);
        isObject = outer.pop() as boolean;
        parent = outer.pop() as Place<Visitor> | undefined;
      }
    }
    this.#parent = parent;
    this.#isObject = isObject;
    this.#expectsKey = expectsKey;
    this.next = next;
    return at;
  }
}

/** Visits the places in the order of the text. Bulk that holds none of them is not read. */
export function visitPlaces<Visitor>(json: Skeleton, root: Place<Visitor>, visitor: Visitor): Promise<void> {
  const finder = new Finder(root, visitor);
  function* steps(): Generator<void> {
    for (const piece of json.parts) {
      if (typeof piece === "string") yield* finder.read([bufferOf(piece)]);
      else if (finder.next) yield* finder.read(piece.pieces);
      else finder.offset += piece.size;
    }
  }
  return eachYielding(steps(), () => {});
}
