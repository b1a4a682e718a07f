import { every, within } from "../runtime/waiting.ts";
import { log } from "../telemetry/log.ts";
import { type BelievedTime, believe } from "./believed-time.ts";
import { withLease } from "./lease.ts";
import { DAY_MS } from "./meter.ts";
import { checkVersion, UnreadableRecord } from "./record-version.ts";
import type { Fields, Store } from "./store.ts";

const TICK_MS = 1000;
/** The bus may lose messages, or not work at all; this bounds how long a replica can miss a change that was saved. */
const TICKS_A_READ = 3;
/** How often a record that has not changed is searched for entries to forget. */
const SWEEP_MS = 60_000;
const NO_FIELDS: Readonly<Fields> = {};
const LEASE_MS = 3000;
/** How long a change waits for the store before it is reported as not saved yet. */
const SAVE_MS = 4000;
/** @limit The issued keys (about 8,000 without claims), the grants, the loop resets or the suspensions, each | A new one is refused with 409; revoking and lifting still work */
const MAX_MAP_BYTES = 2 * 2 ** 20;
/** @limit How long replicas remember a revocation, lift or disconnection, to write it back to a store that returns older | A backup from before that is taken as it is */
export const REMEMBER_MS = 30 * DAY_MS;
/** Of the entries that were removed or have ended, only the latest are remembered. */
const MAX_ENDED_BYTES = 2 ** 20;

export class MapFull extends Error {}

export interface MapFormat<Entry> {
  /** Of the record, and of the bus's topic. */
  name: string;
  /** For a map whose user bounds the entries in another way. */
  maxBytes?: number;
  /** How long an entry that was removed or has ended still outranks an older one. 0 where keys are never set twice. */
  rememberMs?: number;
  /** Whether to forget an entry with no trace. All replicas must agree, so it may look only at its arguments. */
  isObsolete?(key: string, entry: Entry, get: (key: string) => Entry | undefined, believedTime: number): boolean;
  /** Only one feature needs the map, and checks `whyUnknown` itself. A reload may add that feature during an outage. */
  isForOneFeature?: boolean;
  /** Reads a released entry that is no JSON object. */
  fromText?(text: string): Entry;
}

/**
 * An entry is a JSON object. `until`, an ISO time, ends it by the wall clock. The names `v`, `changedAt` and `removed`
 * are taken.
 */
interface Slot<Entry> {
  /** As it is stored. */
  text: string;
  /** Absent for a removal. */
  entry?: Entry;
  changedAt: number;
  endsAt: number;
}

/** For each store, its copies by name, and why some of those that are watched are not known. */
const stores = new WeakMap<
  Store,
  { copies: Map<string, { readonly isUnsaved: boolean }>; unread: Map<string, string> }
>();
const stateOf = (store: Store) => stores.getOrInsertComputed(store, () => ({ copies: new Map(), unread: new Map() }));

/** A live view of the maps that every call needs and this process has never read, or cannot understand, with the causes. */
export const unreadMaps = (store: Store): ReadonlyMap<string, string> => stateOf(store).unread;

/** Whether this process has made a change, such as a revocation, that the store has yet to take. */
export function hasUnsavedChanges(store: Store): boolean {
  return stateOf(store)
    .copies.values()
    .some(({ isUnsaved }) => isUnsaved);
}

/**
 * A small record of which every replica holds all entries, so that a call needs no round trip. Of two entries for one
 * key the later change wins, wherever it comes from, and a removal is a change like any other. So a store that returns
 * empty or older undoes nothing: each replica writes back what it lacks.
 */
export class ReplicatedMap<Entry extends object> {
  constructor(private readonly format: MapFormat<Entry>) {}

  /** This process's one copy. */
  in(store: Store): MapCopy<Entry> {
    const make = () => new MapCopy(store, this.format);
    return stateOf(store).copies.getOrInsertComputed(this.format.name, make) as MapCopy<Entry>;
  }

  /**
   * Keeps the copy current, and passes on the entries in force: before it resolves, after each change, and when one
   * ends. It never rejects. Returns the function that stops it.
   */
  watch(store: Store, onChange: (entries: ReadonlyMap<string, Entry>) => void = () => {}): Promise<() => void> {
    return this.in(store).watch(onChange);
  }
}

