import type { UpstreamConfig } from "../../config/schema.ts";
import type { Credentials } from "../auth/credentials.ts";
import type { Backend, BackendContext, UpstreamServices } from "../backend.ts";
import { asUpstreamError, UpstreamError, type UpstreamErrorKind } from "../errors.ts";
import { pingIntervalOf } from "../heartbeat.ts";
import { Remembered } from "../remembered.ts";
import { StickyLeases } from "../replicas/sticky.ts";
import { type Owner, PROXY_OWNER, type UpstreamCall, type UpstreamReply, type UpstreamStatus } from "../upstream.ts";
import { type AdapterContext, awaitConnection, type UpstreamAdapter } from "./adapter.ts";
import { Children } from "./children/children.ts";
import { RootsChanges } from "./legacy/roots-changes.ts";
import { LegacySession } from "./legacy/session.ts";
import { SessionPool } from "./legacy/session-pool.ts";
import { modernDiscovery } from "./legacy/translate.ts";
import { Prober } from "./prober.ts";
import { RpcConnection } from "./rpc-connection.ts";
import { SessionChooser } from "./session-chooser.ts";
import { Supervisor } from "./supervisor.ts";
import { addressedTo, withTaskRef } from "./task-ref.ts";
import { HttpEndpoint } from "./transports/http-endpoint.ts";
import type { TransportFactory } from "./transports/transport.ts";

/** One MCP server at one address or command, whatever it speaks. It connects on its first call. */
export class McpBackend implements Backend {
  private readonly name: string;
  private readonly config: UpstreamConfig;
  private readonly services: UpstreamServices;
  readonly #connections = new Set<RpcConnection>();
  readonly #endpoint: HttpEndpoint | undefined;
  readonly #prober: Prober;
  readonly #supervisor: Supervisor;
  readonly #pool: SessionPool;
  readonly #chooser: SessionChooser;
  readonly #roots: RootsChanges;
  /** For a command. */
  readonly #children: Children | undefined;
  readonly #sticky: StickyLeases | undefined;
  readonly #credentials: Credentials;
  readonly #stopListening: (() => void) | undefined;
  #closing: UpstreamError | undefined;

