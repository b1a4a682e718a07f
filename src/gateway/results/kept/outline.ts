import { countParts, partsOf } from "../../../protocol/json-spans.ts";

const MAX_KEYS = 24;
const MAX_DEPTH = 5;
const SCALARS: Record<string, string> = { '"': "string", t: "boolean", f: "boolean", n: "null" };

/** Reads a value once, and returns how to write its outline to any depth. */
function shapeOf(json: Buffer, level: number): (depth: number) => string {
  const first = json.toString("latin1", 0, 1);
  if (first !== "[" && first !== "{") return () => SCALARS[first] ?? "number";
  const shown: [string | number, (depth: number) => string][] = [];
  let count = 0;
  for (const [key, value] of partsOf(json)) {
    if (count === (first === "[" ? 1 : MAX_KEYS)) {
      count = countParts(json);
      break;
    }
    count++;
    if (level < MAX_DEPTH) shown.push([key, shapeOf(value, level + 1)]);
  }
  return (depth) => {
    if (first === "[") return count === 0 ? "[]" : `[${count} × ${(depth > 0 && shown[0]?.[1](depth - 1)) || "…"}]`;
    if (depth === 0) return "{…}";
    const members = shown.map(([key, write]) => `${JSON.stringify(key)}: ${write(depth - 1)}`);
    return `{${[...members, ...(count > MAX_KEYS ? [`… ${count - MAX_KEYS} more`] : [])].join(", ")}}`;
  };
}

/**
 * Keys and types, with each array as its length and its first element: `{"rows": [900 × {"id": number}]}`. It goes as
 * deep as `fits` accepts.
 */
export function outlineOf(json: Buffer, fits: (outline: string) => boolean): string {
  const write = shapeOf(json, 0);
  let depth = MAX_DEPTH;
  while (depth > 0 && !fits(write(depth))) depth--;
  return write(depth);
}
