import { LRUCache } from "lru-cache";
import { objectOf } from "../../protocol/json.ts";
import type { ClientSession } from "./client-session.ts";

export interface LegacyClient {
  caller: string;
  /** As the client names itself. */
  client: string;
  transport: string;
  version: string;
  requests: number;
  lastSeen: number;
}

const MAX_CLIENTS = 1000;

/** The clients that use a legacy revision on this replica. Not a metric, since callers choose these names. */
export class LegacyClientStats {
  readonly #clients = new LRUCache<string, LegacyClient>({ max: MAX_CLIENTS });
  /** To build a key costs more than all the rest. A session has one caller and one transport. */
  readonly #keys = new WeakMap<ClientSession, string>();

  record(caller: string, transport: string, session: ClientSession): void {
    const { version, info } = session;
    const { name } = objectOf(info);
    const client = typeof name === "string" ? name.slice(0, 100) : "";
    let key = this.#keys.get(session);
    if (key === undefined) {
      key = `${transport} ${version} ${caller.length} ${caller}${client}`;
      if (session.id !== undefined) this.#keys.set(session, key);
    }
    let entry = this.#clients.get(key);
    if (!entry) {
      entry = { caller, client, transport, version, requests: 0, lastSeen: 0 };
      this.#clients.set(key, entry);
    }
    entry.requests++;
    entry.lastSeen = Date.now();
  }

  /** The most recent first. */
  list(): LegacyClient[] {
    return [...this.#clients.values()];
  }
}
