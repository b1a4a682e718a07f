/**
 * A batch for Redis, or a commit, costs as much as several charges do. So under load it gathers for as long as the event
 * loop has other work, but no longer than this. It never sleeps.
 */
const GATHER_MS = 4;
/** The loop has no other work after so many turns in a row that were each this short. */
const [IDLE_TURNS, IDLE_TURN_MS] = [2, 0.03];

/** Calls `send` at the end of this turn of the event loop, or under load some turns later. */
export function gather(isBusy: boolean, send: () => void): void {
  let last = performance.now();
  const until = isBusy ? last + GATHER_MS : last;
  let idleTurns = 0;
  const endTurn = (): void => {
    const now = performance.now();
    idleTurns = now - last < IDLE_TURN_MS ? idleTurns + 1 : 0;
    last = now;
    if (idleTurns < IDLE_TURNS && now < until) setImmediate(endTurn);
    else send();
  };
  setImmediate(endTurn);
}
