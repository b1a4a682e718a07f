import type { Limits } from "../../config/schema.ts";
import { isLogLevel } from "../../protocol/client.ts";
import { digest } from "../../protocol/json.ts";
import { FairMap } from "../../runtime/fair-map.ts";
import { fitsShare } from "../../runtime/fair-share.ts";
import { randomId } from "../../runtime/random-id.ts";
import { lengthOf } from "../../store/memory-records.ts";
import { type Changes, type Fields, type Store, withChanges } from "../../store/store.ts";
import type { ClientHandshake, ClientSession } from "./client-session.ts";

const TOPIC = "session";
const SUBSCRIPTION = "sub:";
/** A session in use renews its lifetime this often at most. */
const RENEW_MS = 60_000;
const ABANDONED_MS = 5 * RENEW_MS;
/** After an outage, the time that the other replicas get to write back the sessions which only they know. */
const RECOVERY_MS = 2000;
/** Of the memory's capacity. */
const CACHE_SHARE = 1 / 8;
const SESSION_BYTES = 500;

export const levelChange = (level: string): Changes => ({ level });
export const streamChange = (replica: string): Changes => ({ stream: replica });
export const subscriptionChange = (uri: string, subscribed: boolean): Changes => ({
  [SUBSCRIPTION + uri]: subscribed ? "1" : null,
});

export interface StoredSession extends ClientSession {
  id: string;
  caller: string;
  /** The route that it was opened on: "" for `/mcp`. */
  route: string;
  /** The replica that last had its GET stream. */
  stream?: string;
}

interface CacheEntry {
  session: StoredSession;
  fields: Fields;
  renewedAt: number;
  /** The store may have a newer record, or none. */
  maybeStale: boolean;
  /** What has changed while the store was down. */
  unsaved?: Changes;
}

function sessionOf(id: string, fields: Fields): StoredSession {
  // Stored records name the handshake `greeting`.
  const { greeting: handshake = "{}", caller = "", route = "", level, stream } = fields;
  const subscriptions = new Set<string>();
  for (const field in fields) if (field.startsWith(SUBSCRIPTION)) subscriptions.add(field.slice(SUBSCRIPTION.length));
  const logLevel = isLogLevel(level) ? level : undefined;
  return {
    ...(JSON.parse(handshake) as ClientHandshake),
    id,
    caller,
    route,
    stream,
    logLevel,
    subscriptions,
  };
}

/** A session id grants access to the session, so the store gets only its digest. */
const keyOf = (id: string): string => `session:${digest(id)}`;

/**
 * The sessions of Streamable HTTP clients: records in the store, cached on each replica. While Redis is down, the
 * cache is all there is, and it is written back afterwards. They are too many for a replicated map, of which every
 * replica holds all.
 */
export class SessionStore {
  readonly #cache: FairMap<string, CacheEntry>;
  /** Counts invalidations from other replicas, to detect one that arrives during a read. */
  #invalidations = 0;
  #resumedAt = 0;

