import { Database } from "bun:sqlite";
import { callerOf, type History, type HistoryBounds, type HistoryPage, PAGE_LINES } from "../history.ts";
import type { DataFile } from "./database.ts";
import { createTables } from "./format.ts";

/** The rows numbered from ?1 to ?2, of the caller ?3 if that is given. */
const ROWS = "FROM history WHERE number BETWEEN ?1 AND ?2 AND caller = coalesce(?3, caller)";
/** Adds those rows to their callers' sums, times ?4. */
const COUNT = `INSERT INTO history_callers SELECT caller, ?4 * count(*), ?4 * sum(bytes) ${ROWS} GROUP BY caller
  ON CONFLICT (caller) DO UPDATE SET lines = lines + excluded.lines, bytes = bytes + excluded.bytes`;
/** With max(), SQLite takes `caller` from the row that has the most. */
const TOTALS = "SELECT total(lines) AS lines, total(bytes) AS bytes, max(bytes) AS most, caller FROM history_callers";

interface Totals {
  lines: number;
  bytes: number;
  /** No caller has more bytes. */
  most: number;
  caller: string;
}

export class SqliteHistory implements History {
  /** As of this process's last append, and the file's version then. Summing them again takes a pass over all callers. */
  #last: (Totals & { version: number }) | undefined;

  constructor(private readonly file: Pick<DataFile, "all" | "run" | "write" | "version">) {}

  async append(lines: readonly string[], bounds: HistoryBounds): Promise<void> {
    const { file } = this;
    const work = () => {
      const first = this.#next();
      let added = 0;
      for (const [at, line] of lines.entries()) {
        const bytes = Buffer.byteLength(line);
        file.run("INSERT INTO history VALUES (?, ?, ?, ?)", first + at, callerOf(line), bytes, line);
        added += bytes;
      }
      const newest = first + lines.length - 1;
      file.run(COUNT, first, newest, null, 1);
      const all = this.#totals(lines.length, added);
      // The newest row stays whatever its size, since the numbers go on from it.
      this.#trim(all, newest - 1, bounds);
      return { ...all, version: file.version };
    };
    await file.write(work, (all) => {
      this.#last = all;
    });
  }

  async read(from: number, before: number): Promise<HistoryPage> {
    const end = Math.min(before, this.#next());
    const sql = "SELECT number, line FROM history WHERE number >= ? AND number < ? ORDER BY number DESC LIMIT ?";
    const rows = this.file.all<{ number: number; line: string }>(sql, from, end, PAGE_LINES);
    return { end, lines: rows.reverse().map(({ number, line }) => [number, line]) };
  }

  /** `most` and `caller` are exact if that caller holds over half. */
  #totals(lines: number, bytes: number): Totals {
    const last = this.#last;
    if (last?.version === this.file.version && (last.most + bytes) * 2 <= last.bytes)
      return { ...last, lines: last.lines + lines, bytes: last.bytes + bytes, most: last.most + bytes };
    return this.file.all<Totals>(TOTALS)[0] as Totals;
  }

  #trim(all: Totals, last: number, bounds: HistoryBounds): void {
    const { file } = this;
    const isOver = () => all.lines > bounds.calls || all.bytes > bounds.bytes;
    let { most } = all;
    for (const busy of [all.caller, null]) {
      const goesOn = () => isOver() && (busy === null || most * 2 > all.bytes);
      let from: number | undefined;
      let through = -1;
      while (goesOn()) {
        const sql = `SELECT number, bytes ${ROWS} ORDER BY number LIMIT 100`;
        const rows = file.all<{ number: number; bytes: number }>(sql, through + 1, last, busy);
        if (rows.length === 0) break;
        for (const { number, bytes } of rows) {
          if (!goesOn()) break;
          from ??= number;
          through = number;
          all.lines--;
          all.bytes -= bytes;
          most -= bytes;
        }
      }
      if (from === undefined) continue;
      file.run(COUNT, from, through, busy, -1);
      file.run(
        `DELETE FROM history_callers WHERE lines = 0 AND caller IN (SELECT caller ${ROWS})`,
        from,
        through,
        busy,
      );
      file.run(`DELETE ${ROWS}`, from, through, busy);
    }
  }

  #next(): number {
    return this.file.all<{ next: number | null }>("SELECT max(number) + 1 AS next FROM history")[0]?.next ?? 0;
  }
}

export function historyInMemory(): History {
  const database = new Database(":memory:");
  createTables(database);
  return new SqliteHistory({
    all: (sql, ...values) => database.query(sql).all(...values) as never,
    run: (sql, ...values) => database.query(sql).run(...values).changes,
    async write(work, committed) {
      const result = database.transaction(work)();
      committed?.(result);
      return result;
    },
    version: 0,
  });
}
