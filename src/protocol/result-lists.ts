// Changes a list in a result, such as `content`. A long one is parsed a batch at a time, and stays bytes.
import { bufferOf, type Payload, piecesOf } from "../runtime/payload.ts";
import { nextSlice } from "../runtime/waiting.ts";
import { parseExact } from "./json.ts";
import { scanInSlices } from "./json-scanner.ts";
import { type Bulk, Skeleton, setBulk, ValueAllowance } from "./large-json.ts";
import type { Result } from "./result.ts";

/** Only a single element can make a batch this large. */
const MAX_BATCH_VALUES = 200_000;

/** `change` returns the JSON for a batch's elements, without brackets, or nothing to keep them. */
async function rewrite(
  result: Result,
  name: string,
  list: Bulk,
  change: (batch: Bulk) => Payload | undefined,
  added?: { element: unknown; isFirst: boolean },
): Promise<Result> {
  const parts: Payload[] = [];
  let isChanged = added !== undefined;
  for (const batch of (await scanInSlices(list.pieces)).batches) {
    const changed = change(batch);
    isChanged ||= changed !== undefined;
    parts.push(changed ?? batch.pieces);
    await nextSlice();
  }
  if (!isChanged) return result;
  if (added) parts[added.isFirst ? "unshift" : "push"](Skeleton.of(added.element).payload);
  const pieces = parts.flatMap((part, index) => [index === 0 ? "[" : ",", ...piecesOf(part)]);
  const scanner = await scanInSlices([...pieces, "]"]);
  return result.edit((value) => setBulk(value, name, scanner.finish()));
}

/** `map` returns the element itself to keep it, and may see an element twice. The result itself, if all are kept. */
export async function mapList(result: Result, name: string, map: (element: unknown) => unknown): Promise<Result> {
  const bulk = result.bulkOf(name);
  if (!bulk) {
    const list = result.outline[name];
    if (!Array.isArray(list) || list.every((element) => map(element) === element)) return result;
    return result.edit((value) => {
      value[name] = (value[name] as unknown[]).map(map);
    });
  }
  if (!Array.isArray(bulk.empty)) return result;
  return rewrite(result, name, bulk, (batch) => {
    const skeleton = batch.skeleton(new ValueAllowance(MAX_BATCH_VALUES));
    const elements = skeleton.with(`[${skeleton.text}]`).parse(parseExact) as unknown[];
    const mapped = elements.map(map);
    if (mapped.every((element, index) => element === elements[index])) return undefined;
    const written = Skeleton.of(mapped);
    const { payload } = written.with(written.text.slice(1, -1));
    return piecesOf(payload).map(bufferOf);
  });
}

/** A member that is absent, or no list, becomes one. */
export async function appendToList(result: Result, name: string, element: unknown, isFirst = false): Promise<Result> {
  const bulk = result.bulkOf(name);
  if (bulk && Array.isArray(bulk.empty)) return rewrite(result, name, bulk, () => undefined, { element, isFirst });
  return result.edit((value) => {
    const list = bulk ? [] : value[name];
    const others = Array.isArray(list) ? list : [];
    value[name] = isFirst ? [element, ...others] : [...others, element];
  });
}
