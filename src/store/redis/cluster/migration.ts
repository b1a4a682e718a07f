import { every } from "../../../runtime/waiting.ts";
import { log } from "../../../telemetry/log.ts";
import type { LabelMark } from "../../labels.ts";
import type { Window } from "../../meter.ts";
import { StoreUnavailable } from "../../store.ts";
import type { StoredBucket } from "../../usage-window.ts";
import { MOVING, type MovedKey } from "../batch.ts";
import type { RedisBus } from "../bus.ts";
import type { RedisMeter } from "../meter.ts";
import { GROUP_TAGS, groupOfKey } from "./groups.ts";

const TOPIC = "groups";
const CHECK_MS = 1000;
/** How often it looks for callers' keys under the main tag when it has no reason to expect any. */
const SWEEP_MS = 60_000;
const KEYS_A_STEP = 100;
const GROUPS = String(GROUP_TAGS.length);

/** A key as meter/migration.lua keeps it. Lua writes an empty list as an object. */
interface TakenKey {
  v: number;
  key: string;
  content: string[] | Record<string, never>;
  lifetime: number;
}

const laterFormat = (what: string): StoreUnavailable =>
  new StoreUnavailable(`The Cluster holds ${what} in a format that needs a later release`);

/** Each is the number of groups, once the move has begun, and once it is complete. Only the main roster has the first. */
async function layoutIn({ connection }: RedisMeter): Promise<(string | null)[]> {
  const layout = await connection.command((client) => client.hmget(`${connection.base}roster`, "groups", "moved"));
  if (layout.some((groups) => groups && groups !== GROUPS)) throw laterFormat("callers' keys");
  return layout;
}

const noteIn = ({ connection }: RedisMeter, field: "groups" | "moved"): Promise<unknown> =>
  connection.command((client) => client.hset(`${connection.base}roster`, field, GROUPS));

function movedKey(id: string, text: string): MovedKey {
  const { v, key, content, lifetime } = JSON.parse(text) as TakenKey;
  if (v !== 1) throw laterFormat("counts that are being moved");
  const values = Object.values(content);
  const [kind, window = ""] = key.split(":");
  if (kind === "loop") return { id, key, kind: "streak", window: 0, content: [values[0] ?? ""] };
  if (kind === "concurrent") return { id, key, kind: "places", window: 0, content: [values] };
  const fields = values.flatMap((name, at) => (at % 2 ? [] : [[name, values[at + 1] ?? ""] as const]));
  if (kind === "labels") {
    const marks = fields.map(
      ([label, mark]): LabelMark => [label, Number.parseInt(mark, 10), mark.split(" ")[1] ?? ""],
    );
    // The lifetime is that of the latest mark. The others are kept no shorter.
    const times = marks.map(([, at]) => at);
    return {
      id,
      key,
      kind,
      window: 0,
      content: [lifetime + Math.max(0, Date.now() - Math.min(...times)) + CHECK_MS, marks],
    };
  }
  const buckets = fields
    .filter(([name]) => Number(name) > 0)
    .sort(([a], [b]) => Number(a) - Number(b))
    .map(([, bucket]) => bucket.split(" ", 2).map(Number) as StoredBucket);
  const others = fields.filter(([name]) => ["quiet", "warned", "aside"].includes(name)).flat();
  return { id, key, kind: "usage", window: Number(window) || (window as Window), content: [buckets, others] };
}

/**
 * Moves callers' keys from the main hash tag, where earlier releases have them, to their groups. While a replica of such
 * a release is connected, all replicas go on charging there, so that budgets stay exact. Then one of them sets `groups`
 * in the main roster, from which moment the script takes no caller's charge there, and charges wait for the move.
 *
 * A key is taken into the hash `moving` in one step, added to its group in another, which notes its id, and then dropped
 * from the hash. So any number of replicas may move keys at once, and any may finish what another began. Ledger days stay
 * where they are, since a day is read as the sum of all groups.
 */
export class Migration {
  /** Whether callers' keys belong in their groups. */
  isSpread = false;
  hasChecked = false;
  /** The groups that may still lack keys. */
  readonly incomplete = new Set(GROUP_TAGS.keys());
  #isServer = false;
  #checking: Promise<void> | undefined;
  /** When a replica of an earlier release was last seen. One that has lost its connection is given time to return. */
  #earlierAt = Number.NEGATIVE_INFINITY;
  #swept = { at: Number.NEGATIVE_INFINITY, generation: 0 };
  #stop = (): void => {};
  #isClosed = false;

