import { tmpdir } from "node:os";
import type { Config } from "../../config/schema.ts";
import { bufferOf, byteLengthOf, type Payload, piecesOf } from "../../runtime/payload.ts";
import { every, until, within } from "../../runtime/waiting.ts";
import { log } from "../../telemetry/log.ts";
import { PEER_FAILURES, type PeerFailure, type PeerMessage, Peers } from "../peers.ts";
import { UnreadableRecord } from "../record-version.ts";
import { type Store, StoreUnavailable } from "../store.ts";
import { type LocalResult, LocalResults, type ResultInfo, sharedBuffer } from "./local-results.ts";
import { SavedResults, savedBytesOf } from "./saved-results.ts";

/** @limit A task's result that is saved in the store at once, where there is a key | A larger one does not outlast a crash of its replica */
const MAX_SAVED_AT_ONCE_BYTES = 2 ** 20;
/** @limit What a running replica saves of those in Redis, and at most half of the room below 70% of `maxmemory` | Further ones do not outlast a crash of their replica */
const MAX_IN_REDIS_BYTES = 32 * 2 ** 20;
/** @limit What a replica that stops, and finds no other, saves of its results in Redis, within the same room | Further results are lost, first those that clients have been sent */
const MAX_IN_REDIS_AT_STOP_BYTES = 256 * 2 ** 20;
/** @limit The time that a replica which stops takes to pass its results on | The same */
const MAX_HAND_OVER_MS = 60_000;
/** How long a replica that stops waits for another to speak up, and for a store that is down. */
const OFFER_MS = 1000;
const STORE_WAIT_MS = 5000;
const BATCH_BYTES = 2 ** 20;
const BATCH_RESULTS = 32;
const REWRITE_MS = 250;

/** What is asked for may well exist, and may be had later. */
export class HolderUnreachable extends Error {
  constructor(readonly failure: PeerFailure) {
    super(`the Switchyard replica that holds it ${PEER_FAILURES[failure]}`);
  }
}

/** For a caller, of an error from `find` or `read`. Those of the store and the system name addresses and paths. */
export function whyUnknown(error: unknown): string {
  if (error instanceof HolderUnreachable || error instanceof UnreadableRecord) return error.message;
  if (error instanceof StoreUnavailable) return "the gateway's store is down";
  log.error({ err: error }, "a kept result could not be read");
  return "the gateway failed to read it";
}

export interface FoundResult<Details> {
  info: ResultInfo<Details>;
  /** The other replica that has it. */
  replica?: string;
}

type Request = { op: "find" | "read"; key: string; isSent?: boolean } | { op: "keep"; info: ResultInfo };

/**
 * Results that clients come back for: those of tasks, and the whole of those that were cut. Each stays on the replica
 * that has it, which the others ask. A replica that stops hands its results to another, or else saves them in the store.
 */
export class ResultStore {
  readonly #local: LocalResults;
  readonly #saved: SavedResults;
  readonly #peers: Peers<Request, ResultInfo | undefined>;
  /** Results that have moved here, of which the store has yet to be told. */
  readonly #unnoted = new Set<LocalResult>();
  #stopNoting: (() => void) | undefined;
  /** The results that this replica has put into the store, and what they take there. */
  readonly #savedHere = new WeakSet<LocalResult>();
  #savedBytes = 0;
  #isUsed = false;
  #closing: Promise<void> | undefined;

  constructor(
    private readonly store: Store,
    private readonly config: () => Pick<Config, "secretKeys" | "dataDir">,
  ) {
    const { bus, records } = store;
    this.#saved = new SavedResults(records, () => config().secretKeys);
    this.#local = new LocalResults(
      () => config().dataDir ?? tmpdir(),
      (result) => this.#removed(result),
    );
    this.#peers = new Peers(bus, "results", ({ body, data }) => this.#answer(body, data));
    bus.on<string>("results-offered", (from) => {
      if (!this.#closing) bus.send(from, "results-wanted", bus.replica).catch(() => {});
    });
    // The store may have come back empty.
    bus.onGap(() => {
      for (const result of this.#local.values()) {
        if (result.isSaved || result.isMoved) this.#noteLater(result);
        result.isSaved = false;
      }
    });
  }

