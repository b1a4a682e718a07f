import { listIssuedKeys } from "../../access/issued-keys.ts";
import { digestOfEntry, type KeyEntry, keyIdOf } from "../../access/keys.ts";
import { usageOf } from "../../budget/ledger.ts";
import { parseRow } from "../../budget/ledger-rows.ts";
import { eachYielding } from "../../runtime/yielding.ts";
import { DAY_MS, dayOf } from "../../store/meter.ts";
import type { Store } from "../../store/store.ts";
import type { OperationContext } from "./operation.ts";

/** `auth`, and what it is checked against. */
export const AUTH_SECTIONS = ["auth", "publicUrl", "secretKeys", "admin"] as const;

/** Who is in the ledger today or yesterday, with their groups at the time. */
export async function recentCallers(store: Store): Promise<Map<string, string[]>> {
  const { rows } = await usageOf(store, [dayOf(Date.now() - DAY_MS)], ["caller"]);
  const callers = new Map(rows.map(({ names: [id = ""], groups }) => [id, [...groups]]));
  // Today has no summary, and summing it would take twice as long as this.
  await eachYielding(await store.meter.ledger(dayOf(Date.now())), ({ row, calls }) => {
    if (calls <= 0) return;
    const { caller, groups } = parseRow(row);
    const known = callers.getOrInsert(caller, []);
    for (const group of groups) if (group !== "" && !known.includes(group)) known.push(group);
  });
  return callers;
}

/** In the store or, as far as that can be read, in the config. With `only`, those of one caller. */
export async function knownKeys({ store, config }: OperationContext, only?: string): Promise<KeyEntry[]> {
  const keys = [...(config.auth?.keys ?? []), ...(await listIssuedKeys(store))];
  return only === undefined ? keys : keys.filter(({ caller }) => caller === only);
}

export const keyIdOfEntry = (key: KeyEntry): string => keyIdOf(digestOfEntry(key));

export const isExpired = ({ expiresAt }: { expiresAt?: string }): boolean =>
  expiresAt !== undefined && Date.parse(expiresAt) <= Date.now();

/** First the key that best says who its caller is now: one in force, and of those the config's, or else the newest. */
export function presentKeyFirst<Key extends { createdAt?: string; expiresAt?: string }>(keys: Key[]): Key[] {
  const issuedAt = ({ createdAt }: Key) => (createdAt ? Date.parse(createdAt) : Number.MAX_SAFE_INTEGER);
  return keys.toSorted((a, b) => Number(isExpired(a)) - Number(isExpired(b)) || issuedAt(b) - issuedAt(a));
}

const groupsOfKeys = (keys: KeyEntry[]): string[] => [...new Set(keys.flatMap(({ groups }) => groups))];

/** Those with a key or a recent call, by id, with the groups of their keys, or else of those calls. */
export async function knownCallers(context: OperationContext): Promise<Map<string, string[]>> {
  const callers = await recentCallers(context.store);
  for (const [id, keys] of Map.groupBy(await knownKeys(context), ({ caller }) => caller))
    callers.set(id, groupsOfKeys(keys));
  return callers;
}

/** One entry of `knownCallers`. The ledger is read only for a caller without a key. */
export async function knownGroups(context: OperationContext, id: string): Promise<string[] | undefined> {
  const keys = await knownKeys(context, id);
  return keys.length > 0 ? groupsOfKeys(keys) : (await recentCallers(context.store)).get(id);
}
