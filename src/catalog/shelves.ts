import type { Config, Limits, UpstreamConfig } from "../config/schema.ts";
import type { ListKind } from "../protocol/messages.ts";
import type { Store } from "../store/store.ts";
import type { Owner } from "../upstream/call.ts";
import { Failure } from "../upstream/failure.ts";
import { Parking } from "../upstream/legacy/parking.ts";
import { Forwarder } from "../upstream/replicas/forwarder.ts";
import type { Surroundings, Upstream } from "../upstream/upstream.ts";
import { Shelf, type ShelfEvents } from "./shelf.ts";

const TOPIC = "list-changed";

interface Spread {
  upstream: string;
  kind: ListKind;
  owner?: Owner;
}

/** The settings that only change how an upstream is shown and charged, and so need no new connection. */
function connectionSettings(config: UpstreamConfig): unknown {
  return { ...config, tools: 0, includeTools: 0, excludeTools: 0, cost: 0, prefix: 0, required: 0 };
}

function isSameServer(a: UpstreamConfig, b: UpstreamConfig): boolean {
  return Bun.deepEquals([a.url, a.command, a.args], [b.url, b.command, b.args]);
}

/** The upstreams of this process. One whose settings stay the same lives on through a reload. */
export class Shelves implements Surroundings {
  readonly parking: Parking;
  readonly forwarder: Forwarder;
  onReplaced: () => void = () => {};
  onAnnounce: ShelfEvents["announce"] = () => {};
  #shelves = new Map<string, Shelf>();
  readonly #retiring = new Set<Upstream>();
  readonly #stopListening: () => void;

  readonly #events: ShelfEvents = {
    replaced: () => this.onReplaced(),
    announce: (shelf, kinds, ownerKey) => this.onAnnounce(shelf, kinds, ownerKey),
    spread: ({ name, upstream }, kind, owner) => {
      // Only a sticky session is the same one from every replica.
      const isEverywhere = upstream.config.sessions === "sticky" && !owner.personal;
      void this.store.bus.broadcast(TOPIC, {
        upstream: name,
        kind,
        owner: isEverywhere ? owner : undefined,
      } satisfies Spread);
    },
  };

  constructor(
    readonly store: Store,
    readonly limits: () => Limits,
  ) {
    this.parking = new Parking(store.bus.replica);
    this.forwarder = new Forwarder(store, async (name, call) => {
      const shelf = this.get(name);
      if (!shelf) throw new Failure("unreachable", "the replica that holds its session no longer has it");
      return shelf.upstream.sendHere(call);
    });
    this.#stopListening = store.bus.on<Spread>(
      TOPIC,
      ({ upstream, kind, owner }) => void this.get(upstream)?.noticed(kind, owner),
    );
  }

  get(name: string): Shelf | undefined {
    return this.#shelves.get(name);
  }

  /** In the order of the config. */
  get all(): Shelf[] {
    return [...this.#shelves.values()];
  }

  configure(upstreams: Config["upstreams"]): void {
    const before = this.#shelves;
    this.#shelves = new Map(
      Object.entries(upstreams).map(([name, config]) => [name, this.#shelfFor(name, config, before.get(name))]),
    );
    for (const shelf of before.values()) if (this.get(shelf.name) !== shelf) this.#retire(shelf);
  }

  #shelfFor(name: string, config: UpstreamConfig, old: Shelf | undefined): Shelf {
    const was = old?.upstream.config;
    if (old && was && Bun.deepEquals(connectionSettings(was), connectionSettings(config))) return old;
    // With a rotated secret it is still the same server, and its tools should not vanish while it reconnects.
    return new Shelf(name, config, this, this.#events, was && isSameServer(was, config) ? old?.shared : undefined);
  }

  #retire(shelf: Shelf): void {
    shelf.stop();
    this.#retiring.add(shelf.upstream);
    void shelf.upstream.retire().then(() => this.#retiring.delete(shelf.upstream));
  }

  async close(): Promise<void> {
    this.#stopListening();
    this.configure({});
    await Promise.all([...this.#retiring].map((upstream) => upstream.close()));
    this.forwarder.close();
  }
}