  /** False if results end with this process. */
  get outlastsProcess(): boolean {
    return this.store.shared || this.config().dataDir !== undefined;
  }

  /** Those on this replica. */
  get here(): ResultInfo[] {
    return this.#local.values().map(({ info }) => info);
  }

  hasRoomFor(caller: string): boolean {
    return this.#local.hasRoomFor(caller);
  }

  infoHere<Details>(key: string): ResultInfo<Details> | undefined {
    return this.#local.get(key)?.info as ResultInfo<Details> | undefined;
  }

  /** Resolves once it is in the store as well, where `isWorthSaving` and the bounds allow that. Never rejects. */
  async keep(given: Omit<ResultInfo, "size">, bytes: Payload, isWorthSaving = false): Promise<void> {
    this.#isUsed = true;
    const result = this.#local.set({ info: { ...given, size: byteLengthOf(bytes) } }, bytes);
    // Without a key, results are kept out of Redis for as long as can be.
    if (isWorthSaving && result.info.size <= MAX_SAVED_AT_ONCE_BYTES && this.config().secretKeys.length > 0)
      await this.#save(result, MAX_IN_REDIS_BYTES);
  }

  delete(key: string): void {
    this.#local.delete(key);
  }

  /** `origin` is the replica that had it first. Undefined only if it is known not to be kept: else this rejects. */
  async find<Details>(key: string, origin: string): Promise<FoundResult<Details> | undefined> {
    const { replica: self } = this.store.bus;
    let failure: PeerFailure | undefined;
    // It may move while its replica is asked.
    for (let asked: string | undefined; ; ) {
      const here = this.infoHere<Details>(key);
      if (here || !this.outlastsProcess) return here && { info: here };
      const { info, isUnreadable, replica = origin } = await this.#saved.locate(key);
      if (info) return { info: info as ResultInfo<Details> };
      if (replica === asked) {
        if (isUnreadable) throw new UnreadableRecord("it is sealed with a key that is not in secretKeys");
        if (!failure || (failure === "gone" && (await this.hasStopped(replica)))) return undefined;
        throw new HolderUnreachable(failure);
      }
      asked = replica;
      const answer = replica === self ? { body: undefined } : await this.#peers.ask(replica, { op: "find", key });
      failure = typeof answer === "string" ? answer : undefined;
      if (typeof answer !== "string" && answer.body) return { info: answer.body as ResultInfo<Details>, replica };
    }
  }

  /** Whether that replica has passed on all that it could, and will never answer again. */
  async hasStopped(replica: string): Promise<boolean> {
    return !this.outlastsProcess || this.#saved.hasStopped(replica);
  }

  /** Undefined if it has gone since it was found. Bytes that are loaded or have moved are one shared buffer. */
  async read({ info, replica }: FoundResult<unknown>, isSent = true): Promise<Payload | undefined> {
    const { key, caller } = info;
    if (replica !== undefined) {
      const answer = await this.#peers.ask(replica, { op: "read", key, isSent }, { caller });
      if (typeof answer === "string") throw new HolderUnreachable(answer);
      return answer.data;
    }
    const here = this.#local.get(key);
    if (here && isSent) this.#local.markSent(here.info);
    const bytes = await (here ? this.#local.read(key) : this.#saved.load(info));
    if (!here && bytes) this.#local.set({ info: { ...info, isSent: true }, isSaved: true }, bytes);
    return bytes;
  }

  async #answer(request: Request, data: Payload = ""): Promise<PeerMessage<ResultInfo | undefined>> {
    if (request.op !== "keep") {
      const info = this.infoHere(request.key);
      return {
        body: info,
        data: info && request.op === "read" ? await this.read({ info }, request.isSent) : undefined,
      };
    }
    const { info } = request;
    await this.#local.trimmed;
    if (this.#closing) return { body: undefined };
    const bytes = sharedBuffer(info.size);
    piecesOf(data).reduce((at, piece) => at + bufferOf(piece).copy(bytes, at), 0);
    this.#isUsed = true;
    await this.#note(this.#local.set({ info, isMoved: true }, [bytes]));
    return { body: info };
  }

  #note(result: LocalResult): Promise<void> {
    this.#unnoted.delete(result);
    return this.#saved.noteMoved(result.info, this.store.bus.replica).catch(() => this.#noteLater(result));
  }

