import { stemmer } from "stemmer";
import smartList from "stopwords-json/dist/en.json";

/** English function words, and the pieces that an apostrophe leaves behind. These are never searched for. */
const STOP_WORDS = new Set(
  `a about also am an and any are aren as at be because been being both but by can cannot could couldn d did didn do
  does doesn doing don each for from had hadn has hasn have haven having he her here hers him his how i if into is isn
  it its just ll m me might must my of or our ours re s shall she should shouldn so some such t than that the their
  theirs them then there these they this those to too us ve very was wasn we were weren what when where which while who
  whom why will with would wouldn you your yours`.split(/\s+/),
);

/** The SMART stop list. It holds "please", but also "get", "new" and "off", so its words count for less, not nothing. */
const COMMON_WORDS = new Set<string>(smartList);
const COMMON_WEIGHT = 0.3;

const FRAGMENT_LENGTH = 4;
/** What all the fragments of a word are worth together, beside its stem's 1. */
const FRAGMENTS_WEIGHT = 0.7;
/** Anything longer is a hash or encoded data. */
const MAX_WORD_LENGTH = 48;

export interface Term {
  text: string;
  /** How much a match counts when the word is in a query. */
  weight: number;
}

/**
 * The terms that stand for one word: its stem, and its overlapping fragments. Fragments find what a stemmer cannot:
 * glued names (`listfiles`), compounds, misspellings, and word forms of languages other than English.
 */
export function termsOf(word: string): Term[] {
  if (STOP_WORDS.has(word) || word.length > MAX_WORD_LENGTH) return [];
  if (COMMON_WORDS.has(word)) return [{ text: stemmer(word), weight: COMMON_WEIGHT }];
  if (word.length < 3) return [{ text: word, weight: 1 }];
  const terms = [{ text: stemmer(word), weight: 1 }];
  const padded = `^${word}$`;
  const count = padded.length - FRAGMENT_LENGTH + 1;
  for (let at = 0; at < count; at++) {
    terms.push({ text: `~${padded.slice(at, at + FRAGMENT_LENGTH)}`, weight: FRAGMENTS_WEIGHT / count });
  }
  return terms;
}
