/** The start and end of a match. */
export type Range = [start: number, end: number];

export interface Detector {
  name: string;
  /** It finds nothing in a shorter text. */
  minLength: number;
  /** `key` is the name of the member whose value the text is. */
  find(text: string, key?: string): Range[];
}

/** `length` says how much of a candidate is a match: all, its start, or with 0 nothing. */
export function matching(pattern: RegExp, length = (found: string): number => found.length): Detector["find"] {
  return (text) => {
    const ranges: Range[] = [];
    for (let found = pattern.exec(text); found; found = pattern.exec(text)) {
      const matched = length(found[0]);
      if (matched > 0) ranges.push([found.index, found.index + matched]);
      pattern.lastIndex = found.index + (matched || 1);
    }
    return ranges;
  };
}
