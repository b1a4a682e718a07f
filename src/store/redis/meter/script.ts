import { Script } from "../connection.ts";
import bucketLists from "./bucket-lists.lua" with { type: "text" };
import charge from "./charge.lua" with { type: "text" };
import counts from "./counts.lua" with { type: "text" };
import guards from "./guards.lua" with { type: "text" };
import labels from "./labels.lua" with { type: "text" };
import main from "./main.lua" with { type: "text" };
import marks from "./marks.lua" with { type: "text" };
import migration from "./migration.lua" with { type: "text" };
import periods from "./periods.lua" with { type: "text" };
import reservations from "./reservations.lua" with { type: "text" };
import rows from "./rows.lua" with { type: "text" };
import windows from "./windows.lua" with { type: "text" };

const FILES: Record<string, string> = {
  "bucket-lists": bucketLists,
  charge,
  counts,
  guards,
  labels,
  marks,
  migration,
  periods,
  reservations,
  rows,
  windows,
};

const withIncludes = (text: string): string =>
  text.replace(/^ *--include (.+)$/gm, (_, name: string) => withIncludes(FILES[name] as string));

/** The files of this folder as one script, in which each sees the local names of what comes before it. */
export const METER_SCRIPT = new Script(withIncludes(main));
