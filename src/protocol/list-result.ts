import { ChunkList } from "../runtime/chunk-list.ts";
import { textOf } from "../runtime/payload.ts";
import { eachYielding } from "../runtime/yielding.ts";
import type { JsonObject } from "./json.ts";
import { Bulk, LARGE_FROM, Skeleton, setBulk } from "./large-json.ts";
import { Result } from "./result.ts";

/** Where a comma and the JSON of one or more items are. */
interface Span {
  bytes: Buffer;
  start: number;
  end: number;
}

/** An item is written once, and all lists that have it share those bytes. So it must not change afterwards. */
const written = new WeakMap<JsonObject, Span>();

/** Neighbours share a buffer, so that a list is few pieces. It is small, since one item keeps all of it. */
async function writeNew(items: JsonObject[]): Promise<void> {
  let [batch, length] = [new Map<JsonObject, string>(), 0];
  const flush = (): void => {
    const bytes = Buffer.allocUnsafeSlow(length);
    let end = 0;
    for (const [item, text] of batch) {
      const start = end;
      end += bytes.write(text, start);
      written.set(item, { bytes, start, end });
    }
    [batch, length] = [new Map(), 0];
  };
  await eachYielding(items, (item) => {
    if (written.has(item)) return;
    const text = `,${JSON.stringify(item)}`;
    batch.set(item, text);
    length += Buffer.byteLength(text);
    if (length >= LARGE_FROM) flush();
  });
  flush();
}

/** A result that has these fields and a list. A long one is written in slices, and stays bytes. */
export async function listResult(name: string, items: JsonObject[], fields: JsonObject = {}): Promise<Result> {
  await writeNew(items);
  const runs: Span[] = [];
  for (const item of items) {
    const [span, last] = [written.get(item) as Span, runs.at(-1)];
    if (last?.bytes === span.bytes && last.end === span.start) last.end = span.end;
    else runs.push({ ...span });
  }
  const chunks = new ChunkList();
  chunks.push(Buffer.from("["));
  for (const [index, { bytes, start, end }] of runs.entries())
    chunks.push(bytes.subarray(index ? start : start + 1, end));
  chunks.push(Buffer.from("]"));
  const value = { ...fields };
  setBulk(value, name, new Bulk(chunks, 0, chunks.length, items.length + 1, []));
  const json = Skeleton.of(value);
  return new Result({ ...fields, [name]: items }, chunks.length < LARGE_FROM ? textOf(json.payload) : json);
}
