import { expect, test } from "bun:test";
import { closest } from "../../src/config/suggest.ts";
import { seeded } from "../support/random.ts";

/** The textbook's table, where swapping two neighbours is one edit. */
function distance(a, b) {
  const table = Array.from({ length: a.length + 1 }, (_, i) => Array.from({ length: b.length + 1 }, (_, j) => i + j));
  for (let i = 1; i <= a.length; i++)
    for (let j = 1; j <= b.length; j++) {
      const swapped = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? table[i - 2][j - 2] + 1 : 99;
      const replaced = table[i - 1][j - 1] + Number(a[i - 1] !== b[j - 1]);
      table[i][j] = Math.min(replaced, swapped, table[i - 1][j] + 1, table[i][j - 1] + 1);
    }
  return table[a.length][b.length];
}

test("the suggestion is the first choice with the fewest edits: up to one for a short word, else two", () => {
  const { int, pick } = seeded(1);
  const word = () => Array.from({ length: int(0, 8) }, () => pick([..."abc"])).join("");
  for (let n = 0; n < 5000; n++) {
    const [typed, choices] = [word(), Array.from({ length: 5 }, word)];
    const edits = choices.map((choice) => distance(typed, choice));
    const fewest = Math.min(...edits);
    expect(closest(typed, choices)).toBe(
      fewest < (typed.length < 6 ? 2 : 3) ? choices[edits.indexOf(fewest)] : undefined,
    );
  }
});
