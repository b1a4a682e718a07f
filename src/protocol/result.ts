import { byteLengthOf, type Payload, textOf } from "../runtime/payload.ts";
import type { Insertions } from "./insertions.ts";
import { type JsonObject, parseExact } from "./json.ts";
import { type Place, visitPlaces } from "./json-places.ts";
import { memberText, partsOf } from "./json-spans.ts";
import { type Bulk, Skeleton, unreadBulk } from "./large-json.ts";

/** Whether this short ASCII text is in the payload, also across its pieces. */
export function includesText(payload: Payload, wanted: string): boolean {
  if (typeof payload === "string") return payload.includes(wanted);
  let tail = "";
  return payload.some((piece) => {
    const seam = tail + piece.slice(0, wanted.length).toString();
    tail = (tail + piece.slice(-wanted.length).toString()).slice(-wanted.length);
    return seam.includes(wanted) || piece.includes(wanted);
  });
}

/**
 * The result of a request, kept as the text or the bytes that the upstream sent. It is written out again without being
 * re-encoded, which is what keeps it lossless and makes large results cheap.
 */
export class Result {
  readonly #json: Skeleton;

  constructor(
    /** For routing only: its numbers may be rounded. In a large result, reading a long member parses it. */
    readonly outline: Readonly<JsonObject>,
    json: string | Skeleton,
  ) {
    this.#json = typeof json === "string" ? new Skeleton(json) : json;
  }

  static of(value: JsonObject): Result {
    return new Result(value, JSON.stringify(value));
  }

  /** To splice a large result, feed its changed `payload` to a `JsonScanner`, and pass that one's skeleton. */
  static from(json: Skeleton): Result {
    return new Result(json.parse(JSON.parse) as JsonObject, json);
  }

  /** Its JSON, without a copy. */
  get payload(): Payload {
    return this.#json.payload;
  }

  /** Its JSON as one string. For a large result that is a copy, of up to twice its size, at each use. */
  get text(): string {
    return textOf(this.payload);
  }

  get byteLength(): number {
    return byteLengthOf(this.payload);
  }

  /** Adds the fields that are absent. */
  withDefaults(fields: JsonObject): Result {
    let added = "";
    for (const key in fields) if (!(key in this.outline)) added += `"${key}":${JSON.stringify(fields[key])},`;
    if (added === "") return this;
    const json = this.#json;
    const isEmpty = Object.keys(this.outline).length === 0;
    const text = isEmpty ? `{${added.slice(0, -1)}}` : `{${added}${json.text.slice(1)}`;
    return json.hasBulk ? Result.from(json.with(text)) : new Result({ ...fields, ...this.outline }, text);
  }

  without(keys: readonly string[]): Result {
    if (!keys.some((key) => key in this.outline)) return this;
    const json = this.#json;
    let kept = "";
    for (const [key, value] of partsOf(json.text))
      if (!keys.includes(key as string)) kept += `${kept && ","}${JSON.stringify(key)}:${value}`;
    if (json.hasBulk) return Result.from(json.with(`{${kept}}`));
    const outline: JsonObject = {};
    for (const key in this.outline) if (!keys.includes(key) && key !== "__proto__") outline[key] = this.outline[key];
    return new Result(outline, `{${kept}}`);
  }

  /** A member that is an object, as a result of its own. */
  member(name: string): Result | undefined {
    const found = this.#json.part(memberText(this.#json.text, name));
    return found.text.startsWith("{") ? Result.from(found) : undefined;
  }

  /** A member that is long, as its bytes. */
  bulkOf(name: string): Bulk | undefined {
    return this.#json.hasBulk ? unreadBulk(this.#json.parse(JSON.parse) as JsonObject, name) : undefined;
  }

  /** A member's JSON. Read while it is being written, bulk is not parsed. */
  payloadOf(name: string): Payload {
    const value = this.#json.parse(parseExact) as JsonObject;
    return Skeleton.of({ toJSON: () => value[name] }).payload;
  }

  /** A result that has these fields, and this one as a member. */
  inside(fields: JsonObject, name: string): Result {
    const value = { ...fields, [name]: this.#json.parse(parseExact) };
    return new Result(value, Skeleton.of(value));
  }

  /** A copy, parsed whole, that can be changed and written out again without loss. */
  exact(maxDepth?: number): JsonObject {
    return parseExact(this.text, maxDepth) as JsonObject;
  }

  /** Puts in the text that the visitor adds at its places, and leaves every other byte. Itself, if it adds none. */
  async inserting<Visitor extends { insertions: Insertions }>(root: Place<Visitor>, visitor: Visitor): Promise<Result> {
    await visitPlaces(this.#json, root, visitor);
    const { insertions } = visitor;
    return insertions.isEmpty ? this : Result.from(await this.#json.withInserted(insertions));
  }

  /** Of a large result, only the long members that `change` reads are parsed. */
  edit(change: (value: JsonObject) => void): Result {
    const value = this.#json.parse(parseExact) as JsonObject;
    change(value);
    return new Result(value, Skeleton.of(value));
  }
}
