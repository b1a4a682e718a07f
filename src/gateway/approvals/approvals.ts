import type { Config } from "../../config/schema.ts";
import { type JsonObject, objectOf, parseExact } from "../../protocol/json.ts";
import { memberText, partsOf } from "../../protocol/json-spans.ts";
import { randomId } from "../../runtime/random-id.ts";
import { SerialQueue } from "../../runtime/serial-queue.ts";
import { nextSlice } from "../../runtime/waiting.ts";
import { whenStoreAnswers, withLease } from "../../store/lease.ts";
import { checkVersion } from "../../store/record-version.ts";
import { type MapCopy, MapFull, ReplicatedMap } from "../../store/replicated-map.ts";
import { Sealer } from "../../store/sealer.ts";
import { type Store, StoreUnavailable } from "../../store/store.ts";
import type { Audit } from "../../telemetry/audit.ts";
import type { Events } from "../../telemetry/events.ts";
import {
  type ApprovalDecision,
  type ApprovalEnd,
  type ApprovalRequest,
  approvalState,
  bindsEqualCall,
  type Decider,
  isJustDenied,
  isOpenRequest,
  needsFor,
  underConfig,
} from "./request.ts";

/** @limit One caller's requests for approval that are pending, or approved and not yet run | A further call is refused, and nobody is asked */
const MAX_OPEN = 50;
/** @limit The arguments of one caller's open requests for approval | The same */
export const MAX_ARGUMENT_BYTES = 16 * 2 ** 20;
/** @limit One caller's requests for approval that have ended and are still listed | The oldest is forgotten, first of those that nobody decided */
const MAX_ENDED = 50;
/** @limit Requests for approval that one caller withdraws in 10 minutes | A further call is refused, and nobody is asked */
const MAX_WITHDRAWN = 100;
const WITHDRAWN_MS = 10 * 60_000;
/** @limit All requests for approval without their arguments, about 10,000 | A further call is refused, and nobody is asked */
const MAX_ALL_BYTES = 8 * 2 ** 20;
/** @limit How long a request for approval is listed after the time at which it expires | Its handle is unknown */
const LISTED_MS = 6 * 3_600_000;
const LEASE_MS = 3000;
/** Within this time, replicas write back what the store has lost. */
const WRITE_BACK_MS = 4000;

/** The call as its caller made it, so that it can be made again, and as its approvers see it. */
export interface StoredCall {
  params: JsonObject;
  route?: string;
  /** Where the config or a hook has changed them: the arguments as they would be sent, without secrets. */
  shown?: unknown;
}

/** A request is under its id. Its end has a key of its own, so that no change made from an older copy can undo it. */
type Entry = (ApprovalRequest | ApprovalEnd) & { until: string };
const REQUESTS = new ReplicatedMap<Entry>({ name: "approvals", maxBytes: MAX_ALL_BYTES, isForOneFeature: true });
const endKey = (id: string): string => `${id} end`;
const callKey = (id: string): string => `approval:${id}`;
const useKey = (id: string): string => `approval-use:${id}`;

export class TooManyRequests extends Error {}

/** `forbidden`: this decider may answer none of what is open. `closed`: it is not pending. `lost`: its arguments are gone. */
export class NotDecided extends Error {
  constructor(
    readonly why: "unknown" | "forbidden" | "closed" | "lost",
    message: string,
  ) {
    super(message);
  }
}

export function reportDecision(
  { events, audit }: { events: Events; audit(): Audit },
  { id, caller, tool }: ApprovalRequest,
  { decision, by: approver, reason }: ApprovalDecision,
): void {
  audit().writeEvent("approval_decided", { approval: id, caller, id: tool, decision, approver, reason });
  events.emit("approval_decided", { id, caller, tool, decision, approver, reason });
}

