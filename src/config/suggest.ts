/** Edits between two words from these places on, where swapping two neighbours is one. It counts up to `limit`. */
function editDistance(a: string, b: string, limit: number, from = 0, fromB = 0): number {
  let [i, j] = [from, fromB];
  const extra = Math.abs(a.length - i - (b.length - j));
  if (extra >= limit) return limit;
  for (; i < a.length && a[i] === b[j]; i++) j++;
  if (i === a.length || j === b.length) return extra;
  const after = (inA: number, inB: number): number => 1 + editDistance(a, b, limit - 1, i + inA, j + inB);
  const swapped = a[i] === b[j + 1] && a[i + 1] === b[j] ? after(2, 2) : limit;
  return Math.min(after(1, 1), after(1, 0), after(0, 1), swapped);
}

const fold = (word: string) => word.toLowerCase().replace(/[\s_-]/g, "");

/** The choice that `word` is most likely a misspelling of. */
export function closest(word: string, choices: readonly string[]): string | undefined {
  const folded = fold(word).slice(0, 64);
  let best: string | undefined;
  let limit = folded.length < 6 ? 2 : 3;
  for (const choice of choices) {
    const edits = editDistance(folded, fold(choice), limit);
    if (edits < limit) [best, limit] = [choice, edits];
  }
  return best;
}

export function didYouMean(word: string, choices: readonly string[]): string {
  const choice = closest(word, choices);
  return choice === undefined ? "" : `; did you mean "${choice}"?`;
}
