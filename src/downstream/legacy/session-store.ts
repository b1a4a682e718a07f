import type { Limits } from "../../config/schema.ts";
import { BoundedMap } from "../../protocol/bounded-map.ts";
import { isLogLevel } from "../../protocol/client.ts";
import { digest } from "../../protocol/json.ts";
import { randomId } from "../../protocol/random-id.ts";
import type { Fields, Store } from "../../store/store.ts";
import type { ClientSession, Greeting } from "./client-session.ts";

const TOPIC = "session";
const SUBSCRIPTION = "sub:";
/** A session in use renews its lifetime this often at most. */
const RENEW_MS = 60_000;

export type Change = Record<string, string | null>;

export const levelChange = (level: string): Change => ({ level });
export const streamChange = (replica: string): Change => ({ stream: replica });
export const subscriptionChange = (uri: string, subscribed: boolean): Change => ({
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

interface Cached {
  session: StoredSession;
  fields: Fields;
  renewedAt: number;
  /** The store may know better, or may not know the session at all. */
  doubtful: boolean;
}

function sessionOf(id: string, fields: Fields): StoredSession {
  const { greeting = "{}", caller = "", route = "", level, stream } = fields;
  const uris = Object.keys(fields).flatMap((field) =>
    field.startsWith(SUBSCRIPTION) ? field.slice(SUBSCRIPTION.length) : [],
  );
  const logLevel = isLogLevel(level) ? level : undefined;
  return { ...(JSON.parse(greeting) as Greeting), id, caller, route, stream, logLevel, subscriptions: new Set(uris) };
}

function changed(fields: Fields, change: Change): Fields {
  return Object.fromEntries(Object.entries({ ...fields, ...change }).filter(([, value]) => value !== null)) as Fields;
}

/** A session id opens the session, so the store gets only its digest. */
const keyOf = (id: string): string => `session:${digest(id)}`;

/**
 * The sessions of Streamable HTTP clients: records in the store, cached on each replica. While Redis is down, the
 * cache is all there is, and it is written back afterwards.
 */
export class SessionStore {
  /** Told when a session has changed or ended on another replica. */
  onRemoteChange: (id: string) => void = () => {};
  readonly #cache: BoundedMap<string, Cached>;
  readonly #unsaved = new Set<string>();

  constructor(
    private readonly store: Store,
    private readonly limits: () => Limits,
  ) {
    this.#cache = new BoundedMap(limits().sessions);
    store.bus.on<string>(TOPIC, (id) => {
      this.#cache.delete(id);
      this.onRemoteChange(id);
    });
    store.bus.onGap(() => {
      for (const [, cached] of this.#cache) cached.doubtful = true;
      for (const id of this.#unsaved) void this.find(id);
    });
  }

  get size(): number {
    return this.#cache.size;
  }

  #remember(id: string, fields: Fields, saved: boolean): StoredSession {
    const session = sessionOf(id, fields);
    this.#cache.set(id, { session, fields, renewedAt: Date.now(), doubtful: !saved });
    if (saved) this.#unsaved.delete(id);
    else if (this.#unsaved.size < this.#cache.capacity) this.#unsaved.add(id);
    return session;
  }

  async #save(id: string, fields: Fields): Promise<StoredSession> {
    const saving = this.store.records.write(keyOf(id), fields, this.limits().sessionTimeout);
    return this.#remember(id, fields, (await Promise.allSettled([saving]))[0].status === "fulfilled");
  }

  create(caller: string, route: string | undefined, greeting: Greeting): Promise<StoredSession> {
    return this.#save(randomId(), { caller, route: route ?? "", greeting: JSON.stringify(greeting) });
  }

  /** At once for a session in use. "unknowable" when only Redis could tell, and it is down. */
  find(id: string): StoredSession | Promise<StoredSession | undefined | "unknowable"> {
    const cached = this.#cache.get(id);
    const isFresh =
      cached &&
      !cached.doubtful &&
      Date.now() - cached.renewedAt < Math.min(RENEW_MS, this.limits().sessionTimeout / 4);
    return isFresh ? cached.session : this.#fetch(id, {});
  }

  async #fetch(id: string, change: Change): Promise<StoredSession | undefined | "unknowable"> {
    const { sessionTimeout } = this.limits();
    const known = this.#cache.get(id);
    const cached = known && Date.now() - known.renewedAt < sessionTimeout ? known : undefined;
    if (cached && this.#unsaved.has(id) && this.store.up) return this.#save(id, changed(cached.fields, change));
    try {
      const fields = await this.store.records.update(keyOf(id), change, sessionTimeout);
      if (fields) return this.#remember(id, fields, true);
    } catch {
      if (!cached) return "unknowable";
      return Object.keys(change).length > 0
        ? this.#remember(id, changed(cached.fields, change), false)
        : cached.session;
    }
    // Redis may have come back empty.
    if (cached?.doubtful && this.#cache.get(id)) return this.#save(id, changed(cached.fields, change));
    this.#cache.delete(id);
    return undefined;
  }

  async change(id: string, change: Change): Promise<StoredSession | undefined> {
    const session = await this.#fetch(id, change);
    await this.store.bus.broadcast(TOPIC, id);
    return session === "unknowable" ? undefined : session;
  }

  /** Reads past the cache. */
  async reread(id: string): Promise<StoredSession | undefined | "unknowable"> {
    return this.#fetch(id, {});
  }

  async end(id: string): Promise<void> {
    this.#cache.delete(id);
    this.#unsaved.delete(id);
    await this.store.records.take(keyOf(id)).catch(() => {});
    await this.store.bus.broadcast(TOPIC, id);
  }
}
