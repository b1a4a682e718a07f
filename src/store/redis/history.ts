import { type History, type HistoryBounds, type HistoryPage, type NumberedLine, PAGE_LINES } from "../history.ts";
import { DAY_MS } from "../meter.ts";
import { type RedisConnection, Script } from "./connection.ts";
import source from "./history.lua" with { type: "text" };

const SCRIPT = new Script(source);
/** From the last call, so that a history which was turned off goes away. */
const LIFETIME_MS = 30 * DAY_MS;
/** The least that each step gives back to a full Redis. */
const ROOM_BYTES = 256 * 1024;

export class RedisHistory implements History {
  readonly #keys: string[];

  constructor(readonly connection: RedisConnection) {
    this.#keys = ["", "-totals", "-callers", "-older"].map((suffix) => `${connection.base}history${suffix}`);
  }

  async append(lines: readonly string[], { calls, bytes }: HistoryBounds): Promise<void> {
    const { most, growth } = this.connection.memory.historyRoom;
    const isFull = this.connection.status.cause?.startsWith("OOM");
    if (lines.length === 0 && !isFull) return;
    // The figures may be from before it filled up, or not to be had.
    const bounds = [calls, Math.min(bytes, most), Math.min(growth, isFull ? -ROOM_BYTES : bytes)];
    await this.connection.run(SCRIPT, this.#keys, ["append", ...bounds, LIFETIME_MS, ...lines]);
  }

  async read(from: number, before: number): Promise<HistoryPage> {
    const page = await this.connection.run(SCRIPT, this.#keys, ["read", from, before, PAGE_LINES]);
    const [end, lines, first] = page as [number, string[], number?];
    if (first !== undefined) return { end, lines: lines.map((line, at) => [first + at, line]) };
    const numbered = (line: string): NumberedLine => [Number.parseInt(line, 10), line.slice(line.indexOf(" ") + 1)];
    return { end, lines: lines.map(numbered).reverse() };
  }
}
