// Skips the tokens of JSON (RFC 8259) in one buffer, to which large JSON is copied a part at a time. The compiler treats
// that buffer as a constant, and a zero byte ends each part, so these loops test nothing but the bytes themselves.

export const PART_BYTES = 32 * 1024;
export const part = Buffer.alloc(PART_BYTES + 256);
const words = new DataView(part.buffer, part.byteOffset, part.length);

/** Fills `part` with a few bytes in Latin-1 and as many after them as fit. Returns its length. Read it before any `await`. */
export function loadPart(rest: string, bytes: Buffer, from: number): number {
  const length = part.write(rest, "latin1") + bytes.copy(part, rest.length, from, from + PART_BYTES);
  part[length] = 0;
  return length;
}

const [SPACE, HEX, ESCAPED] = [1, 2, 4];
/** With a buffer of its own, which never moves. */
const KINDS = new Uint8Array(new ArrayBuffer(256));
for (const [kind, characters] of [
  [SPACE, " \t\r\n"],
  [HEX, "0123456789abcdefABCDEF"],
  [ESCAPED, '"\\/bfnrt'],
] as const)
  for (const code of Buffer.from(characters)) KINDS[code] = (KINDS[code] as number) | kind;

const [TRUE, NULL, FALS] = ["true", "null", "fals"].map((word) => Buffer.from(word).readInt32LE());

const kindAt = (at: number): number => KINDS[part[at | 0] as number] as number;
export const isDigit = (code: number): boolean => ((code - 48) & 255) < 10;

export const skipSpace = (from: number): number => {
  let at = from;
  while (kindAt(at) & SPACE) at = (at + 1) | 0;
  return at;
};

/**
 * The next quote, backslash or control character. It tests four bytes at a time: the XOR moves those characters below a
 * bound, and subtracting the bound sets the top bit of the first that is below it.
 */
export const skipPlainText = (from: number): number => {
  for (let at = from; ; at = (at + 4) | 0) {
    const word = words.getInt32(at, true);
    const found = (((word ^ 0x02020202) - 0x21212121) | ((word ^ 0x5c5c5c5c) - 0x01010101)) & ~word & 0x80808080;
    // The processor runs ahead of a branch, and would have to wait for a count of the bits.
    if (found === 0) continue;
    if (found & 0x8080) return found & 0x80 ? at : (at + 1) | 0;
    return found & 0x800000 ? (at + 2) | 0 : (at + 3) | 0;
  }
};

/** Goes on from `skipPlainText`, to the closing quote, or else to the first thing that a string cannot have. */
export const skipEscapedText = (from: number): number => {
  let at = from;
  while (part[at] === 92) {
    if (kindAt(at + 1) & ESCAPED) at = (at + 2) | 0;
    else if (part[at + 1] === 117 && kindAt(at + 2) & kindAt(at + 3) & kindAt(at + 4) & kindAt(at + 5) & HEX)
      at = (at + 6) | 0;
    else break;
    at = skipPlainText(at);
  }
  return at;
};

/** The offset after a number, or -1 if there is none. */
export const skipNumber = (from: number): number => {
  let at = from;
  let code = part[at] as number;
  if (code === 45) code = part[++at] as number;
  if (!isDigit(code)) return -1;
  const isZero = code === 48;
  do code = part[++at] as number;
  while (!isZero && isDigit(code));
  if (code === 46) {
    if (!isDigit(part[++at] as number)) return -1;
    do code = part[++at] as number;
    while (isDigit(code));
  }
  if ((code | 32) !== 101) return at;
  if (part[++at] === 43 || part[at] === 45) at++;
  if (!isDigit(part[at] as number)) return -1;
  while (isDigit(part[at] as number)) at++;
  return at;
};

/** The offset after `true`, `false` or `null`, or -1 if there is none. */
export const skipLiteral = (at: number): number => {
  const word = words.getInt32(at, true);
  if (word === TRUE || word === NULL) return at + 4;
  return word === FALS && part[at + 4] === 101 ? at + 5 : -1;
};
