/** A shorter value would be found by chance inside other words and ids, so it counts only as a whole word. */
export const MIN_SECRET_LENGTH = 8;

/** Matches each of them where no letter or digit touches it, apart from one that ends an escape, as in `\n` or `%3D`. */
export function wholeWords(words: Iterable<string>): RegExp {
  const longestFirst = [...words].sort((a, b) => b.length - a.length).map(RegExp.escape);
  return new RegExp(`(?<![A-Za-z\\d](?<!\\\\[nrt]|%[\\dA-F]{2}))(?:${longestFirst.join("|")})(?![A-Za-z\\d])`, "g");
}

/** As it is, and as a URL's path, query or form spells it. */
export function urlSpellings(secret: string): string[] {
  return [secret, encodeURIComponent(secret.toWellFormed()), String(new URLSearchParams({ "": secret })).slice(1)];
}

const HASH_BITS = 24;
/** The table of hashes has 128 KiB, so that it stays in the processor's cache. */
const TABLE_BITS = 20;

const bitOf = (hash: number): number => Math.imul(hash, 0x9e3779b1) >>> (32 - TABLE_BITS);

/** Each character shifts the others up, so that only the last `MIN_SECRET_LENGTH` have a part in the hash. */
const roll = (hash: number, code: number): number =>
  ((hash << (HASH_BITS / MIN_SECRET_LENGTH)) + code * 0x9e3) & (2 ** HASH_BITS - 1);

function hashBefore(text: string, end: number): number {
  let hash = 0;
  for (let at = end - MIN_SECRET_LENGTH; at < end; at++) hash = roll(hash, text.charCodeAt(at));
  return hash;
}

/** Finds secrets in one pass over a text, at a cost that does not grow with their number. */
export class SecretSet {
  readonly #secrets = new Set<string>();
  /** The lengths of the secrets, by the hash of their last characters. */
  readonly #lengths = new Map<number, number[]>();
  /** One bit for each hash of a secret's first or last characters, which rules out most places with no look-up. */
  #bits = new Uint8Array(0);

  /** `secret` has at least `MIN_SECRET_LENGTH` characters. */
  add(secret: string): void {
    if (this.#secrets.size === 0) this.#bits = new Uint8Array(2 ** TABLE_BITS / 8);
    this.#secrets.add(secret);
    const end = hashBefore(secret, secret.length);
    const lengths = this.#lengths.getOrInsert(end, []);
    if (!lengths.includes(secret.length)) lengths.push(secret.length);
    for (const bit of [end, hashBefore(secret, MIN_SECRET_LENGTH)].map(bitOf))
      this.#bits[bit >> 3] = (this.#bits[bit >> 3] ?? 0) | (1 << (bit & 7));
  }

  #mayHave(hash: number): boolean {
    const bit = bitOf(hash);
    return ((this.#bits[bit >> 3] ?? 0) & (1 << (bit & 7))) !== 0;
  }

  /** The start and end of each stretch of the text that secrets cover. Secrets that overlap make one stretch. */
  #find(text: string): [number, number][] {
    const found: [number, number][] = [];
    let hash = 0;
    for (let end = 1; end <= text.length; end++) {
      hash = roll(hash, text.charCodeAt(end - 1));
      if (!this.#mayHave(hash)) continue;
      for (const length of this.#lengths.get(hash) ?? []) {
        let start = end - length;
        if (start < 0 || !this.#mayHave(hashBefore(text, start + MIN_SECRET_LENGTH))) continue;
        if (!this.#secrets.has(text.slice(start, end))) continue;
        while ((found.at(-1)?.[1] ?? 0) > start) start = Math.min(start, found.pop()?.[0] ?? start);
        found.push([start, end]);
      }
    }
    return found;
  }

  replace(text: string, replacement: string): string {
    if (this.#secrets.size === 0 || text.length < MIN_SECRET_LENGTH) return text;
    let [clean, from] = ["", 0];
    for (const [start, end] of this.#find(text)) {
      clean += text.slice(from, start) + replacement;
      from = end;
    }
    return clean + text.slice(from);
  }
}
