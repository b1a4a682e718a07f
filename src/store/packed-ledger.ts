import { eachYielding } from "../runtime/yielding.ts";
import type { LedgerEntry, RowReader, RowSums, SummaryKind } from "./meter.ts";

export const PACKED_VERSION = "1";
/** Summaries follow from the rows, so those of another version are ignored. */
export const SUMMARY_VERSION = "1";
const COMPRESSION_LEVEL = 9;

type Columns = [rows: string[], calls: number[], costs: string[]];

/**
 * One day's rows as Zstandard-compressed JSON. A row's text is kept whole, whatever it holds. Sorting the rows, and
 * keeping each kind of value together, is what makes them compress well.
 */
export function packLedger(entries: readonly LedgerEntry[]): Promise<Buffer> {
  const sorted = entries.toSorted((a, b) => (a.row < b.row ? -1 : 1));
  const columns: Columns = [sorted.map((e) => e.row), sorted.map((e) => e.calls), sorted.map((e) => String(e.cost))];
  return Bun.zstdCompress(JSON.stringify(columns), { level: COMPRESSION_LEVEL });
}

function decompressed(version: string, bytes: Uint8Array): Buffer {
  if (version !== PACKED_VERSION)
    throw new Error(`The ledger holds a day packed in version ${version} of the format, which needs a later release.`);
  return Bun.zstdDecompressSync(bytes);
}

export function unpackLedger(version: string, bytes: Uint8Array): LedgerEntry[] {
  const [rows, calls, costs] = JSON.parse(decompressed(version, bytes).toString()) as Columns;
  return rows.map((row, index) => ({ row, calls: calls[index] ?? 0, cost: BigInt(costs[index] ?? 0) }));
}

const [QUOTE, MINUS, ZERO, NINE, OPEN] = Buffer.from('"-09[') as unknown as [number, number, number, number, number];

/** The whole numbers of one column, quoted or not. */
class NumberReader {
  constructor(
    private readonly json: Buffer,
    private at: number,
    private readonly separatorLength: number,
  ) {}

  next(): number | bigint {
    const { json, at: from } = this;
    const isNegative = json[from] === MINUS;
    let at = isNegative ? from + 1 : from;
    let value = 0;
    for (let byte = json[at] as number; byte >= ZERO && byte <= NINE; byte = json[++at] as number)
      value = value * 10 + (byte - ZERO);
    this.at = at + this.separatorLength;
    return at - from > 15 ? BigInt(json.toString("latin1", from, at)) : isNegative ? -value : value;
  }
}

/**
 * Reads a packed day where it lies, since a report may read millions of rows, and JSON.parse makes two strings of each.
 * Rows are made of `keyPart`s, so their JSON has no escapes.
 */
export class PackedRows implements RowReader {
  readonly #text: string;
  readonly #calls: NumberReader;
  readonly #costs: NumberReader;
  /** Of the next row's first quote. */
  #at = "[[".length;

  constructor(version: string, bytes: Uint8Array) {
    const json = decompressed(version, bytes);
    const costsAt = json.lastIndexOf(OPEN);
    const callsAt = json.lastIndexOf(OPEN, costsAt - 1);
    this.#text = json.toString("utf8", 0, callsAt);
    this.#calls = new NumberReader(json, callsAt + "[".length, ",".length);
    this.#costs = new NumberReader(json, costsAt + '["'.length, '","'.length);
  }

  addTo(sums: RowSums, count: number): boolean {
    const text = this.#text;
    let at = this.#at;
    for (let left = count; left > 0 && text.charCodeAt(at) === QUOTE; left--) {
      const end = text.indexOf('"', at + 1);
      sums.add(text, at + 1, end, Number(this.#calls.next()), this.#costs.next());
      at = end + '",'.length;
    }
    this.#at = at;
    return text.charCodeAt(at) === QUOTE;
  }
}

export function addLedgerEntry(sums: Map<string, LedgerEntry>, row: string, calls: number, cost: bigint): void {
  const sum = sums.get(row);
  if (!sum) sums.set(row, { row, calls, cost });
  else {
    sum.calls += calls;
    sum.cost += cost;
  }
}

/** A day's sums, each packed as rows are. Like a report, they leave out a row whose calls were all refunded. */
export async function packSummaries(
  entries: readonly LedgerEntry[],
): Promise<Record<Exclude<SummaryKind, "rows">, Buffer>> {
  const [callers, tools, total] = [new Map(), new Map(), new Map()];
  await eachYielding(entries, ({ row, calls, cost }) => {
    if (calls <= 0) return;
    const [caller, groups = "", id = "", ...rest] = row.split(" ");
    addLedgerEntry(callers, `${caller} ${groups}  ${rest.join(" ")}`, calls, cost);
    addLedgerEntry(tools, `  ${id}`, calls, cost);
    addLedgerEntry(total, "", calls, cost);
  });
  const pack = (sums: Map<string, LedgerEntry>) => packLedger([...sums.values()]);
  return { callers: await pack(callers), tools: await pack(tools), total: await pack(total) };
}
