/** The promise's value, or undefined once `ms` have passed. The work itself goes on. */
export async function within<T>(ms: number, work: Promise<T>): Promise<T | undefined> {
  let timer: Timer | undefined;
  const expiry = new Promise<undefined>((resolve) => {
    timer = setTimeout(() => resolve(undefined), ms);
  });
  try {
    return await Promise.race([work, expiry]);
  } finally {
    clearTimeout(timer);
  }
}

/** The pause after this many failures in a row: from 100 ms to 5 s, spread so that replicas do not retry in step. */
export function backoff(failures: number): number {
  return Math.min(5000, 100 * 2 ** failures) * (0.75 + Math.random() / 4);
}
