import type { Place, Problem } from "./problem.ts";

/** What one load has found so far. Nothing stops at a mistake, so that all of them are told at once. */
export class Report {
  readonly errors: Problem[] = [];
  readonly warnings: Problem[] = [];
  readonly files = new Set<string>();
  readonly env: Record<string, string | undefined>;

  constructor(env: Record<string, string | undefined>) {
    this.env = env;
  }

  error(place: Place, message: string): undefined {
    this.errors.push({ ...place, message });
  }

  warn(place: Place, message: string): undefined {
    this.warnings.push({ ...place, message });
  }
}