  constructor(
    private readonly store: Store,
    private readonly limits: () => Limits,
    /** Called when a session has changed or ended on another replica. */
    onRemoteChange: (id: string) => void,
  ) {
    this.#cache = new FairMap(() => limits().sessions, CACHE_SHARE);
    store.bus.on<string>(TOPIC, (id) => {
      this.#invalidations++;
      this.#cache.delete(id);
      onRemoteChange(id);
    });
    store.bus.onGap(() => {
      this.#resumedAt = Date.now();
      for (const [id, cached] of [...this.#cache]) {
        cached.maybeStale = true;
        if (cached.unsaved) void this.change(id, {});
      }
    });
  }

  get size(): number {
    return this.#cache.size;
  }

  #cacheSession(id: string, fields: Fields, maybeStale: boolean, unsaved?: Changes): StoredSession {
    const session = sessionOf(id, fields);
    this.#cache.set(
      id,
      { session, fields, renewedAt: Date.now(), maybeStale, unsaved },
      session.caller,
      SESSION_BYTES + 2 * lengthOf(fields),
    );
    return session;
  }

  /**
   * Few clients end their sessions, so where the caller's share is full, an abandoned one is evicted: that of whoever has
   * most, and never of one who has fewer than the caller. False if there is none.
   */
  async makeRoom(caller: string, hasAuth: boolean, hasStream: (id: string) => boolean): Promise<boolean> {
    const { sessions, sessionTimeout } = this.limits();
    const held = hasAuth ? this.#cache.heldBy(caller) : 0;
    if (fitsShare(sessions, this.#cache.size, held)) return true;
    const usedAfter = Date.now() - Math.min(ABANDONED_MS, sessionTimeout);
    const oldest = this.#cache.oldestOfLargest(({ renewedAt }, count) => count >= held && renewedAt <= usedAfter);
    if (!oldest) return false;
    const { id } = oldest.session;
    if (hasStream(id)) {
      this.#cacheSession(id, oldest.fields, oldest.maybeStale, oldest.unsaved);
      return this.makeRoom(caller, hasAuth, hasStream);
    }
    this.#cache.delete(id);
    await this.store.records.take(keyOf(id)).catch(() => {});
    await this.store.bus.broadcast(TOPIC, id);
    return true;
  }

  create(caller: string, route: string | undefined, handshake: ClientHandshake): Promise<StoredSession> {
    const id = randomId();
    const fields = { caller, route: route ?? "", greeting: JSON.stringify(handshake) };
    return this.store.records.write(keyOf(id), fields, this.limits().sessionTimeout).then(
      () => this.#cacheSession(id, fields, false),
      () => this.#cacheSession(id, fields, true, {}),
    );
  }

  /** "unavailable" when the session is not cached and Redis is down. */
  async find(id: string): Promise<StoredSession | undefined | "unavailable"> {
    const cached = this.#cache.get(id);
    const isFresh =
      cached &&
      !cached.maybeStale &&
      Date.now() - cached.renewedAt < Math.min(RENEW_MS, this.limits().sessionTimeout / 4);
    return isFresh ? cached.session : this.#fetch(id, {});
  }

  async #fetch(id: string, change: Changes): Promise<StoredSession | undefined | "unavailable"> {
    const { sessionTimeout } = this.limits();
    const known = this.#cache.get(id);
    const cached = known && Date.now() - known.renewedAt < sessionTimeout ? known : undefined;
    const { records } = this.store;
    const changes = { ...cached?.unsaved, ...change };
    const invalidations = this.#invalidations;
    let fields: Fields | undefined;
    try {
      fields = await records.update(keyOf(id), changes, sessionTimeout);
      // Redis may have come back empty.
      if (!fields && cached?.maybeStale && this.#cache.get(id)) {
        fields = withChanges(cached.fields, changes);
        await records.write(keyOf(id), fields, sessionTimeout);
      }
    } catch {
      const latest = cached && this.#cache.get(id);
      if (!latest) return "unavailable";
      if (Object.keys(change).length === 0) return latest.session;
      return this.#cacheSession(id, withChanges(latest.fields, change), true, { ...latest.unsaved, ...change });
    }
    if (fields && !fields.ended) return this.#cacheSession(id, fields, this.#invalidations !== invalidations);
    this.#cache.delete(id);
    return !fields && Date.now() - this.#resumedAt < RECOVERY_MS ? "unavailable" : undefined;
  }

  async change(id: string, change: Changes): Promise<StoredSession | undefined> {
    const session = await this.#fetch(id, change);
    await this.store.bus.broadcast(TOPIC, id);
    return session === "unavailable" ? undefined : session;
  }

  /** Bypasses the cache. */
  async reread(id: string): Promise<StoredSession | undefined | "unavailable"> {
    return this.#fetch(id, {});
  }

  /** False while Redis is down. In Redis a tombstone stays, or a replica that missed the end would write the session back. */
  async end(id: string): Promise<boolean> {
    const { records, shared, bus } = this.store;
    try {
      if (shared) await records.write(keyOf(id), { ended: "1", greeting: null }, this.limits().sessionTimeout);
      else await records.take(keyOf(id));
    } catch {
      return false;
    }
    this.#cache.delete(id);
    await bus.broadcast(TOPIC, id);
    return true;
  }
}
