/** When a caller last met a label, and by which id, as a `keyPart`. */
export type LabelMark = [label: string, at: number, by: string];

/** The mark with this label says when the others were last cleared, so that a copy which is written back undoes nothing. */
export const CLEARING = "";

/** What a charge checks and sets of its caller's labels. Labels need no escaping in JSON or in a key. */
export interface LabelTerms {
  readonly key: string;
  readonly keepMs: number;
  /** If the call was judged by them: the labels in force must be exactly these. */
  readonly assumed: readonly string[] | undefined;
  /** Set if the charge is admitted. */
  readonly added: readonly string[];
  readonly by: string;
}

// redis/meter/labels.lua has the rest as well.

const FRESH_MS = 1000;

/** A mark that is younger is not set again, which spares a busy caller's calls the write. */
export const freshMs = (keepMs: number): number => Math.min(FRESH_MS, keepMs / 100);

/** The latest mark of each label, without those that were cleared, or that are no later than `since`. */
export function mergeMarks(held: readonly LabelMark[], added: readonly LabelMark[], since: number): LabelMark[] {
  const latest = [...held];
  for (const mark of added) {
    const index = latest.findIndex((each) => each[0] === mark[0]);
    if (mark[1] >= (latest[index]?.[1] ?? 0)) latest[index < 0 ? latest.length : index] = mark;
  }
  const clearedAt = latest.find((mark) => mark[0] === CLEARING)?.[1] ?? 0;
  return latest.filter((mark) => mark[1] >= clearedAt && mark[1] > since);
}

export const labelsInForce = (marks: readonly LabelMark[], since: number): LabelMark[] =>
  marks.filter((mark) => mark[0] !== CLEARING && mark[1] > since);