  #noteLater(result: LocalResult): void {
    result.isMoved = true;
    this.#unnoted.add(result);
    this.#stopNoting ??= every(REWRITE_MS, async () => {
      if (this.store.status.writable && !this.#closing) for (const each of [...this.#unnoted]) await this.#note(each);
    });
  }

  /** False if the store has no room for it, or fails. */
  async #save(result: LocalResult, maxInRedis: number): Promise<boolean> {
    const { shared, spareBytes = Number.POSITIVE_INFINITY } = this.store;
    const bytes = this.#savedHere.has(result) ? 0 : savedBytesOf(result.info);
    if (!this.outlastsProcess || (shared && this.#savedBytes + bytes > Math.min(maxInRedis, spareBytes / 2)))
      return false;
    this.#savedBytes += bytes;
    this.#savedHere.add(result);
    try {
      const payload = await this.#local.read(result.info.key);
      if (payload !== undefined) await this.#saved.save(result.info, payload);
      result.isSaved = true;
      if (!this.#savedHere.has(result)) await this.#saved.delete(result.info);
      return true;
    } catch {
      // The store has logged why it fails.
      return false;
    }
  }

  #removed(result: LocalResult): void {
    this.#unnoted.delete(result);
    if (!this.#savedHere.delete(result)) return;
    this.#savedBytes -= savedBytesOf(result.info);
    if (result.info.expiresAt > Date.now()) this.#saved.delete(result.info).catch(() => {});
  }

  close(): Promise<void> {
    this.#closing ??= this.#passOn().finally(() => this.#stopNoting?.());
    return this.#closing;
  }

  async #passOn(): Promise<void> {
    if (!this.#isUsed || !this.outlastsProcess) return;
    const deadline = Date.now() + MAX_HAND_OVER_MS;
    // Redis may yet lose what it has, so another replica takes those too.
    const queue = this.#local
      .values()
      .reverse()
      .sort((a, b) => Number(a.info.isSent) - Number(b.info.isSent));
    if (queue.length > 0) await until(() => this.store.up, Date.now() + STORE_WAIT_MS);
    const takers = queue.length > 0 ? await this.#takers() : new Set<string>();
    let lost = 0;
    while (queue.length > 0 && Date.now() < deadline) {
      let bytes = 0;
      const end = queue.findIndex(({ info }, index) => {
        bytes += info.size;
        return index === BATCH_RESULTS || bytes > BATCH_BYTES;
      });
      const batch = queue.splice(0, end < 0 ? queue.length : Math.max(1, end));
      const passOn = async (result: LocalResult): Promise<void> => {
        const isHandedOver = await this.#handOver(result.info, takers).catch(() => false);
        if (!isHandedOver && !result.isSaved && !(await this.#save(result, MAX_IN_REDIS_AT_STOP_BYTES))) lost++;
      };
      await Promise.all(batch.map(passOn));
    }
    lost += queue.filter(({ isSaved }) => !isSaved).length;
    if (lost > 0) log.error({ results: lost }, "results are lost: neither another replica nor the store took them");
    await this.#saved.noteStopped(this.store.bus.replica).catch(() => {});
  }

  /** The replicas that will take results. More may be added later. */
  async #takers(): Promise<Set<string>> {
    const { bus, shared } = this.store;
    const takers = new Set<string>();
    if (!shared) return takers;
    const first = new Promise((resolve) => bus.on<string>("results-wanted", (from) => resolve(takers.add(from))));
    await bus.broadcast("results-offered", bus.replica);
    await within(OFFER_MS, first);
    return takers;
  }

  async #handOver(info: ResultInfo, takers: Set<string>): Promise<boolean> {
    for (const taker of takers) {
      const data = await this.#local.read(info.key);
      if (data === undefined) return true;
      const answer = await this.#peers.ask(taker, { op: "keep", info }, { data, caller: info.caller });
      if (typeof answer !== "string" && answer.body) return true;
      takers.delete(taker);
    }
    return false;
  }
}
