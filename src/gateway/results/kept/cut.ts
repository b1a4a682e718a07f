import { partsOf, QUOTE } from "../../../protocol/json-spans.ts";
import { ChunkList } from "../../../runtime/chunk-list.ts";
import { byteLengthOf, bytesOf, type Pieces } from "../../../runtime/payload.ts";
import { asJsonArray, decodeString, isJson, trimmed } from "../json-bytes.ts";
import { outlineOf } from "./outline.ts";
import { ENVELOPE_BYTES, type JsonPart, jsonBytes, parsedSize, READ_TOOL, RESULT_META, sliceToFit } from "./pages.ts";

export interface CutOptions {
  /** The size above which it is cut. */
  maxSize: number;
  /** What later filters will add. */
  reserved: number;
  handle: string;
  /** The most that can be kept. */
  capacity: number;
  /** The most memory that parsing may take. */
  maxParsed: number;
}

export interface Cut {
  /** The result for the caller. */
  json: Uint8Array;
  /** Absent if it is over the capacity. */
  kept?: SharedArrayBuffer;
  jsonPart?: JsonPart;
}

const NEWLINE = Buffer.from("\n");
const COMMA = Buffer.from(",");

const stringIn = (value: Buffer | undefined): Buffer | undefined =>
  value?.[0] === QUOTE ? decodeString(value.subarray(1, -1)) : undefined;

/** Whether the structured content says only what the text does, as the specification advises servers. */
function repeats(structured: Buffer, text: Buffer, maxParsed: number): boolean {
  if (text.length === 0) return false;
  if (structured.equals(text)) return true;
  // SDKs wrap a value that is no object, as in {"result": …}.
  const [only, second] = partsOf(structured);
  if (!second && stringIn(only?.[1])?.equals(text)) return true;
  if (!isJson(text) || parsedSize(text) + parsedSize(structured) > maxParsed) return false;
  return Bun.deepEquals(JSON.parse(structured.toString()), JSON.parse(text.toString()), true);
}

interface Blocks {
  /** The text blocks, joined by line breaks. */
  text: Buffer;
  /** Their size as they were written. */
  size: number;
  /** Where the longest is in `text`. */
  longest: [start: number, end: number];
  /** The other blocks, each after a comma. */
  others: Buffer[];
  /** The size of the short text resources among those. */
  shortResources: number;
  /** The URI, as JSON, of the first resource whose text is in `text`. */
  uri?: Buffer;
}

/** The members of an embedded text resource. A `ui://` one is a page for the host to show, and must stay whole. */
function textResourceIn(block: Map<string | number, Buffer>): Map<string | number, Buffer> | undefined {
  const resource = new Map(partsOf(block.get("resource") ?? NEWLINE));
  return resource.has("text") && !stringIn(resource.get("uri"))?.toString().startsWith("ui://") ? resource : undefined;
}

/** There may be a million blocks, so nothing is held for each. Their texts are decoded in place. */
function readBlocks(content: Buffer | undefined, maxSize: number): Blocks {
  const [texts, others] = [new ChunkList(), new ChunkList()];
  let [count, size, shortResources] = [0, 0, 0];
  let uri: Buffer | undefined;
  let longest: Blocks["longest"] = [0, 0];
  for (const [, block] of content ? partsOf(content) : []) {
    const parts = new Map(partsOf(block));
    const type = String(stringIn(parts.get("type")));
    const resource = type === "resource" ? textResourceIn(parts) : undefined;
    const written = (type === "text" ? parts : resource)?.get("text");
    const isShortResource = resource && shortResources + block.length < maxSize / 8;
    if (written?.[0] === QUOTE) size += written.length - 2;
    if (written?.[0] !== QUOTE || isShortResource) {
      if (isShortResource) shortResources += block.length + 1;
      others.push(COMMA);
      others.push(block);
      continue;
    }
    uri ??= resource?.get("uri");
    const text = decodeString(written.subarray(1, -1), true);
    if (count++ > 0) texts.push(NEWLINE);
    if (text.length > longest[1] - longest[0]) longest = [texts.length, texts.length + text.length];
    texts.push(text);
  }
  const chunks = texts.slice(0, texts.length);
  const text = (chunks.length === 1 && chunks[0]) || Buffer.concat(chunks);
  return { text, size, longest, others: others.slice(0, others.length), shortResources, uri };
}

interface FoundJson {
  value: Buffer;
  part: JsonPart;
}

/** The whole text if it is JSON, or else the block that is most of it, as under a heading. */
function jsonIn({ text, longest }: Blocks): FoundJson | undefined {
  const length = longest[1] - longest[0];
  const ranges: Blocks["longest"][] = [[0, text.length]];
  if (length > text.length / 2 && length < text.length) ranges.push(longest);
  for (const [start, end] of ranges) {
    const bytes = text.subarray(start, end);
    const value = isJson(bytes) ? bytes : asJsonArray(bytes);
    if (value) return { value, part: { start, end, isSequence: value !== bytes } };
  }
  return undefined;
}