  constructor({ name, config, services, events, credentials, changed, reconnected, isBusy, hold }: BackendContext) {
    this.name = name;
    this.config = config;
    this.services = services;
    const { limits, hasAuth, parkedCalls, store } = services;
    const isCommand = config.url === undefined;
    const connect = this.#connect.bind(this);
    const context: AdapterContext = {
      name,
      config,
      parkedCalls,
      limits,
      hasAuth,
      connect,
      listChanged: events.listChanged,
      logged: events.logged,
      mayHaveChanged: events.connected,
      check: () => void this.#supervisor.check(),
    };
    this.#endpoint =
      config.url === undefined ? undefined : new HttpEndpoint(config.url, config, credentials, limits, services.pace);
    this.#prober = new Prober(
      context,
      this.#endpoint,
      isCommand ? new Remembered(services.remembered, "protocol", name, config) : undefined,
    );
    this.#pool = new SessionPool(context);
    this.#credentials = credentials;
    const { accounts } = credentials;
    // A child keeps the keys that it was started with.
    if (accounts?.keyNames.length)
      this.#stopListening = services.accounts.listen((caller) =>
        this.#pool.dropWhere(({ account }) => account?.caller === caller && !accounts.current(account)),
      );
    this.#roots = new RootsChanges(name, store.bus, this.#pool);
    this.#chooser = new SessionChooser(context, this.#pool, this.#prober);
    this.#sticky = config.sessions === "sticky" && store.shared ? new StickyLeases(name, store, this.#pool) : undefined;
    this.#supervisor = new Supervisor(this.#prober, {
      name,
      canBePersonal: () => credentials.canBePersonal,
      omitsHeaders: credentials.omitsHeaders,
      isLazy: isCommand && config.start === "lazy",
      pingInterval: pingIntervalOf(config),
      changed,
      isBusy,
      hold,
      identified: (adapter) => {
        this.#pool.dropIncompatible(adapter);
        if (isCommand) this.#prober.learn(adapter);
      },
      connected: () => {
        reconnected();
        this.#children?.ownStarted();
        events.connected();
      },
    });
    const sendToOwn = (call: UpstreamCall): Promise<UpstreamReply> => this.#attempt(call);
    if (isCommand)
      this.#children = new Children(
        context,
        this.#prober,
        this.#supervisor,
        this.#pool,
        services.childMemory,
        sendToOwn,
      );
  }

  get status(): UpstreamStatus {
    return this.#supervisor.status;
  }

  get sessions(): number | undefined {
    return this.status.era === "legacy" || this.#pool.size > 0 ? this.#pool.size : undefined;
  }

  async check(): Promise<boolean> {
    if (this.status.needsCallerCredential) return this.#supervisor.checkRefusal();
    return (await this.#supervisor.check()) ?? this.status.up;
  }

  /** A child's exit is seen at once. An upstream that needs a caller's credential is probed again by its supervisor. */
  needsChecks(isInUse: boolean): boolean {
    return this.#endpoint !== undefined && (isInUse || !this.status.needsCallerCredential);
  }

  scopeOf(owner: Owner): Owner {
    if (this.#children) return owner;
    return this.status.era === "modern" && !owner.personal && !this.#pool.has(owner.key) ? PROXY_OWNER : owner;
  }

  hasSession({ key }: Owner): boolean {
    return key !== "" && this.#pool.has(key);
  }

  async rootsChanged({ key }: Owner): Promise<void> {
    if (this.config.roots && key !== "") await this.#roots.announce(key);
  }

  #connect(createTransport: TransportFactory, owner: Owner): RpcConnection {
    if (this.#closing) throw this.#closing;
    const connection = new RpcConnection(createTransport, owner);
    this.#connections.add(connection);
    if (this.#children) this.services.childMemory.add(this.name, connection);
    void connection.closed.then(() => this.#connections.delete(connection));
    return connection;
  }

  route(call: UpstreamCall, sendHere: Backend["send"]): Promise<UpstreamReply> {
    const { parked, task } = call;
    if (task) return this.route(addressedTo(task, call), sendHere);
    if (parked) call.onEra?.("legacy");
    if (parked && parked.replica !== this.services.store.bus.replica) return this.#resumeOn(parked.replica, call);
    return this.#sticky && call.owner.key && !parked ? this.#sendSticky(this.#sticky, call, sendHere) : sendHere(call);
  }

  async #resumeOn(replica: string, call: UpstreamCall): Promise<UpstreamReply> {
    const reply = await this.services.forwarder.forward(replica, this.name, call);
    if (reply) return reply;
    throw new UpstreamError("lost", "the Switchyard replica that held the call has stopped");
  }

  async #sendSticky(sticky: StickyLeases, call: UpstreamCall, sendHere: Backend["send"]): Promise<UpstreamReply> {
    for (let tries = 0; tries < 3; tries++) {
      const holder = await sticky.holder(call.owner.key);
      const reply = await (holder ? this.services.forwarder.forward(holder, this.name, call) : sendHere(call));
      if (reply) return reply;
      if (holder) await sticky.evict(call.owner.key, holder);
    }
    throw new UpstreamError("unreachable", "the replica that holds its session cannot be reached");
  }

  async send(call: UpstreamCall): Promise<UpstreamReply> {
    if (this.#children && call.owner.keys && !call.parked) await this.#credentials.requireAccount(call.owner);
    const reply = await (call.parked
      ? this.services.parkedCalls.resume(call.parked, call)
      : (this.#children?.send(call) ?? this.#attempt(call)));
    // A server of both eras may declare its older side's tasks too.
    if (call.method === "server/discover") return modernDiscovery(reply);
    return withTaskRef(reply, call, this.#endpoint !== undefined);
  }

  /** A call that provably did not run is tried again, once for each cause that a new connection can fix. */
  async #attempt(
    call: UpstreamCall,
    retriedFor?: UpstreamErrorKind[],
    chosen?: { adapter: UpstreamAdapter; via: UpstreamAdapter },
  ): Promise<UpstreamReply> {
    const adapter =
      chosen?.adapter ?? this.#supervisor.adapter ?? (await this.#await(this.#supervisor.connectFor(call.owner), call));
    const via = chosen?.via ?? this.#chooser.choose(adapter, call);
    call.onEra?.(via.era);
    try {
      return await via.send(call);
    } catch (error) {
      const failure = asUpstreamError(error);
      const { kind, mayHaveRun } = failure;
      if (via instanceof LegacySession && via.refusal === failure) {
        const next = await this.#chooser.afterRefusal(adapter, via, call, failure, () => this.#supervisor.check());
        if (next) return this.#attempt(call, retriedFor, { adapter, via: next });
      }
      if (mayHaveRun || (kind !== "stale" && kind !== "mismatch" && kind !== "unreachable")) throw failure;
      // A firewall or a validator can reject one call with the status that a server of another era gives to all.
      if (
        kind === "mismatch" &&
        (await this.#await(this.#supervisor.isStillCompatible(adapter, via, call.owner), call))
      ) {
        throw new UpstreamError("rejected", failure.message, { retryAfterMs: failure.retryAfterMs, cause: failure });
      }
      if (via === adapter || kind !== "stale") this.#supervisor.invalidate(adapter, failure);
      else via.connection.retire(failure);
      if (retriedFor?.includes(kind) || call.cancellation.cancelled) throw failure;
      return this.#attempt(call, [...(retriedFor ?? []), kind]);
    }
  }

  #await<T>(work: Promise<T>, call: UpstreamCall): Promise<T> {
    return awaitConnection(work, call, this.config, "unreachable");
  }

  /** Released later, a lease might already be the successor's. */
  async handOver(): Promise<void> {
    await this.#sticky?.stop();
  }

  async close(isForced: boolean): Promise<void> {
    const failure =
      this.#closing ?? new UpstreamError("unreachable", "its settings were changed or Switchyard is stopping");
    this.#closing = failure;
    this.#supervisor.stop();
    this.#pool.stop();
    this.#stopListening?.();
    this.#roots.stop();
    for (const connection of this.#connections) connection.retire(failure);
    const closed = [this.#sticky?.stop(), ...[...this.#connections].map((connection) => connection.closed)];
    if (isForced)
      for (const connection of this.#connections) connection.close(new UpstreamError("lost", "Switchyard had to stop"));
    await Promise.all(closed);
    this.#endpoint?.client.close();
  }
}
