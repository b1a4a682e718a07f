/** A repeatable source of random values. `SEED` in the environment replaces the test's own seed. */
export function seeded(seed) {
  let state = Number(process.env.SEED ?? seed) >>> 0;
  const next = () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return (Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) >>> 0) / 2 ** 32;
  };
  const int = (min, max) => min + Math.floor(next() * (max - min + 1));
  return { next, int, pick: (items) => items[int(0, items.length - 1)], chance: (odds) => next() < odds };
}
