import { nextSlice } from "../../../runtime/waiting.ts";
import { type MessageBuffer, type Received, textAround } from "./message-buffer.ts";

const NEWLINE = 10;
const OPEN_BRACE = 123;
const LINES_A_SLICE = 256;

/** Splits a byte stream into lines, and stops reading while `buffer` says so. A line that is too long is reported by its ends. */
export async function readLines(
  stream: ReadableStream<Uint8Array>,
  buffer: MessageBuffer,
  on: { line(line: Received): void; tooLong(ends: string): void },
): Promise<void> {
  const finish = (): void => {
    const { size, isTooLong } = buffer;
    const line = buffer.take();
    if (isTooLong) on.tooLong(textAround(line));
    else if (size > 0) on.line(line);
  };
  let lines = 0;
  try {
    for await (const bytes of stream) {
      const chunk = Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
      let start = 0;
      for (let end = chunk.indexOf(NEWLINE); end >= 0; end = chunk.indexOf(NEWLINE, start)) {
        // Nearly every line is small and comes whole, and so is decoded where it lies.
        if (buffer.isSmallAndWhole(end - start) && chunk[start] === OPEN_BRACE)
          on.line(chunk.toString("utf8", start, end));
        else {
          buffer.push(chunk.subarray(start, end));
          finish();
        }
        start = end + 1;
        if (++lines % LINES_A_SLICE === 0) await nextSlice();
      }
      if (start < chunk.length) buffer.push(chunk.subarray(start));
      const pause = buffer.pause();
      if (pause) await pause;
    }
    finish();
  } finally {
    buffer.release();
  }
}
