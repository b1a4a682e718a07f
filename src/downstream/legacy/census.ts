import { BoundedMap } from "../../protocol/bounded-map.ts";
import { objectOf } from "../../protocol/json.ts";
import type { Greeting } from "./client-session.ts";

export interface LegacyUser {
  caller: string;
  /** As the client names itself. */
  client: string;
  transport: string;
  version: string;
  requests: number;
  lastSeen: number;
}

const MAX_USERS = 1000;

/** Who still speaks an old revision to this replica. Metrics cannot say it, since callers choose these names. */
export class Census {
  readonly #users = new BoundedMap<string, LegacyUser>(MAX_USERS);

  note(caller: string, transport: string, { version, info }: Greeting): void {
    const { name } = objectOf(info);
    const client = typeof name === "string" ? name.slice(0, 100) : "";
    const key = `${transport} ${version} ${caller.length} ${caller}${client}`;
    let user = this.#users.get(key);
    if (!user) {
      user = { caller, client, transport, version, requests: 0, lastSeen: 0 };
      this.#users.set(key, user);
    }
    user.requests++;
    user.lastSeen = Date.now();
  }

  /** The most recent first. */
  list(): LegacyUser[] {
    return [...this.#users].map(([, user]) => user).reverse();
  }
}
