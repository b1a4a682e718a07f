import { canonical, objectOf } from "../../../protocol/json.ts";
import { isListing } from "../../../protocol/messages.ts";
import { every } from "../../../runtime/waiting.ts";
import { sessionMode } from "../../auth/credentials.ts";
import { formatDuration, UpstreamError } from "../../errors.ts";
import type { Owner, UpstreamCall } from "../../upstream.ts";
import type { AdapterContext, UpstreamAdapter } from "../adapter.ts";
import { CallerChild } from "../children/caller-child.ts";
import { callerCapabilities, type Offer, sharedCapabilities } from "./handshake.ts";
import { LegacySession } from "./session.ts";

/** The part of the cap that is kept for callers who have no session. */
const SHARE = 1 / 4;
/** @limit Modern clients that one upstream session knows by name | A further one is placed by its capabilities alone */
const MAX_CLIENT_NAMES = 16;

export type PooledSession = LegacySession | CallerChild;

interface Entry<Session = PooledSession> {
  session: Session;
  key: string;
  who: string;
  /** The capabilities of its handshake, in canonical form. Absent if it was opened only to list. */
  declared?: string;
  /** The modern clients that have called a tool in it. */
  clients?: Set<unknown>;
}

/** Undefined for a client that declared its capabilities once, for a session. */
function modernClientOf({ client }: UpstreamCall): number | bigint | undefined {
  const { name } = objectOf(client.info);
  return client.session === undefined ? Bun.hash(typeof name === "string" ? name : "") : undefined;
}

/** The sessions that one upstream holds for callers: opened on first use, capped, and closed when idle. */
export class SessionPool {
  readonly cap: number;
  readonly stop: () => void;
  readonly #all = new Set<Entry>();
  readonly #byOwner = new Map<string, Entry[]>();

  constructor(private readonly context: AdapterContext) {
    const { maxSessions, url, sessionIdleTimeout } = context.config;
    this.cap = maxSessions ?? (url ? 1000 : 32);
    this.stop = every(Math.min(sessionIdleTimeout / 4, 15_000), () => this.#sweep());
  }

  get size(): number {
    return this.#all.size;
  }

  get sessions(): PooledSession[] {
    return Array.from(this.#all, ({ session }) => session);
  }

  has(key: string): boolean {
    return this.#byOwner.has(key);
  }

  #openOf(key: string): Entry[] {
    return this.#byOwner.get(key)?.filter(({ session }) => !session.connection.ended) ?? [];
  }

  #legacyOf(key: string): Entry<LegacySession>[] {
    return this.#openOf(key).filter((entry): entry is Entry<LegacySession> => entry.session instanceof LegacySession);
  }

  /** The one that this owner used last. Its lists are the owner's. */
  latestOf(key: string): PooledSession | undefined {
    return this.#openOf(key).sort((a, b) => b.session.lastUsed - a.session.lastUsed)[0]?.session;
  }

  rootsChanged(key: string): void {
    for (const { session } of this.#legacyOf(key)) session.rootsChanged();
  }

  /**
   * A modern child takes each call's capabilities with the call, so a caller needs only one. Undefined if the caller has
   * none, and there is no room or no `start`.
   */
  childFor(call: UpstreamCall, start?: () => CallerChild): PooledSession | undefined {
    const { key, who } = call.owner;
    const own = this.#openOf(key).find(({ session }) => session instanceof CallerChild);
    if (own || !start || !this.#makeRoom(call)) return own?.session;
    return this.#add({ session: start(), key, who, declared: "" }).session;
  }

  /**
   * The caller's session whose handshake declares what the call's client does. A modern client may declare something else
   * in each request, so it stays in the session of its first tool call. Undefined if there is none, and no room or no `open`.
   */
  sessionFor(call: UpstreamCall, open?: (client: Offer["client"]) => LegacySession): PooledSession | undefined {
    const { config } = this.context;
    const { key, who } = call.owner;
    const forLists = isListing(call.method);
    const own = this.#legacyOf(key);
    const name = key === "" ? undefined : modernClientOf(call);
    const known = forLists ? this.latestOf(key) : own.find(({ clients }) => clients?.has(name))?.session;
    if (known) return known;

    const client =
      forLists || key === ""
        ? { capabilities: sharedCapabilities(config) }
        : { capabilities: callerCapabilities(call.client, config), info: call.client.info };
    const declared = forLists ? undefined : canonical(client.capabilities);
    let entry = own.find((each) => each.declared === declared);
    if (!entry && open) {
      for (const each of own) if (each.declared === undefined) this.#end(each);
      entry = this.#makeRoom(call) ? this.#add({ session: open(client), key, who, declared }) : this.#legacyOf(key)[0];
    }
    if (entry && name !== undefined && call.method === "tools/call") {
      entry.clients ??= new Set();
      if (entry.clients.size < MAX_CLIENT_NAMES) entry.clients.add(name);
    }
    return entry?.session;
  }

  /** A session that may hold a caller's state gives way only to a caller who has none. */
  #makeRoom({ owner: { key, who } }: UpstreamCall): boolean {
    const all = [...this.#all];
    const hasOne = all.some((entry) => entry.who === who);
    if (this.size < (hasOne ? this.cap - Math.floor(this.cap * SHARE) : this.cap)) return true;
    if (sessionMode(this.context.config) === "sticky") return false;
    const evicted = all
      .filter((entry) => entry.session.idle && (!hasOne || (entry.who === who && !this.has(key))))
      .sort((a, b) => a.session.lastUsed - b.session.lastUsed)[0];
    if (evicted) this.#end(evicted, "it was idle, and had to make room for another (maxSessions)");
    return evicted !== undefined;
  }

  #add<Added extends Entry>(entry: Added): Added {
    const { key, session } = entry;
    this.#byOwner.set(key, [...(this.#byOwner.get(key) ?? []), entry]);
    this.#all.add(entry);
    void session.connection.whenEnded.then(() => this.#remove(entry));
    return entry;
  }

  #remove(entry: Entry): void {
    if (!this.#all.delete(entry)) return;
    const rest = this.#byOwner.get(entry.key)?.filter((other) => other !== entry) ?? [];
    if (rest.length > 0) this.#byOwner.set(entry.key, rest);
    else this.#byOwner.delete(entry.key);
  }

  #end(entry: Entry, cause = "its session was closed"): void {
    this.#remove(entry);
    entry.session.connection.retire(new UpstreamError("stale", cause));
  }

  /** Closes all of one owner's sessions. */
  drop(key: string): void {
    for (const entry of this.#byOwner.get(key) ?? []) this.#end(entry);
  }

  dropWhere(isOutdated: (owner: Owner) => boolean): void {
    for (const entry of this.#all) if (isOutdated(entry.session.connection.owner)) this.#end(entry);
  }

  /** Closes the sessions that were opened when the upstream spoke something other than it does through this adapter. */
  dropIncompatible({ era, connection: { transport } }: UpstreamAdapter): void {
    // A child runs the program that it was started with, whatever a newer one speaks.
    if (transport.kind === "stdio") return;
    for (const entry of this.#all) {
      const { session } = entry;
      if (era !== session.era || transport.kind !== session.connection.transport.kind) this.#end(entry);
    }
  }

  #sweep(): void {
    const { sessionIdleTimeout } = this.context.config;
    const before = performance.now() - sessionIdleTimeout;
    const cause = `it was not used for ${formatDuration(sessionIdleTimeout)} (sessionIdleTimeout)`;
    for (const entry of this.#all) if (entry.session.idle && entry.session.lastUsed <= before) this.#end(entry, cause);
  }
}
