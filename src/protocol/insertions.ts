import { ChunkList } from "../runtime/chunk-list.ts";
import type { Payload } from "../runtime/payload.ts";
import { slicesOf } from "../runtime/yielding.ts";

/** Where to put a few texts into a long one, in the order of the offsets. */
export class Insertions {
  /** The last is empty, for insertions that were taken back. */
  readonly #texts: Buffer[];
  /** An offset and the index of a text, for each. */
  #entries = new Uint32Array(16);
  #length = 0;
  #takenBack = 0;

  constructor(texts: string[]) {
    this.#texts = [...texts, ""].map((text) => Buffer.from(text));
  }

  get isEmpty(): boolean {
    return this.#length === 2 * this.#takenBack;
  }

  /** `text` is an index in the constructor's list. */
  add(offset: number, text: number): void {
    if (this.#length === this.#entries.length) {
      const entries = new Uint32Array(4 * this.#length);
      entries.set(this.#entries);
      this.#entries = entries;
    }
    this.#entries[this.#length++] = offset;
    this.#entries[this.#length++] = text;
  }

  /** 1 is the last that was added. */
  takeBack(fromEnd: number): void {
    this.#entries[this.#length - 2 * fromEnd + 1] = this.#texts.length - 1;
    this.#takenBack++;
  }

  /** Turns offsets in the old text into those in the new. They must be asked for in order. */
  newOffsets(): (offset: number) => number {
    const entries = this.#entries.subarray(0, this.#length);
    const lengths = this.#texts.map(({ length }) => length);
    let [index, added] = [0, 0];
    return (offset) => {
      for (; index < entries.length && (entries[index] as number) < offset; index += 2)
        added += lengths[entries[index + 1] as number] as number;
      return offset + added;
    };
  }

  /** The new text. Only the slices that change are copied. */
  async into(payload: Payload): Promise<ChunkList> {
    const written = new ChunkList();
    const newOffset = this.newOffsets();
    let [start, index] = [0, 0];
    for await (const slice of slicesOf(payload)) {
      const size = newOffset(start + slice.length) - written.length;
      const changed = size === slice.length ? slice : Buffer.allocUnsafe(size);
      if (changed !== slice) index = this.#write(slice, start, index, changed);
      written.push(changed);
      start += slice.length;
    }
    return written;
  }

  /** Returns the entry after the last that it wrote. */
  #write(slice: Buffer, start: number, first: number, target: Buffer): number {
    // The slice is put at the end, and each run moves forward from there: that is quicker than a copy between buffers.
    const added = target.length - slice.length;
    target.set(slice, added);
    const entries = this.#entries;
    let index = first;
    for (let from = added, shift = added; shift > 0; index += 2) {
      const text = this.#texts[entries[index + 1] as number] as Buffer;
      if (text.length === 0) continue;
      const end = (entries[index] as number) - start + added;
      target.copyWithin(from - shift, from, end);
      target.set(text, end - shift);
      shift -= text.length;
      from = end;
    }
    return index;
  }
}
