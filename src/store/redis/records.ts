import { randomInt } from "node:crypto";
import { keyPart } from "../keys.ts";
import { type Changes, type Fields, type Records, withChanges } from "../store.ts";
import { type RedisConnection, Script } from "./connection.ts";
import source from "./records.lua" with { type: "text" };

const SCRIPT = new Script(source);
/** An edit by hand may leave the revision as it was, so `reread` fetches a whole record at least this often. */
const TRUST_MS = 30_000;

function lifetime(ttlMs: number): number {
  return ttlMs === Number.POSITIVE_INFINITY ? 0 : Math.max(1, Math.ceil(ttlMs));
}

function argumentsOf(changes: Changes): (string | number)[] {
  const removed = Object.keys(changes).filter((name) => changes[name] === null);
  const set = Object.entries(changes).flatMap(([name, value]) => (value === null ? [] : [name, value]));
  return [removed.length, ...removed, ...set];
}

function fieldsOf(flat: string[]): Fields | undefined {
  if (flat.length === 0) return undefined;
  return Object.fromEntries(flat.flatMap((name, at) => (at % 2 === 0 && name ? [[name, flat[at + 1] ?? ""]] : [])));
}

export class RedisRecords implements Records {
  /** What `reread` has given, and when it was fetched whole. A record without a revision has "". */
  readonly #known = new Map<string, { revision: string; fields: Readonly<Fields> | undefined; at: number }>();

  constructor(readonly connection: RedisConnection) {}

  async write(key: string, changes: Changes, ttlMs: number): Promise<void> {
    const args = ["write", lifetime(ttlMs), this.#known.has(key) ? randomInt(2 ** 47) : "", ...argumentsOf(changes)];
    const [before, revision = ""] = (await this.#run(`record:${keyPart(key)}`, args)) as string[];
    const known = this.#known.get(key);
    if (before && known?.revision === before)
      this.#known.set(key, { revision, fields: withChanges(known.fields, changes), at: known.at });
  }

  update(key: string, changes: Changes, ttlMs: number): Promise<Fields | undefined> {
    return this.#record(key, ["update", lifetime(ttlMs), "", ...argumentsOf(changes)]);
  }

  read(key: string): Promise<Fields | undefined> {
    return this.#record(key, ["read"]);
  }

  async reread(key: string): Promise<Readonly<Fields> | undefined> {
    const [known, at] = [this.#known.get(key), performance.now()];
    const args = ["reread", 0, known && at < known.at + TRUST_MS ? known.revision : ""];
    const [revision, flat] = (await this.#run(`record:${keyPart(key)}`, args)) as [string, string[]?];
    if (!flat) return known?.fields;
    const fields = fieldsOf(flat);
    this.#known.set(key, { revision, fields, at });
    return fields;
  }

  take(key: string): Promise<Fields | undefined> {
    return this.#record(key, ["take"]);
  }

  async lease(key: string, holder: string, ttlMs: number): Promise<string> {
    return (await this.#run(`lease:${keyPart(key)}`, ["lease", lifetime(ttlMs), holder])) as string;
  }

  async release(key: string, holder: string): Promise<void> {
    await this.#run(`lease:${keyPart(key)}`, ["release", 0, holder]);
  }

  #run(key: string, args: (string | number)[]): Promise<unknown> {
    return this.connection.run(SCRIPT, [this.connection.base + key], args);
  }

  async #record(key: string, args: (string | number)[]): Promise<Fields | undefined> {
    return fieldsOf((await this.#run(`record:${keyPart(key)}`, args)) as string[]);
  }
}
