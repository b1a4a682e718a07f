import { BoundedMap } from "../../protocol/bounded-map.ts";
import { Cancellation } from "../../protocol/cancellation.ts";
import { type JsonObject, parseExact } from "../../protocol/json.ts";
import { randomId } from "../../protocol/random-id.ts";
import type { Store } from "../../store/store.ts";
import { LISTEN, type UpstreamCall, type UpstreamReply } from "../call.ts";
import { asFailure, cancelled, Failure } from "../failure.ts";
import { type Inbound, type Outbound, packOutcome, packRequest, unpackOutcome, unpackRequest } from "./packets.ts";

const PULSE_MS = 1000;
const SILENCE_MS = 4000;
const MAX_PARKED = 10_000;

interface Waiting {
  call: UpstreamCall;
  heardAt: number;
  settle(outcome: UpstreamReply | Failure): void;
}

/**
 * Carries a call to the replica that holds its session, over the bus. The serving side sends a pulse each second, so
 * each side soon learns if the other has died. A call is published once and never again.
 */
export class Forwarder {
  readonly #waiting = new Map<string, Waiting>();
  readonly #serving = new Map<string, { from: string; cancellation: Cancellation; endless: boolean }>();
  /** Rounds that ended in a question. Their client can still cancel the call. */
  readonly #parked = new BoundedMap<string, Cancellation>(MAX_PARKED);
  readonly #stops: (() => void)[];

  constructor(
    private readonly store: Store,
    private readonly runHere: (upstream: string, call: UpstreamCall) => Promise<UpstreamReply>,
  ) {
    const pulse = setInterval(() => this.#pulse(), PULSE_MS).unref();
    this.#stops = [
      store.bus.on<Outbound>("call", (packet) => this.#serve(packet)),
      store.bus.on<Inbound>("call-back", (packet) => this.#hear(packet)),
      () => clearInterval(pulse),
    ];
  }

  /** The calls that this replica is running for others. */
  get serving(): number {
    return [...this.#serving.values()].filter(({ endless }) => !endless).length;
  }

  /** Undefined if that replica is not listening, in which case nothing was sent to anyone. */
  async forward(replica: string, upstream: string, call: UpstreamCall): Promise<UpstreamReply | undefined> {
    const { bus, up } = this.store;
    if (!up)
      throw new Failure("unreachable", "its session is on another replica, and Redis is down", Boolean(call.parked));
    const envelope = { id: randomId(), from: bus.replica };
    const { promise, resolve: settle } = Promise.withResolvers<UpstreamReply | Failure>();
    this.#waiting.set(envelope.id, { call, heardAt: Date.now(), settle });
    try {
      const packet: Outbound = { ...envelope, kind: "call", upstream, request: packRequest(call) };
      // A publish that timed out may still arrive, so the pulse decides.
      if (!(await bus.send(replica, "call", packet).catch(() => true))) return undefined;
      call.cancellation.onCancel(() => {
        bus.send(replica, "call", { ...envelope, kind: "cancel" } satisfies Outbound).catch(() => {});
        settle(cancelled(true));
      });
      const outcome = await promise;
      if (outcome instanceof Failure) throw outcome;
      return outcome;
    } finally {
      this.#waiting.delete(envelope.id);
    }
  }

  #hear(packet: Inbound): void {
    const waiting = this.#waiting.get(packet.id);
    if (!waiting) return;
    waiting.heardAt = Date.now();
    if (packet.kind === "notice") waiting.call.notify(packet.method, parseExact(packet.params) as JsonObject);
    else if (packet.kind !== "alive") waiting.settle(unpackOutcome(packet));
  }

  #sendBack(replica: string, packet: Inbound): void {
    this.store.bus.send(replica, "call-back", packet).then(
      (heard) => heard || this.#serving.get(packet.id)?.cancellation.cancel(),
      () => {},
    );
  }

  #serve(packet: Outbound): void {
    const { id, from } = packet;
    if (packet.kind === "cancel") {
      (this.#serving.get(id)?.cancellation ?? this.#parked.get(id))?.cancel();
      return;
    }
    const cancellation = new Cancellation();
    const notify = (method: string, params: JsonObject): void =>
      this.#sendBack(from, { id, kind: "notice", method, params: JSON.stringify(params) });
    const call = { ...unpackRequest(packet.request), cancellation, notify };
    this.#serving.set(id, { from, cancellation, endless: call.method === LISTEN });
    void this.runHere(packet.upstream, call)
      .catch(asFailure)
      .then((outcome) => {
        this.#serving.delete(id);
        if ("parked" in outcome && outcome.parked) this.#parked.set(id, cancellation);
        this.#sendBack(from, packOutcome(id, outcome));
      });
  }

  #pulse(): void {
    for (const [id, { from }] of this.#serving) this.#sendBack(from, { id, kind: "alive" });
    for (const { heardAt, settle } of this.#waiting.values()) {
      if (Date.now() - heardAt > SILENCE_MS)
        settle(new Failure("lost", "the Switchyard replica that ran the call went silent"));
    }
  }

  close(): void {
    for (const stop of this.#stops) stop();
  }
}