/** What is kept, and a short companion that stays in the result whole, such as the summary of structured rows. */
function divide(
  blocks: Blocks,
  structured: Buffer | undefined,
  { maxSize, maxParsed }: CutOptions,
): { whole: Buffer[]; json?: FoundJson; companion?: string } {
  const { text } = blocks;
  const isShort = (part: Buffer): boolean => part.length < maxSize && jsonBytes(part.toString()) <= maxSize / 8;
  if (!structured || repeats(structured, text, maxParsed)) return { whole: [text], json: jsonIn(blocks) };
  const from = (start: number): FoundJson => ({ value: structured, part: { start, end: start + structured.length } });
  if (isShort(text)) return { whole: [structured], json: from(0), companion: text.toString() };
  if (isShort(structured)) return { whole: [text], json: jsonIn(blocks), companion: structured.toString() };
  return { whole: [text, NEWLINE, structured], json: from(text.length + NEWLINE.length) };
}

function shared(parts: Buffer[]): Buffer<SharedArrayBuffer> {
  const bytes = Buffer.from(new SharedArrayBuffer(byteLengthOf(parts)));
  parts.reduce((at, part) => at + part.copy(bytes, at), 0);
  return bytes;
}

function noticeOf(size: number, nextOffset: number, handle?: string, outline?: string, uri?: Buffer): string {
  const next = handle
    ? `Do not repeat the call: use ${READ_TOOL} with handle "${handle}" and offset ${nextOffset}, or find${outline ? ", or path" : ""}.`
    : "The rest is too large to keep: ask the tool for less.";
  return `[Cut: the first ${nextOffset} of ${size} bytes follow${uri ? `, with the text of ${uri}` : ""}. ${next}${outline ? ` JSON outline: ${outline}` : ""}]`;
}

function writeObject(members: Iterable<[string | number, Pieces | Buffer]>): Pieces {
  const written = Array.from(members, ([key, value], index) => [
    `${index > 0 ? "," : ""}${JSON.stringify(key)}:`,
    value,
  ]);
  return ["{", ...written.flat(2), "}"];
}

/**
 * Undefined if a tool's text, text resources and structured content are within `maxSize`. Its other content stays as it
 * is. It overwrites `result`.
 */
export function cut(result: Buffer, options: CutOptions): Cut | undefined {
  const { maxSize, reserved, capacity } = options;
  const members = new Map(partsOf(result));
  const [content, structured, meta] = ["content", "structuredContent", "_meta"].map((key) => {
    const value = members.get(key);
    members.delete(key);
    return value?.toString("latin1", 0, 4) === "null" ? undefined : value;
  });
  const blocks = readBlocks(content, maxSize);
  if (blocks.size + (structured?.length ?? 0) <= maxSize) return undefined;

  const { whole, json, companion } = divide(blocks, structured, options);
  const size = byteLengthOf(whole);
  const handle = size <= capacity ? options.handle : undefined;
  const uri = blocks.uri && blocks.uri.length <= maxSize / 16 ? blocks.uri : undefined;
  const outline =
    json && outlineOf(trimmed(json.value), (outline) => jsonBytes(outline) <= Math.min(maxSize / 8, 2000));
  const write = (start: string, end: number, otherBlocks: Buffer[]): Pieces => {
    // A client that has a limit of its own drops the end.
    const said = [noticeOf(size, end, handle, outline, uri), start, ...(companion ? [companion] : [])];
    const textBlocks = said.map((text) => JSON.stringify({ type: "text", text })).join();
    const ours = { handle, size, nextOffset: handle && end < size ? end : undefined };
    const metaMembers = new Map<string | number, Pieces | Buffer>(meta && partsOf(meta));
    metaMembers.set(RESULT_META, [JSON.stringify(ours)]);
    return writeObject([
      ...members,
      ["content", ["[", textBlocks, ...otherBlocks, "]"]],
      ["_meta", writeObject(metaMembers)],
    ]);
  };
  // A large `_meta` is for the client and not the model, and may take only so much from the text.
  const frame = Math.min(byteLengthOf(write("", size - 1, [])) + blocks.shortResources, Math.ceil(maxSize * 0.75));
  const start = sliceToFit(
    Buffer.concat(whole, Math.min(size, maxSize)),
    0,
    maxSize - ENVELOPE_BYTES - reserved - frame,
  );
  return {
    json: bytesOf(write(start.text, start.end, blocks.others)),
    kept: handle ? shared(whole).buffer : undefined,
    jsonPart: json?.part,
  };
}
