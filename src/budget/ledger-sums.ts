import { type Matcher, matcher } from "../config/pattern.ts";
import { parseRow } from "./ledger-rows.ts";

export const COLUMNS = ["caller", "group", "upstream", "tool", "costCentre", "day"] as const;
export type LedgerColumn = (typeof COLUMNS)[number];

/** For some columns, patterns of which one must fit. */
export type UsageFilter = Partial<Record<Exclude<LedgerColumn, "day">, string[]>>;

/** @limit Rows of a usage report; in the admin API with `day` as a column, rows of each day | The report is refused */
export const MAX_USAGE_ROWS = 200_000;

export class TooManyRows extends Error {}

const [PART_BYTES, MAX_PART_BYTES] = [300, 8 * 2 ** 20];
const NONE: string[] = [];

/** Keys sort as their lists of names do. */
const keyOf = (names: string[]): string => names.map((name) => name.replaceAll("\0", "\0\x01")).join("\0\0");
export const namesOf = (key: string): string[] => key.split("\0\0").map((name) => name.replaceAll("\0\x01", "\0"));

/** Calls, and their exact cost in millionths. Adding numbers is many times quicker than adding bigints. */
class ExactSum {
  calls = 0;
  #small = 0;
  #large = 0n;

  /** As a number, `cost` has at most 15 digits. */
  add(calls: number, cost: number | bigint): void {
    this.calls += calls;
    if (typeof cost === "bigint") this.#large += cost;
    else if (Math.abs(this.#small) < 2 ** 52) this.#small += cost;
    else [this.#large, this.#small] = [this.cost, cost];
  }

  get cost(): bigint {
    return this.#large + BigInt(this.#small);
  }
}

/** A report may have so many that the names stay one text, with "" for the day, until a row is given out. */
class CompactSum extends ExactSum {
  constructor(
    readonly key: string,
    public groups: string[],
  ) {
    super();
  }
}

/** What one half of a row gives to the report's columns. It is "" for the columns of the other half. */
interface Names {
  names: string[];
  key: string;
}

interface Target extends Names {
  /** By the key of a row's second half. Nothing until a row has needed them. */
  sums: Map<string, CompactSum> | undefined;
}

/** A row's caller and groups, with the space after them. */
interface Head {
  text: string;
  /** One for each sum that the row adds to. None if the filter leaves it out. */
  targets: Target[];
  groups: string[];
}

interface Part<Value> {
  text: string;
  value: Value;
  /** The one that followed it last. */
  next: Part<Value> | undefined;
}

/**
 * What has been parsed from parts of rows, for as many as fit. Most come again day after day, in the same order, and
 * comparing a part with the expected one costs less than hashing it.
 */
class ParsedParts<Value> {
  readonly #known = new Map<string, Part<Value>>();
  #last: Part<Value> | undefined;
  #bytes = 0;

  constructor(private readonly parse: (text: string) => Value) {}

  get(source: string, from: number, to: number): Value {
    const expected = this.#last?.next;
    const isExpected = expected?.text.length === to - from && source.startsWith(expected.text, from);
    let part = isExpected ? expected : this.#known.get(source.slice(from, to));
    if (!part) {
      // A slice would keep the whole day's text in memory.
      const text = Buffer.from(source.slice(from, to)).toString();
      part = { text, value: this.parse(text), next: undefined };
      this.#bytes += PART_BYTES + 3 * text.length;
      if (this.#bytes > MAX_PART_BYTES) return part.value;
      this.#known.set(text, part);
    }
    if (this.#last) this.#last.next = part;
    this.#last = part;
    return part.value;
  }
}

/**
 * Sums rows of the ledger by some columns. Callers and tools are few beside their pairs, so the two halves of a row are
 * parsed and filtered apart, once each. Rows of one caller mostly follow each other.
 */
export class LedgerSums {
  /** By the keys of a row's two halves. */
  readonly #sums = new Map<string, Map<string, CompactSum>>();
  readonly #filters: [column: string, matches: Matcher][];
  readonly #heads = new ParsedParts((text) => this.#parseHead(text));
  readonly #tails = new ParsedParts((text) => this.#parseTail(text));
  #head: Head | undefined;
  #count = 0;
  #total = new ExactSum();

  constructor(
    private readonly by: readonly LedgerColumn[],
    filter: UsageFilter,
  ) {
    this.#filters = Object.entries(filter).flatMap(([column, patterns]) =>
      patterns ? [[column, matcher(patterns)]] : [],
    );
  }

  /** The row is that part of the text. One whose calls were all refunded is left out. Throws `TooManyRows`. */
  add(text: string, from: number, to: number, calls: number, cost: number | bigint): void {
    if (calls <= 0) return;
    if (!this.#head || !text.startsWith(this.#head.text, from)) {
      const end = text.indexOf(" ", text.indexOf(" ", from) + 1) + 1;
      if (end <= from || end > to) {
        const whole = `${text.slice(from, to)}  `;
        this.add(whole, 0, whole.length, calls, cost);
        return;
      }
      this.#head = this.#heads.get(text, from, end);
    }
    const head = this.#head;
    const { targets, groups } = head;
    const tail = targets.length > 0 && this.#tails.get(text, from + head.text.length, to);
    if (!tail) return;
    for (const target of targets) {
      // `takeSums` empties those that it lets go of.
      if (!target.sums?.size) target.sums = this.#sums.getOrInsert(target.key, new Map());
      const sum = target.sums.get(tail.key) ?? this.#begin(target, tail, groups);
      if (sum.groups !== groups)
        for (const each of groups) if (!sum.groups.includes(each)) sum.groups = [...sum.groups, each];
      sum.add(calls, cost);
    }
    this.#total.add(calls, cost);
  }

  /** Of the rows since the last time. A call is in it once, whatever its caller's groups. */
  takeTotal(): ExactSum {
    const total = this.#total;
    this.#total = new ExactSum();
    return total;
  }

  /** Of the rows since the last time. */
  takeSums(): CompactSum[] {
    const all: CompactSum[] = [];
    for (const sums of this.#sums.values()) {
      for (const sum of sums.values()) all.push(sum);
      sums.clear();
    }
    this.#sums.clear();
    this.#count = 0;
    return all;
  }

  #begin(head: Target, tail: Names, groups: string[]): CompactSum {
    if (++this.#count > MAX_USAGE_ROWS) throw new TooManyRows();
    const sum = new CompactSum(keyOf(head.names.map((name, at) => name || (tail.names[at] as string))), groups);
    head.sums?.set(tail.key, sum);
    return sum;
  }

  #parseHead(text: string): Head {
    const { by } = this;
    const { caller, groups } = parseRow(text);
    const fitting = this.#fits({ caller }) ? groups.filter((group) => this.#fits({ group })) : NONE;
    const targets = (by.includes("group") ? fitting : fitting.slice(0, 1)).map((group): Target => {
      const { names, key } = this.#names({ caller, group });
      return { names, key, sums: undefined };
    });
    return { text, targets, groups: by.includes("caller") ? groups.filter(Boolean) : NONE };
  }

  #parseTail(text: string): Names | false {
    const { id, costCentre } = parseRow(`  ${text}`);
    const values = { upstream: id.split("/", 1)[0] ?? "", tool: id, costCentre };
    return this.#fits(values) && this.#names(values);
  }

  #fits(values: Record<string, string>): boolean {
    return this.#filters.every(([column, matches]) => values[column] === undefined || matches(values[column]));
  }

  #names(values: Record<string, string>): Names {
    const names = this.by.map((column) => values[column] ?? "");
    return { names, key: keyOf(names) };
  }
}
