import { mkdtempSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const cleanups = [];

/** Registers work for `cleanUp`, which runs it last in, first out. */
export function defer(cleanup) {
  cleanups.push(cleanup);
}

/** Ends all that the support functions started. Pass it to `afterEach` or `afterAll`. */
export async function cleanUp() {
  while (cleanups.length > 0) await cleanups.pop()();
}

export function scratchDir() {
  const dir = realpathSync(mkdtempSync(join(tmpdir(), "switchyard-")));
  defer(() => rmSync(dir, { recursive: true, force: true }));
  return dir;
}
