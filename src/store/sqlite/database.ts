import { Database, type SQLQueryBindings } from "bun:sqlite";
import { statSync } from "node:fs";
import { chmod, type FileHandle, open, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { log } from "../../telemetry/log.ts";
import { StoreUnavailable } from "../store.ts";
import { causeIn, DATABASE_FILE } from "./folder.ts";
import { createTables, OPEN_TIMEOUT_MS, verify } from "./format.ts";

/** @limit How long a write to dataDir waits for other processes | The folder counts as taking no writes until it does again */
const LOCK_TIMEOUT_MS = 2000;
const RETRY_MS = 1;
const LOG_BYTES = 8 * 2 ** 20;
/** For a new file. A commit writes whole pages, and a call changes a few bytes in each of two or three. */
const PAGE_BYTES = 2048;

/** SQLite's own way to wait for a lock would stop every call of this process. */
async function retryWhileBusy<T>(deadline: number, work: () => T): Promise<T> {
  for (;;) {
    try {
      return work();
    } catch (error) {
      if (!(error as NodeJS.ErrnoException).code?.startsWith("SQLITE_BUSY") || Date.now() > deadline) throw error;
    }
    await Bun.sleep(RETRY_MS);
  }
}

const REMOVED = `${DATABASE_FILE} was removed or replaced while it was open. Put it back, or restart to begin with no data`;

export const databaseFailed = (reason: string | undefined, cause?: unknown): StoreUnavailable =>
  new StoreUnavailable(`the database in dataDir failed: ${reason}`, { cause });

/**
 * The SQLite file, with a write-ahead log: a read never waits, and a commit is a write to the kernel, which outlasts the
 * process. `sync` makes it outlast the machine.
 */
export class DataFile {
  /** Why the last write failed. Nothing once one has succeeded. */
  failure: string | undefined;
  /** Whether the path, at the last `sync`, led to another file or none, so that no other process would see a write. */
  isRemoved = false;
  #isDirty = false;
  #isClosed = false;
  #writes: Promise<unknown> = Promise.resolve();
  #syncing: Promise<unknown> = Promise.resolve();
  #nextSync: Promise<void> | undefined;
  readonly #inode: bigint | undefined;
  readonly #transaction: (work: () => unknown) => unknown;

  private constructor(
    readonly folder: string,
    /** When the file had last been written, or else the present. */
    readonly changedBeforeOpen: number,
    private readonly database: Database,
    private readonly writeAheadLog: FileHandle,
  ) {
    this.#inode = this.#inodeAtPath();
    this.#transaction = database.transaction((work: () => unknown) => work()).immediate;
  }

  static async open(folder: string): Promise<DataFile> {
    const file = join(folder, DATABASE_FILE);
    const written = [file, `${file}-wal`].map((path) => Bun.file(path)).filter(({ size }) => size > 0);
    const changedAt = written.length > 0 ? Math.max(...written.map(({ lastModified }) => lastModified)) : Date.now();
    verify(file);
    // SQLite gives its other files the mode of this one.
    await writeFile(file, "", { flag: "wx", mode: 0o600 }).catch((error) => {
      if (error.code !== "EEXIST") throw error;
    });
    const database = new Database(file);
    try {
      await retryWhileBusy(Date.now() + OPEN_TIMEOUT_MS, () => {
        database.run(`PRAGMA page_size = ${PAGE_BYTES}`);
        database.query("PRAGMA journal_mode = WAL").all();
        const [pageBytes] = database.query("PRAGMA page_size").values()[0] as [number];
        database.run(`PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = ${LOG_BYTES};
          PRAGMA wal_autocheckpoint = ${LOG_BYTES / 2 / pageBytes}`);
        // A new file gets its pages now, while the disk has room.
        if (createTables(database)) database.query("PRAGMA wal_checkpoint").all();
      });
      // A restored backup may have wider modes.
      for (const suffix of ["", "-wal", "-shm"]) await chmod(file + suffix, 0o600);
      return new DataFile(folder, changedAt, database, await open(`${file}-wal`, "r+"));
    } catch (error) {
      database.close();
      throw error;
    }
  }

  /** Changes when another process commits, and not when this one does. */
  get version(): number {
    return this.all<{ data_version: number }>("PRAGMA data_version")[0]?.data_version ?? Number.NaN;
  }

  /** Throws `StoreUnavailable`. */
  all<Row>(sql: string, ...values: SQLQueryBindings[]): Row[] {
    try {
      return this.database.query<Row, SQLQueryBindings[]>(sql).all(...values);
    } catch (error) {
      throw this.database.inTransaction ? error : databaseFailed((error as Error).message, error);
    }
  }

  /** For use inside `write`. Returns how many rows it changed. */
  run(sql: string, ...values: SQLQueryBindings[]): number {
    const { changes } = this.database.query(sql).run(...values);
    this.#isDirty ||= changes > 0;
    return changes;
  }

  /**
   * Runs `work` in a transaction, after the writes that were asked for before it. `committed` follows with nothing in
   * between. `work` may be run again, after a rollback. Rejects with `StoreUnavailable`.
   */
  write<T>(work: () => T, committed?: (result: T) => void): Promise<T> {
    const deadline = Date.now() + LOCK_TIMEOUT_MS;
    const attempt = (): T => {
      if (this.isRemoved) throw new Error(REMOVED);
      const before = this.failure === undefined ? undefined : this.#changedRows();
      const result = this.#commit(work);
      committed?.(result);
      // A transaction that changes nothing succeeds on a full disk too.
      if (before !== undefined && this.#changedRows() > before) {
        log.info("the database in dataDir takes writes again");
        this.failure = undefined;
      }
      return result;
    };
    const done = this.#writes.then(() => retryWhileBusy(deadline, attempt)).catch((error) => this.#fail(error));
    this.#writes = done.catch(() => {});
    return done;
  }

  /** Resolves when the commits so far are on the disk. Those who ask during one sync share the next. */
  sync(): Promise<void> {
    this.#nextSync ??= this.#syncing.then(() => {
      this.#nextSync = undefined;
      const done = this.#sync().catch((error) => this.#fail(error));
      this.#syncing = done.catch(() => {});
      return done;
    });
    return this.#nextSync;
  }

  /** Looks whether the file is still in its place, as `sync` does. */
  checkPlace(): void {
    this.isRemoved = this.#inodeAtPath() !== this.#inode;
  }

  async close(): Promise<void> {
    await this.#writes;
    await this.sync().catch(() => {});
    this.#isClosed = true;
    await this.writeAheadLog.close();
    this.database.close();
  }

  async #sync(): Promise<void> {
    this.checkPlace();
    if (this.isRemoved) throw new Error(REMOVED);
    if (!this.#isDirty) return;
    this.#isDirty = false;
    await this.writeAheadLog.datasync();
  }

  #commit<T>(work: () => T): T {
    try {
      return this.#transaction(work) as T;
    } catch (error) {
      if (!/^SQLITE_(FULL|IOERR)/.test((error as NodeJS.ErrnoException).code ?? "")) throw error;
      // After a checkpoint the log is written from its start again, which needs no more of the disk.
      this.database.query("PRAGMA wal_checkpoint").all();
      return this.#transaction(work) as T;
    }
  }

  #inodeAtPath(): bigint | undefined {
    return statSync(join(this.folder, DATABASE_FILE), { bigint: true, throwIfNoEntry: false })?.ino;
  }

  #changedRows(): number {
    return this.all<{ count: number }>("SELECT total_changes() AS count")[0]?.count ?? 0;
  }

  #fail(err: Error): never {
    const cause = causeIn(this.folder, err);
    if (this.failure === undefined && !this.#isClosed) log.error({ cause }, "cannot write to the database in dataDir");
    this.failure = cause;
    throw databaseFailed(cause, err);
  }
}