export class MapCopy<Entry extends object> {
  #slots = new Map<string, Slot<Entry>>();
  /** The entries in force, and the times between which they are. */
  #view = { entries: new Map<string, Entry>(), from: -Infinity, to: Infinity, isTimed: false };
  /** The stored record that was merged last, and when. */
  #merged = { fields: NO_FIELDS, at: -Infinity };
  /** The slots, and the stored record that was last found to have them all. */
  #saved: { slots: Map<string, Slot<Entry>>; stored: Readonly<Fields> } | undefined;
  #hasRead = false;
  #readFailure = "the store has not been read yet";
  /** Why the stored record cannot be understood. */
  #unreadable: UnreadableRecord | undefined;
  /** The store may lack something. */
  #isBehind = false;
  /** The keys that this process has changed, and not yet saved. */
  readonly #changed = new Set<string>();
  #lastSave: Promise<unknown> = Promise.resolve();
  #nextSave: Promise<boolean> | undefined;
  readonly #watchers = new Set<(entries: ReadonlyMap<string, Entry>) => void>();
  /** The watchers, and those that wait for their first read. */
  #users = 0;
  #cleanups: (() => void)[] = [];

  constructor(
    private readonly store: Store,
    private readonly format: MapFormat<Entry>,
  ) {}

  /** Those in force at this moment. It is the same object until they change, so what is made of it can be cached by it. */
  get entries(): ReadonlyMap<string, Entry> {
    this.followClock();
    return this.#view.entries;
  }

