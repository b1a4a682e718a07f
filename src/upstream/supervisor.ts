import { backoff } from "../protocol/waiting.ts";
import { log } from "../telemetry/log.ts";
import { NOBODY, type Owner } from "./call.ts";
import { asFailure, Failure } from "./failure.ts";
import type { Era, Link } from "./link.ts";
import type { Prober } from "./probe.ts";
import type { Transport } from "./wire/wire.ts";

export interface UpstreamStatus {
  up: boolean;
  /** It answers only to a caller's own credential. */
  guarded: boolean;
  transport?: Transport;
  era?: Era;
  version?: string;
  lastError?: { message: string; at: number };
}

const HEARTBEAT_MS = 5000;
/** A link that lasted this long was healthy, so its loss starts the backoff afresh. */
const HEALTHY_MS = 5000;
/** Calls may hasten a reconnection, but no more often than this, so that they cannot spawn children in a storm. */
const CALL_RETRY_MS = 200;

interface Options {
  name: string;
  /** Whether a refusal of Switchyard's own credential is to be expected. */
  canBePersonal: boolean;
  /** Whether calls are in flight, or one has just been answered. */
  active(withinMs: number): boolean;
  connected(): void;
}

/** Keeps one link to an upstream that is no caller's: connects, watches it, and reconnects with backoff. */
export class Supervisor {
  readonly status: UpstreamStatus = { up: false, guarded: false };
  #link: Link | undefined;
  #attempt: Promise<Link> | undefined;
  #failure: { failure: Failure; at: number } | undefined;
  #setbacks = 0;
  #retry: Timer | undefined;
  readonly #heartbeat: Timer;
  #checking = false;
  #stopped = false;

  constructor(
    private readonly prober: Prober,
    private readonly options: Options,
  ) {
    this.#heartbeat = setInterval(() => {
      // A child's exit is seen at once, and a busy server may be too busy to answer a ping.
      if (this.status.transport !== "stdio" && !options.active(HEARTBEAT_MS)) this.check();
    }, HEARTBEAT_MS).unref();
  }

  /** The link, if there is one now. */
  get link(): Link | undefined {
    return this.#link?.connection.ended && !this.status.guarded ? undefined : this.#link;
  }

  /** For a call that finds no link. It waits for a connection only where that is likely to be settled soon. */
  async connectFor(owner: Owner): Promise<Link> {
    if (this.#stopped) throw new Failure("unreachable", "it is being shut down");
    if (!this.status.guarded) {
      const last = this.#failure;
      const isHopeless =
        last && (last.failure.kind === "timeout" || (!this.#attempt && Date.now() - last.at < CALL_RETRY_MS));
      if (isHopeless) throw last.failure;
      try {
        return await this.#connect();
      } catch (error) {
        if (!this.status.guarded) throw error;
      }
    }
    if (!owner.personal) throw new Failure("denied", "it needs a credential of the caller's own, and none was sent");
    try {
      return this.#learnFrom(await this.prober.connect(owner));
    } catch (error) {
      if (asFailure(error).kind === "unreachable") this.#failed(asFailure(error));
      throw error;
    }
  }

  #connect(): Promise<Link> {
    clearTimeout(this.#retry);
    this.#attempt ??= this.prober
      .connect(NOBODY)
      .then(
        (link) => this.#adopt(link),
        (error) => this.#failed(asFailure(error).beforeSending()),
      )
      .finally(() => {
        this.#attempt = undefined;
      });
    return this.#attempt;
  }

  #describe(link: Link): void {
    this.#link = link;
    this.#failure = undefined;
    Object.assign(this.status, {
      up: true,
      transport: link.connection.wire.transport,
      era: link.era,
      version: link.version,
    });
  }

  #adopt(link: Link): Link {
    this.status.guarded = false;
    this.#describe(link);
    const { transport, era, version } = this.status;
    log.info({ upstream: this.options.name, transport, era, version }, "upstream connected");
    const since = Date.now();
    void link.connection.whenEnded.then((failure) => {
      if (this.#stopped || this.#link !== link) return;
      this.noteError(failure);
      log.warn({ upstream: this.options.name, cause: failure.message }, "upstream connection lost");
      if (Date.now() - since > HEALTHY_MS) this.#setbacks = 0;
      if (failure.kind === "timeout") this.#down(failure);
      this.#schedule();
    });
    this.options.connected();
    return link;
  }

  /** A link made with a caller's credential tells what the upstream speaks. Its session is not kept for others. */
  #learnFrom(link: Link): Link {
    if (link.era === "legacy" || this.#link) link.connection.retire(new Failure("stale", "the probe is over"));
    if (!this.#link) this.#describe(link);
    return this.#link ?? link;
  }

  #down(failure: Failure): void {
    this.status.up = false;
    this.#failure = { failure: failure.beforeSending(), at: Date.now() };
  }

  #failed(failure: Failure): never {
    const repeated = this.#failure?.failure.message === failure.message;
    this.#link = undefined;
    this.#down(failure);
    this.status.guarded = failure.kind === "denied" && this.options.canBePersonal;
    if (this.status.guarded) this.status.up = true;
    else if (!this.#stopped) {
      this.noteError(failure);
      log[repeated ? "debug" : "warn"]({ upstream: this.options.name, cause: failure.message }, "upstream unavailable");
      this.#schedule();
    }
    throw failure;
  }

  #schedule(): void {
    clearTimeout(this.#retry);
    this.#retry = setTimeout(() => this.link ?? this.#connect().catch(() => {}), backoff(this.#setbacks++));
  }

  noteError({ message }: Error): void {
    this.status.lastError = { message, at: Date.now() };
  }

  /** The link no longer fits: probe again. Calls in flight on it may finish. */
  distrust(link: Link, failure: Failure): void {
    if (this.#link !== link) return;
    link.connection.retire(failure);
    if (!this.status.guarded) return;
    this.status.guarded = false;
    this.#schedule();
  }

  /** Asks for a sign of life, in the background. */
  check(): void {
    const { link } = this;
    if (!link || this.#checking || this.status.guarded) return;
    this.#checking = true;
    link
      .check()
      .catch((error) => asFailure(error).kind === "rejected" || this.distrust(link, asFailure(error)))
      .finally(() => {
        this.#checking = false;
      });
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#retry);
    clearInterval(this.#heartbeat);
  }
}