/** The requests for approval of all replicas. Methods that change them reject with `StoreUnavailable` in an outage. */
export class Approvals {
  readonly #copy: MapCopy<Entry>;
  #view = {
    of: undefined as ReadonlyMap<string, Entry> | undefined,
    all: [] as ApprovalRequest[],
    byCaller: new Map<string, ApprovalRequest[]>(),
  };
  /** Each request with its end, so that a change makes only its own request anew. */
  readonly #joined = new WeakMap<Entry, ApprovalRequest>();
  #sealer: { keys: string; sealer: Sealer } | undefined;
  /** The requests' digests, as the present keys open them. */
  #digests = new WeakMap<ApprovalRequest, string | undefined>();
  readonly #changes = new SerialQueue<string>();
  readonly #waiters = new Set<() => void>();
  #reported = new Set<string>();
  /** Since when this process has missed no message of the other replicas. */
  #heardSince = { time: Date.now(), clock: performance.now() };
  readonly #cleanups: (() => void)[] = [];

  /** Without `onDecided` it serves a command, whose decisions a replica reports. */
  constructor(
    private readonly store: Store,
    private readonly secretKeys: () => readonly string[],
    private readonly onDecided?: (request: ApprovalRequest, decision: ApprovalDecision) => void,
  ) {
    this.#copy = REQUESTS.in(store);
  }

  /** Keeps this process's copy current. */
  async start(): Promise<this> {
    const stopWatching = await this.#copy.watch(() => {
      for (const wake of this.#waiters) wake();
      this.#reportCommands();
    });
    const onGap = (): void => {
      this.#heardSince = { time: Date.now(), clock: performance.now() };
    };
    this.#cleanups.push(stopWatching, this.store.bus.onGap(onGap));
    return this;
  }

  close(): void {
    for (const cleanup of this.#cleanups.splice(0)) cleanup();
  }

  /** Calls `wake` after each change. Returns the function that stops it. */
  onChange(wake: () => void): () => void {
    this.#waiters.add(wake);
    return () => this.#waiters.delete(wake);
  }

  get #requests() {
    const { entries } = this.#copy;
    if (this.#view.of === entries) return this.#view;
    const all: ApprovalRequest[] = [];
    for (const [id, entry] of entries) {
      if (!("caller" in entry)) continue;
      const [known, end] = [this.#joined.get(entry), entries.get(endKey(id)) as ApprovalEnd | undefined];
      const request = known && known.end === end ? known : { ...entry, end };
      if (request !== known) this.#joined.set(entry, request);
      all.push(request);
    }
    all.sort((a, b) => b.createdAt - a.createdAt);
    this.#view = { of: entries, all, byCaller: Map.groupBy(all, ({ caller }) => caller) };
    return this.#view;
  }

  /** Newest first, as this process knows them. */
  all(): ApprovalRequest[] {
    return [...this.#requests.all];
  }

  of(caller: string): readonly ApprovalRequest[] {
    return this.#requests.byCaller.get(caller) ?? [];
  }

  hasBinding(caller: string, tool: string): boolean {
    return this.of(caller).some((request) => request.tool === tool && bindsEqualCall(request));
  }

  get(id: string): ApprovalRequest | undefined {
    const entry = this.#requests.of?.get(id);
    return entry && this.#joined.get(entry);
  }

  /** Reads what the store has. A copy that has been read before would hide an outage. */
  async refresh(): Promise<void> {
    await this.#copy.read();
    if (!this.store.up) throw new StoreUnavailable(this.store.status.cause || "it does not answer");
  }

  get #seals(): Sealer {
    const keys = this.secretKeys();
    if (this.#sealer?.keys !== keys.join()) {
      this.#sealer = { keys: keys.join(), sealer: new Sealer(keys, "approvals") };
      this.#digests = new WeakMap();
    }
    return this.#sealer.sealer;
  }

  /** The caller's requests for the call with this digest, newest first. */
  equalTo(caller: string, digest: string): ApprovalRequest[] {
    const seals = this.#seals;
    const open = (request: ApprovalRequest) => seals.open<string>(request.digest, request.id);
    return this.of(caller).filter((request) => this.#digests.getOrInsertComputed(request, open) === digest);
  }

  /** Undefined if the store has lost it, or it is sealed with a key that is gone. */
  async #callText({ id, caller }: ApprovalRequest): Promise<string | undefined> {
    const fields = await this.store.records.read(callKey(id));
    checkVersion(fields ?? {}, "a request for approval");
    return fields && this.#seals.open<string>(fields.call, `${id} ${caller}`);
  }

  async hasCall(request: ApprovalRequest): Promise<boolean> {
    return (await this.#callText(request)) !== undefined;
  }

  async callOf(request: ApprovalRequest): Promise<StoredCall | undefined> {
    const text = await this.#callText(request);
    return text === undefined ? undefined : (parseExact(text) as StoredCall);
  }

  /** As they would be sent. */
  async argumentsOf(request: ApprovalRequest): Promise<JsonObject | undefined> {
    const call = request.bytes > 0 ? await this.callOf(request) : undefined;
    return call && objectOf(call.shown ?? call.params.arguments);
  }

  /** The same as JSON, with no space between tokens. Parsed, they could take twenty times the memory. */
  async argumentsJson(request: ApprovalRequest): Promise<Buffer | undefined> {
    await nextSlice();
    const text = await this.#callText(request);
    if (text === undefined) return undefined;
    await nextSlice();
    const { shown, params = "" } = Object.fromEntries(partsOf(text));
    await nextSlice();
    const json = shown ?? memberText(params, "arguments");
    return Buffer.from(json.startsWith("{") ? json : "{}");
  }

  async saveCall({ id, caller, expiresAt }: ApprovalRequest, text: string): Promise<void> {
    const fields = { v: "1", caller, call: this.#seals.seal(text, `${id} ${caller}`) };
    await this.store.records.write(callKey(id), fields, Math.max(1, expiresAt - Date.now()));
  }

  /** Runs `work` on what the store has, while nothing else, on any replica, changes this caller's requests. */
  exclusively<T>(caller: string, work: () => Promise<T>): Promise<T> {
    return this.#changes.run(caller, () =>
      withLease(this.store.records, `approvals:${caller}`, LEASE_MS, () => this.refresh().then(work)),
    );
  }

  /** Within `exclusively`. Gives whether the store has taken the change, which holds either way. */
  save({ end, ...request }: ApprovalRequest): Promise<boolean> {
    const until = new Date(request.expiresAt + LISTED_MS).toISOString();
    return this.#copy.set({
      [request.id]: { ...request, until },
      ...(end && { [endKey(request.id)]: { ...end, until } }),
    });
  }

  /** Within `exclusively`. Rejects with `TooManyRequests`. */
  async add(given: Omit<ApprovalRequest, "bytes" | "decisions">, call: string): Promise<ApprovalRequest> {
    const bytes = Buffer.byteLength(call);
    const request = { ...given, bytes, decisions: [], digest: this.#seals.seal(given.digest, given.id) };
    await this.#makeRoom(request);
    await this.saveCall(request, call);
    await this.save(request).catch(async (error) => {
      await this.store.records.take(callKey(request.id));
      throw error instanceof MapFull ? new TooManyRequests("the gateway holds as many requests as it can") : error;
    });
    return request;
  }

  async #makeRoom({ caller, bytes }: ApprovalRequest): Promise<void> {
    const { open = [], ended = [] } = Object.groupBy(this.of(caller), (each) =>
      isOpenRequest(each) ? "open" : "ended",
    );
    let used = open.reduce((sum, each) => sum + each.bytes, bytes);
    if (open.length >= MAX_OPEN) throw new TooManyRequests(`this caller already has ${MAX_OPEN} open requests`);
    const isJustWithdrawn = ({ end }: ApprovalRequest) =>
      end?.state === "cancelled" && Date.now() < end.at + WITHDRAWN_MS;
    if (ended.filter(isJustWithdrawn).length >= MAX_WITHDRAWN)
      throw new TooManyRequests(`this caller has withdrawn ${MAX_WITHDRAWN} requests in the last 10 minutes`);
    if (used > MAX_ARGUMENT_BYTES)
      throw new TooManyRequests(
        `this caller's open requests would hold over ${MAX_ARGUMENT_BYTES / 2 ** 20} MiB of arguments`,
      );
    if (bytes * 2 > (this.store.spareBytes ?? Number.POSITIVE_INFINITY))
      throw new TooManyRequests("the gateway's store has no room for the arguments");
    ended.sort((a, b) => Math.sign(b.decisions.length) - Math.sign(a.decisions.length));
    for (const [index, request] of ended.entries()) {
      used += request.bytes;
      const isForgotten = index >= MAX_ENDED && !isJustWithdrawn(request) && !isJustDenied(request);
      if (!isForgotten && (request.bytes === 0 || used <= MAX_ARGUMENT_BYTES)) continue;
      await this.store.records.take(callKey(request.id));
      await (isForgotten
        ? this.#copy.set({ [request.id]: null, [endKey(request.id)]: null })
        : this.save({ ...request, bytes: 0 }));
    }
  }

  /**
   * `rules` are those that the decider was shown. Rejects with `NotDecided`. `saved` is false if the decision holds, but
   * the store has yet to take it.
   */
  async decide(
    id: string,
    decider: Decider,
    { decision, reason, rules }: Pick<ApprovalDecision, "decision" | "reason"> & { rules?: string[] },
    config: Partial<Config>,
  ): Promise<{ request: ApprovalRequest; saved: boolean }> {
    const found = (): ApprovalRequest => {
      const request = this.get(id);
      if (request) return request;
      throw new NotDecided("unknown", "There is no such request, or it expired long ago.");
    };
    if (!this.get(id)) await this.refresh();
    return this.exclusively(found().caller, async () => {
      const before = underConfig(found(), config);
      const state = approvalState(before);
      if (state !== "pending") throw new NotDecided("closed", `This request is not pending: it is ${state}.`);
      const needs = needsFor(before, decider).filter(({ rule }) => rules?.includes(rule) ?? true);
      if (needs.length === 0) throw new NotDecided("forbidden", "You are not among those who may decide this request.");
      if (decision === "approve" && !(await this.hasCall(before)))
        throw new NotDecided("lost", "Its arguments can no longer be read. The caller must make the call again.");
      const isNamed = (group: string): boolean => needs.some(({ approvers }) => approvers?.groups?.includes(group));
      const made: ApprovalDecision = {
        decision,
        reason: reason || undefined,
        at: Date.now(),
        rules: needs.map(({ rule }) => rule),
        ...(typeof decider === "string"
          ? { by: decider, isOperator: true }
          : { by: decider.id, groups: decider.groups.filter(isNamed), key: decider.key }),
        ...(!this.onDecided && { isFromCommand: true }),
      };
      const end = decision === "deny" ? ({ state: "denied", at: made.at } as const) : undefined;
      const request = { ...before, decisions: [...before.decisions, made], end };
      const saved = await this.save(request);
      this.onDecided?.(request, made);
      return { request, saved };
    });
  }

  /** Of all replicas, one reports each decision that a command has made. */
  #reportCommands(): void {
    const before = this.#reported;
    this.#reported = new Set();
    for (const request of this.onDecided ? this.#requests.all : []) {
      for (const decision of request.decisions) {
        if (!decision.isFromCommand) continue;
        const [key, holder] = [`approval-report:${request.id}:${decision.at}`, randomId()];
        this.#reported.add(key);
        if (before.has(key)) continue;
        const ms = request.expiresAt + LISTED_MS - Date.now();
        whenStoreAnswers(ms, () => this.store.records.lease(key, holder, ms)).then(
          (winner) => winner === holder && this.onDecided?.(request, decision),
          () => {},
        );
      }
    }
  }

  /** Withdraws a request that is open. */
  cancel({ id, caller }: ApprovalRequest): Promise<void> {
    return this.exclusively(caller, async () => {
      const request = this.get(id);
      if (!request || !isOpenRequest(request)) return;
      await this.save({ ...request, bytes: 0, end: { state: "cancelled", at: Date.now() } });
      await this.store.records.take(callKey(id));
    });
  }

  /** Uses up an approved request. Of any number of tries, on any replicas, one gives true. */
  async use({ id, caller, createdAt }: ApprovalRequest, task: string): Promise<boolean> {
    // The store may have gone back to before a use that only another replica knows of.
    const { time, clock } = this.#heardSince;
    if (this.store.shared && createdAt < time) await Bun.sleep(Math.max(0, clock + WRITE_BACK_MS - performance.now()));
    return this.exclusively(caller, async () => {
      const request = this.get(id);
      if (!request || approvalState(request) !== "approved") return false;
      const useAs = (task: string) => this.save({ ...request, end: { state: "used", at: Date.now(), task } });
      try {
        if (!(await useAs(task))) throw new StoreUnavailable("it takes no writes");
        // A replica that was paused may have lost its lease without knowing.
        const winner = await this.store.records.lease(useKey(id), task, request.expiresAt + LISTED_MS - Date.now());
        if (winner !== task) await useAs(winner);
        return winner === task;
      } catch (error) {
        void this.giveBack(request, task);
        throw error;
      }
    });
  }

  /** For a call that provably did not run. Never rejects. */
  async giveBack({ id, expiresAt }: ApprovalRequest, task: string): Promise<void> {
    try {
      await whenStoreAnswers(expiresAt - Date.now(), () => this.store.records.release(useKey(id), task));
      if (this.get(id)?.end?.task === task) await this.#copy.set({ [endKey(id)]: null });
    } catch {
      // It stays used, and has expired by now.
    }
  }
}