  constructor(
    private readonly bus: RedisBus,
    private readonly main: RedisMeter,
    private readonly groups: readonly RedisMeter[],
  ) {
    bus.on(TOPIC, () => this.#checkQuietly());
  }

  /** Only a server begins the move. Never rejects. */
  async start(): Promise<void> {
    this.#isServer = true;
    this.#stop = every(CHECK_MS, () => this.#checkQuietly());
    await this.#checking?.catch(() => {});
    await this.#checkQuietly();
  }

  /** Learns where callers' keys belong, and moves those that are not there. Rejects with `StoreUnavailable`. */
  check(): Promise<void> {
    this.#checking ??= this.#check().finally(() => {
      this.#checking = undefined;
    });
    return this.#checking;
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    this.#stop();
    await this.#checking?.catch(() => {});
  }

  /** The connection logs a failure, and the next check goes on from there. */
  async #checkQuietly(): Promise<void> {
    if (!this.#isClosed) await this.check().catch(() => {});
  }

  async #check(): Promise<void> {
    const { connection } = this.main;
    const asked = Promise.all([layoutIn(this.main), this.bus.hasEarlierRelease()]);
    // The main shard may be down, or have lost its data.
    if (!this.isSpread && !(await asked.catch(() => undefined))?.[0][0]) await this.#askGroups();
    this.hasChecked = true;
    const [[groups, moved], hasEarlier] = await asked;
    const now = performance.now();
    if (hasEarlier) this.#earlierAt = now;
    const isAlone = now - this.#earlierAt > connection.timeout;
    if (!groups) {
      const mayBegin = this.#isServer && isAlone && this.groups.every((group) => group.connection.writable);
      if (!this.isSpread && !mayBegin) return;
      await noteIn(this.main, "groups");
      await this.bus.broadcast(TOPIC, 0);
    }
    this.isSpread = true;
    if (moved) this.incomplete.clear();
    // Taking its keys would give a replica of an earlier release, such as one that was rolled back, new budgets each time.
    const { at, generation } = this.#swept;
    const isDue = now - at > SWEEP_MS || this.#earlierAt > at || generation !== connection.generation;
    if (this.incomplete.size > 0 || (this.#isServer && isAlone && isDue)) {
      await this.#sweep();
      this.#swept = { at: now, generation: connection.generation };
    }
    if (!moved) await Promise.all([this.main, ...this.groups].map((meter) => noteIn(meter, "moved")));
  }

  async #askGroups(): Promise<void> {
    const layouts = await Promise.allSettled(this.groups.map(layoutIn));
    if (!layouts.some((layout) => layout.status === "fulfilled" && layout.value[1])) return;
    this.isSpread = true;
    this.incomplete.clear();
  }

  async #sweep(): Promise<void> {
    const { connection } = this.main;
    const { base } = connection;
    const moving = base + MOVING;
    let [cursor, count] = ["0", 0];
    await this.main.settled();
    do {
      const [next, found] = await connection.command((client) =>
        client.scan(cursor, "MATCH", `${base}*`, "COUNT", 1000),
      );
      const keys = found
        .filter((key) => key.startsWith(base))
        .map((key) => key.slice(base.length))
        .filter((key) => groupOfKey(key) !== undefined);
      while (keys.length > 0) await this.main.change({ take: keys.splice(0, KEYS_A_STEP) });
      cursor = next;
    } while (cursor !== "0");
    const failures = new Map<number, unknown>();
    do {
      const [next, flat] = await connection.command((client) => client.hscan(moving, cursor, "COUNT", 5 * KEYS_A_STEP));
      const adopted: string[] = [];
      const adopt = async (key: MovedKey): Promise<void> => {
        const group = groupOfKey(key.key) as number;
        if (failures.has(group)) return;
        await this.groups[group]?.change({ adopt: key }).then(
          () => adopted.push(key.id),
          (error) => failures.set(group, error),
        );
      };
      await Promise.all(flat.flatMap((id, at) => (at % 2 ? [] : movedKey(id, flat[at + 1] as string))).map(adopt));
      if (adopted.length > 0) await connection.command((client) => client.hdel(moving, ...adopted));
      count += adopted.length;
      cursor = next;
    } while (cursor !== "0");
    if (count > 0) log.info({ keys: count }, "moved callers' counts to their shards of the Cluster");
    for (const group of this.incomplete) if (!failures.has(group)) this.incomplete.delete(group);
    for (const error of failures.values()) throw error;
  }
}