  /** Tells the watchers now if an entry has ended. Timers do not follow the wall clock, as when a laptop wakes. */
  followClock(): void {
    if (!this.#view.isTimed) return;
    const now = Date.now();
    if (now >= this.#view.to || now < this.#view.from) this.#updateView();
  }

  /** Why the entries cannot be relied on, if the stored ones have never been read or cannot be understood. */
  get whyUnknown(): string | undefined {
    return this.#hasRead ? this.#unreadable?.message : this.#readFailure;
  }

  get isUnsaved(): boolean {
    return this.isWatched && this.#changed.size > 0;
  }

  get isWatched(): boolean {
    return this.#users > 0;
  }

  /** Asks the store first. While that is down, a copy that has been read before answers alone; any other rejects. */
  async read(): Promise<ReadonlyMap<string, Entry>> {
    try {
      if (Object.keys(this.#missingFrom(await this.#fetch())).length > 0) this.#isBehind = true;
    } catch (error) {
      if (!this.#hasRead || this.#unreadable) throw error;
    }
    return this.entries;
  }

  /**
   * Sets entries or, with null, removes them. That holds here before this returns its promise, and goes to the other
   * replicas whether or not the store takes it. Resolves to whether it is saved; if not, a watched copy keeps trying.
   * Rejects, with nothing changed, with `MapFull` or `UnreadableRecord`.
   */
  async set(changes: Record<string, Entry | null>): Promise<boolean> {
    if (this.#unreadable) throw this.#unreadable;
    const fields = Object.fromEntries(
      Object.entries(changes).map(([key, entry]) => {
        // Later than what it replaces, whatever the clock of the replica that wrote that.
        const changedAt = Math.max(Date.now(), (this.#slots.get(key)?.changedAt ?? 0) + 1);
        const removal = { removed: true, until: new Date(0) };
        return [key, JSON.stringify({ v: 1, ...(entry ?? removal), changedAt })];
      }),
    );
    const slots = this.#mergedWith(fields);
    const { name, maxBytes = MAX_MAP_BYTES } = this.format;
    const bytes = bytesInForce(slots);
    if (bytes > maxBytes && bytes > bytesInForce(this.#slots))
      throw new MapFull(`The ${name} fill their ${maxBytes / 2 ** 20} MiB in the store. Remove some first.`);
    this.#adopt(slots);
    for (const key of Object.keys(fields)) this.#changed.add(key);
    const done = Promise.all([this.#save(), this.store.bus.broadcast(name, fields)]);
    return (await within(SAVE_MS, done))?.[0] ?? false;
  }

  async watch(onChange: (entries: ReadonlyMap<string, Entry>) => void): Promise<() => void> {
    const { bus } = this.store;
    const { name } = this.format;
    if (this.#users++ === 0) {
      let ticks = 0;
      this.#cleanups = [
        // The store may be slow, so this has a timer of its own.
        every(TICK_MS, () => this.followClock()),
        every(TICK_MS, () => (++ticks % TICKS_A_READ === 0 || this.#isBehind || !this.#hasRead) && this.#sync()),
        bus.onGap(() => this.#sync()),
        bus.on<Fields>(name, (fields) => {
          // The sender may have been a command, which does not stay to try again.
          this.#isBehind = true;
          this.#adopt(this.#mergedWith(fields));
        }),
      ];
    }
    await this.#sync();
    const watcher = (entries: ReadonlyMap<string, Entry>) => onChange(entries);
    watcher(this.entries);
    this.#watchers.add(watcher);
    return () => {
      if (!this.#watchers.delete(watcher) || --this.#users > 0) return;
      for (const cleanup of this.#cleanups.splice(0)) cleanup();
      stateOf(this.store).unread.delete(name);
      if (this.#changed.size > 0)
        log.error({ record: name, entries: this.#changed.size }, "stopping with changes that the store has not taken");
    };
  }

  /** Never rejects. */
  async #sync(): Promise<void> {
    try {
      this.#isBehind = Object.keys(this.#missingFrom(await this.#fetch())).length > 0;
      if (this.#isBehind) await this.#save();
      else this.#changed.clear();
    } catch (error) {
      const { name, isForOneFeature } = this.format;
      const { message } = error as Error;
      if (this.#unreadable && this.#readFailure !== message) log.error(message);
      this.#readFailure = message;
      if (this.whyUnknown !== undefined && this.isWatched && !isForOneFeature)
        stateOf(this.store).unread.set(name, message);
    }
  }

  async #fetch(): Promise<Readonly<Fields>> {
    const fields = (await this.store.records.reread(this.format.name)) ?? NO_FIELDS;
    const now = Date.now();
    try {
      checkVersion(fields, `the record "${this.format.name}"`);
      if (fields !== this.#merged.fields || Math.abs(now - this.#merged.at) > SWEEP_MS) {
        this.#adopt(this.#mergedWith(fields));
        this.#merged = { fields, at: now };
      }
    } catch (error) {
      if (error instanceof UnreadableRecord) this.#unreadable = error;
      throw error;
    }
    this.#unreadable = undefined;
    this.#hasRead = true;
    stateOf(this.store).unread.delete(this.format.name);
    return fields;
  }

  #missingFrom(stored: Readonly<Fields>): Fields {
    const slots = this.#slots;
    if (this.#saved?.slots === slots && this.#saved.stored === stored) return {};
    const missing: [string, string][] = [];
    for (const [key, { text }] of slots) if (stored[key] !== text) missing.push([key, text]);
    if (missing.length === 0) this.#saved = { slots, stored };
    return Object.fromEntries(missing);
  }

  /** One at a time. All changes that wait meanwhile are saved together. Never rejects. */
  #save(): Promise<boolean> {
    this.#nextSave ??= this.#lastSave.then(() => {
      this.#nextSave = undefined;
      return this.#write();
    });
    this.#lastSave = this.#nextSave;
    return this.#nextSave;
  }

  async #write(): Promise<boolean> {
    const { records, bus } = this.store;
    const { name } = this.format;
    try {
      // Without the lease, what is written back could replace a change made since the read.
      await withLease(records, name, LEASE_MS, async () => {
        const stored = await this.#fetch();
        const missing = this.#missingFrom(stored);
        const changed = new Set(this.#changed);
        if (Object.keys(missing).length > 0) {
          const forgotten = Object.keys(stored).filter((key) => key !== "v" && !this.#slots.has(key));
          await records.write(
            name,
            { ...Object.fromEntries(forgotten.map((key) => [key, null])), ...missing },
            Infinity,
          );
        }
        if (!this.#nextSave) this.#changed.clear();
        const lost = Object.keys(missing).filter((key) => !changed.has(key)).length;
        if (lost === 0) return;
        log.warn({ record: name, entries: lost }, "the store lacked entries that this replica knows; wrote them back");
        await bus.broadcast(name, missing);
      });
      return true;
    } catch {
      // The store has logged the cause. A replica that has started since learns of the changes only by this message.
      this.#isBehind = true;
      const unsaved = this.#changed.values().filter((key) => this.#slots.has(key));
      const fields = Object.fromEntries(unsaved.map((key) => [key, this.#slots.get(key)?.text]));
      if (Object.keys(fields).length > 0) void bus.broadcast(name, fields);
      return false;
    }
  }

  #parse(key: string, text: string): Slot<Entry> {
    const { name, fromText } = this.format;
    let parsed: { v?: unknown; changedAt?: number; removed?: true; since?: string; until?: string };
    try {
      parsed = { ...(fromText && !text.startsWith("{") ? fromText(text) : JSON.parse(text)) };
    } catch {
      throw new UnreadableRecord(`the field ${JSON.stringify(key)} of the stored record "${name}" is not JSON`);
    }
    // Released entries have no `changedAt`, and the first suspensions no `v`.
    const { v, changedAt = Date.parse(parsed.since ?? "") || 0, removed, ...entry } = parsed;
    checkVersion({ v }, `an entry of "${name}"`);
    if (removed) return { text, changedAt, endsAt: -Infinity };
    return { text, changedAt, entry: entry as Entry, endsAt: entry.until ? Date.parse(entry.until) : Infinity };
  }

  #mergedWith(fields: Readonly<Fields>): Map<string, Slot<Entry>> {
    const slots = new Map(this.#slots);
    for (const key in fields) {
      const [ours, text] = [slots.get(key), fields[key] as string];
      if (ours?.text === text || key === "v") continue;
      const theirs = this.#parse(key, text);
      if (!ours || isLater(theirs, ours)) slots.set(key, theirs);
    }
    const { rememberMs = REMEMBER_MS, isObsolete } = this.format;
    const now = Date.now();
    const believed = believedTimeOf(slots, now);
    const get = (key: string) => slots.get(key)?.entry;
    const obsolete: string[] = [];
    const ended: [string, Slot<Entry>][] = [];
    slots.forEach((slot, key) => {
      if (slot.entry && isObsolete?.(key, slot.entry, get, believed)) obsolete.push(key);
      // What is written while the clock is doubted counts by that clock, so that it is bounded too.
      else if (slot.endsAt <= (slot.changedAt > believed ? now : believed)) ended.push([key, slot]);
    });
    for (const key of obsolete) slots.delete(key);
    let bytes = 0;
    for (const [key, { text, changedAt, endsAt }] of ended.sort(([, a], [, b]) => b.changedAt - a.changedAt)) {
      bytes += key.length + text.length;
      if (bytes > MAX_ENDED_BYTES || Math.max(changedAt, endsAt) + rememberMs <= believed) slots.delete(key);
    }
    return slots;
  }

  #adopt(slots: Map<string, Slot<Entry>>): void {
    const before = this.#slots;
    if (slots.size === before.size && slots.entries().every(([key, slot]) => before.get(key) === slot)) return;
    this.#slots = slots;
    this.#updateView();
  }

  #updateView(): void {
    const now = Date.now();
    const view = { entries: new Map<string, Entry>(), from: -Infinity, to: Infinity, isTimed: false };
    for (const [key, { entry, endsAt }] of this.#slots) {
      if (entry && endsAt > now) view.entries.set(key, entry);
      if (endsAt > now) view.to = Math.min(view.to, endsAt);
      else view.from = Math.max(view.from, endsAt);
    }
    view.isTimed = Number.isFinite(view.from) || Number.isFinite(view.to);
    this.#view = view;
    for (const watcher of this.#watchers) watcher(view.entries);
  }
}

/** Changes of the same millisecond are ordered by their text, so that all replicas choose the same. */
const isLater = <Entry>(a: Slot<Entry>, b: Slot<Entry>): boolean =>
  a.changedAt === b.changedAt ? a.text > b.text : a.changedAt > b.changedAt;

/** The time by which entries are forgotten. Each change is a reading of the clock, so a process that starts has them too. */
function believedTimeOf<Entry>(slots: Map<string, Slot<Entry>>, now: number): number {
  const readings = new Float64Array(slots.size);
  let count = 0;
  for (const { changedAt } of slots.values()) readings[count++] = changedAt;
  let time: BelievedTime | undefined;
  for (const changedAt of readings.sort()) if (changedAt <= now) time = believe(time, changedAt);
  return believe(time, now).believed;
}

function bytesInForce<Entry>(slots: Map<string, Slot<Entry>>): number {
  const now = Date.now();
  let bytes = 0;
  for (const [key, { text, endsAt }] of slots) if (endsAt > now) bytes += key.length + text.length;
  return bytes;
}
