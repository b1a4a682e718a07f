/** English function words, and the pieces that an apostrophe leaves behind. */
const STOP_WORDS = new Set(
  `a about above after again against all also am an and any are aren as at be because been before being below between
  both but by can cannot could couldn d did didn do does doesn doing don down during each few for from further had hadn
  has hasn have haven having he her here hers herself him himself his how i if in into is isn it its itself just ll m
  may me might more most must my myself no nor not now of off on once only or other ought our ours ourselves out over
  own re s same shall she should shouldn so some such t than that the their theirs them themselves then there these
  they this those through to too under until up us ve very was wasn we were weren what when where which while who whom
  why will with won would wouldn you your yours yourself yourselves`.split(/\s+/),
);

const UNSPACED = String.raw`\p{scx=Han}\p{scx=Hiragana}\p{scx=Katakana}\p{sc=Hangul}\p{sc=Thai}\p{sc=Lao}\p{sc=Khmer}\p{sc=Myanmar}`;

/** An acronym (`HTTP` of `HTTPServer`, `URLs`), a word, or a number. */
const ASCII_WORD = /[A-Z]{2,}s?(?![a-z])|[A-Z]?[a-z]+|[A-Z]|\d+/g;
/** A run of ASCII, of a script that is written without spaces, or of any other letters. */
const RUN = new RegExp(
  `([A-Za-z0-9]+)|([[${UNSPACED}]&&[\\p{L}\\p{M}]]+)|[[\\p{L}\\p{M}\\p{N}]--[\\p{ASCII}${UNSPACED}]]+`,
  "gv",
);
const NON_ASCII = /[^\0-\x7f]/;
const ACCENTS = /[\u0300-\u036f]/g;

/** Splits text into lower-case words without accents, at camelCase humps too. */
export function words(text: string): string[] {
  if (!NON_ASCII.test(text)) return asciiWords(text);
  const found: string[] = [];
  const plain = text.normalize("NFKD").replace(ACCENTS, "").normalize("NFC");
  for (const [run, ascii, unspaced] of plain.matchAll(RUN)) {
    if (ascii) found.push(...asciiWords(run));
    else if (unspaced) found.push(...charactersAndPairs(run));
    else found.push(run.toLowerCase());
  }
  return found;
}

export function isStopWord(word: string): boolean {
  return STOP_WORDS.has(word);
}

function asciiWords(text: string): string[] {
  return text.match(ASCII_WORD)?.map((word) => word.toLowerCase()) ?? [];
}

/** Without a dictionary there are no word boundaries to find, and most Chinese words are one or two characters long. */
function charactersAndPairs(run: string): string[] {
  const characters = [...run];
  return characters.concat(characters.slice(1).map((character, at) => characters[at] + character));
}
