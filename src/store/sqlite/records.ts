import { keyPart } from "../keys.ts";
import { DAY_MS } from "../meter.ts";
import { type Changes, type Fields, type Records, withChanges } from "../store.ts";
import type { DataFile } from "./database.ts";
import { readBelievedTime } from "./sweep.ts";

/** @limit One caller's sessions, or other records of one kind that expire, in dataDir | Once a minute, those that would expire first are deleted */
const CALLER_BYTES = 64 * 2 ** 20;
/** What a row and its index entries take besides the fields. */
const ROW_BYTES = 400;

/** A change to a record is on the disk before it resolves. A lease and a renewal outlast only the process. */
export class SqliteRecords implements Records {
  /** What `reread` has given. It holds until another process commits. */
  readonly #known = new Map<string, { version: number; fields: Readonly<Fields> | undefined }>();

  constructor(private readonly file: DataFile) {}

  async write(key: string, changes: Changes, ttlMs: number): Promise<void> {
    await this.file.write(
      () => {
        const version = this.#known.has(key) && ttlMs === Infinity ? this.file.version : undefined;
        const known = this.#known.get(key);
        // A record that has expired only by a clock that is not yet believed keeps its other fields.
        const before =
          known?.fields && known.version === version
            ? known.fields
            : this.#get(key, readBelievedTime(this.file).believed);
        return { version, fields: this.#put(key, withChanges(before, changes), ttlMs) };
      },
      ({ version, fields }) => version !== undefined && this.#known.set(key, { version, fields }),
    );
    await this.file.sync();
  }

  async update(key: string, changes: Changes, ttlMs: number): Promise<Fields | undefined> {
    const fields = await this.file.write(() => {
      const before = this.#get(key);
      return before && this.#put(key, withChanges(before, changes), ttlMs);
    });
    if (fields && Object.keys(changes).length > 0) await this.file.sync();
    return fields;
  }

  async read(key: string): Promise<Fields | undefined> {
    return this.#get(key);
  }

  async reread(key: string): Promise<Readonly<Fields> | undefined> {
    const { version } = this.file;
    if (this.#known.get(key)?.version !== version) this.#known.set(key, { version, fields: this.#get(key) });
    return this.#known.get(key)?.fields;
  }

  async take(key: string): Promise<Fields | undefined> {
    const fields = await this.file.write(() => {
      const found = this.#get(key);
      this.#known.delete(key);
      // Also one that looks expired, which would be back once a wrong clock is set right.
      this.file.run("DELETE FROM records WHERE key = ?", keyPart(key));
      return found;
    });
    if (fields) await this.file.sync();
    return fields;
  }

  lease(key: string, holder: string, ttlMs: number): Promise<string> {
    const { file } = this;
    return file.write(() => {
      const [name, now] = [keyPart(key), Date.now()];
      // One that ends far later was taken under a wrong clock.
      const sql = "SELECT holder FROM leases WHERE key = ? AND expires > ? AND expires < ?";
      const [held] = file.all<{ holder: string }>(sql, name, now, now + ttlMs + DAY_MS);
      if (held && held.holder !== holder) return held.holder;
      file.run("REPLACE INTO leases VALUES (?, ?, ?)", name, holder, now + ttlMs);
      return holder;
    });
  }

  async release(key: string, holder: string): Promise<void> {
    await this.file.write(() => this.file.run("DELETE FROM leases WHERE key = ? AND holder = ?", keyPart(key), holder));
  }

  /** Deletes, of a caller who is over the bound, the records that would expire first. */
  async trim(maxBytes = CALLER_BYTES): Promise<void> {
    const over = this.file.all<{ kind: string; caller: string }>(
      `SELECT kind, caller FROM records WHERE caller IS NOT NULL AND expires IS NOT NULL
       GROUP BY kind, caller HAVING sum(size) > ?`,
      maxBytes,
    );
    const trim = `DELETE FROM records WHERE rowid IN (SELECT id FROM (
      SELECT rowid AS id, sum(size) OVER (ORDER BY expires DESC, rowid DESC) AS total
      FROM records WHERE kind = ? AND caller = ? AND expires IS NOT NULL) WHERE total > ?)`;
    for (const { kind, caller } of over) await this.file.write(() => this.file.run(trim, kind, caller, maxBytes));
  }

  #get(key: string, time = Date.now()): Fields | undefined {
    const [row] = this.file.all<{ fields: string }>(
      "SELECT fields FROM records WHERE key = ? AND (expires IS NULL OR expires > ?)",
      keyPart(key),
      time,
    );
    return row && JSON.parse(row.fields);
  }

  #put(key: string, fields: Fields, ttlMs: number): Fields {
    const [name, text] = [keyPart(key), JSON.stringify(fields)];
    this.#known.delete(key);
    this.file.run(
      "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)",
      name,
      name.slice(0, name.indexOf(":") + 1),
      fields.caller === undefined ? null : keyPart(fields.caller),
      ROW_BYTES + Buffer.byteLength(text),
      Number.isFinite(ttlMs) ? Math.ceil(Date.now() + ttlMs) : null,
      text,
    );
    return fields;
  }
}
