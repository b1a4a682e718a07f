import type { RedisConfig } from "../config/schema.ts";
import type { History } from "./history.ts";
import type { Charge, ChargeResult, Counter, Meter } from "./meter.ts";

export type Fields = Record<string, string>;
/** Fields to set, and with null those to remove. */
export type Changes = Record<string, string | null>;

export function withChanges(fields: Readonly<Fields> | undefined, changes: Changes): Fields {
  const changed = { ...fields, ...changes };
  for (const name in changes) if (changes[name] === null) delete changed[name];
  return changed as Fields;
}

/**
 * Small records with a lifetime, which may be `Infinity`. The empty field name is reserved. Every method rejects with
 * `StoreUnavailable` when the store does not answer.
 */
export interface Records {
  /** Creates or updates: makes the changes, and restarts the lifetime. */
  write(key: string, changes: Changes, ttlMs: number): Promise<void>;
  /** As `write`, but only if the record exists. Returns all its fields afterwards. With no changes, it only renews. */
  update(key: string, changes: Changes, ttlMs: number): Promise<Fields | undefined>;
  read(key: string): Promise<Fields | undefined>;
  /**
   * As `read`, for the few records that have no lifetime, may be large, and are read often. It gives the same object for
   * as long as the record is unchanged, and then costs next to nothing.
   */
  reread(key: string): Promise<Readonly<Fields> | undefined>;
  /** Reads and deletes in one step: of any number of takers, one gets the record. */
  take(key: string): Promise<Fields | undefined>;
  /** Takes the lease if it is free, or renews it if `holder` has it. Returns who holds it now. */
  lease(key: string, holder: string, ttlMs: number): Promise<string>;
  /** Frees the lease, if `holder` has it. */
  release(key: string, holder: string): Promise<void>;
}

/** Messages between the replicas of one deployment: at most once, and in order from one sender. */
export interface Bus {
  /** Random, of this process, in `[A-Za-z0-9]`. */
  readonly replica: string;
  /** False while nothing can be sent to another replica. */
  readonly up: boolean;
  /** Handles a topic, whether sent to this replica or to all. Returns the function that stops it. */
  on<T>(topic: string, handle: (message: T) => void): () => void;
  /** To one replica, which may be this one. False if it is not listening; rejects with `StoreUnavailable`. */
  send(replica: string, topic: string, message: unknown): Promise<boolean>;
  /** To every other replica. Resolves once published, or once that has failed: it never rejects. */
  broadcast(topic: string, message: unknown): Promise<void>;
  /** Whether a replica that `send` does not reach listens on the channel of another release. */
  isOfOtherRelease(replica: string): Promise<boolean>;
  /** With keys, all that this replica sends through Redis is sealed. */
  sealWith(secretKeys: readonly string[]): void;
  /** Called whenever listening resumes after a gap, in which messages may have been missed. */
  onGap(handle: () => void): () => void;
}

/** Under this topic a sender gets back a message that its receiver could not read, for want of the same key. */
export const returnedTopic = (topic: string): string => `returned:${topic}`;

export class StoreUnavailable extends Error {}

/** The store works, but did not get to this operation in time. It did not run. */
export class StoreOverloaded extends StoreUnavailable {
  constructor() {
    super("Redis is behind with its work");
  }
}

/** One of the two shards that a charge needs is unavailable. Nothing was charged. */
export class ShardUnavailable extends StoreUnavailable {
  constructor(
    /** Those of the charge's counters that the shard holds. */
    readonly counters: readonly Counter[],
    readonly holdsLabels: boolean,
    /** Decides this shard's part of a charge as `chargeAlone` does, and the rest as `charge` does. */
    readonly chargeWithout: (charge: Charge) => Promise<ChargeResult>,
  ) {
    super("a shard of the Redis Cluster is unavailable");
  }
}

export interface StoreStatus {
  /** False while the store is down, and while it answers but refuses writes, as a full Redis does. */
  writable: boolean;
  /** Why it is not writable, in Redis's or the system's words. Scrub it before showing it. */
  cause?: string;
  /** Set while a shard of a Cluster that holds some callers' counts is down or refuses writes. Scrub the cause. */
  failedShard?: { up: boolean; cause: string };
  /** Redis's `maxmemory-policy`, if that lets it delete keys. */
  evictionPolicy?: string;
  /** False if Redis does not tell its policy and use of memory. */
  memoryKnown: boolean;
  /** Redis is nearly full, so new ledger rows wait in this replica. */
  ledgerPaused: boolean;
}

export function evictionWarning(policy: string): string {
  return (
    `Redis may evict keys (maxmemory-policy is ${policy}): when it is full, a used-up budget can start afresh ` +
    "and the ledger can lose days. Set maxmemory-policy to noeviction"
  );
}

export interface Store {
  /** The TCP ports of the servers that it has found, which a Sentinel or a Cluster names. */
  serverPorts?(): Iterable<number>;
  /** True for Redis, with which any replica can serve any request. */
  readonly shared: boolean;
  /** False while Redis is unreachable or unresponsive. Commands then fail at once. */
  readonly up: boolean;
  readonly status: StoreStatus;
  /** For Redis: the bytes that can be added before budgets and sessions have too little room. */
  readonly spareBytes?: number;
  readonly records: Records;
  readonly bus: Bus;
  readonly meter: Meter;
  readonly history: History;
  /** The days, `YYYY-MM-DD`, of which some process has counted calls that it could not write to the ledger. */
  daysWithUnsavedCalls?(): string[];
  /** Takes the credentials and TLS settings for later connections. Those that are open stay so. */
  renewCredentials(config: RedisConfig): void;
  close(): Promise<void>;
}
