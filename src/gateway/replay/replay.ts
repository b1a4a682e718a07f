import { LRUCache } from "lru-cache";
import { ruleName } from "../../access/grounds.ts";
import type { KeyEntry } from "../../access/keys.ts";
import { Labels, type SeenLabel } from "../../access/labels.ts";
import type { Rule } from "../../access/rule.ts";
import { Budgets } from "../../budget/budgets.ts";
import { costOf } from "../../budget/cost.ts";
import { type Entry, toolSettingsOf } from "../../catalog/listing.ts";
import { compileCost } from "../../config/condition.ts";
import type { Config, UpstreamConfig } from "../../config/schema.ts";
import { labelsIn } from "../../config/tool-settings.ts";
import { MICROS } from "../../config/units.ts";
import { isObject, type JsonObject } from "../../protocol/json.ts";
import type { Caller } from "../../runtime/caller.ts";
import { Cancellation } from "../../runtime/cancellation.ts";
import { MemoryMeter } from "../../store/memory-meter.ts";
import type { MeterUpdate } from "../../store/meter.ts";
import type { Store } from "../../store/store.ts";
import type { AuditLine } from "../../telemetry/call-search.ts";
import { REDACTED } from "../../telemetry/redact.ts";
import type { JudgedState } from "../call.ts";
import { callErrorOf } from "../call-error.ts";
import { runChecks } from "../checks.ts";
import type { Context } from "../context.ts";
import { hooksOf } from "../hooks/hook.ts";
import { beginCall } from "../lifecycle.ts";
import { APPROVAL_HANDLE } from "../tasks/waiting.ts";

/** What became of a call, or would. `unjudged`: its line lacks something that the config reads. */
export type Fate = "allowed" | "denied" | "asked" | "overBudget" | "unjudged";

export interface Replayed {
  before: Fate;
  after: Fate;
  /** The rule, hook or budget that decides, or what is lacking. */
  cause: string;
  /** The rules, hooks and budgets with `mode: observe` that would have decided otherwise. */
  observed?: string[];
  /** What the line lacks for a rule or hook with `mode: observe`. */
  unobserved?: string;
}

/** With the arguments, if a hook has changed them. */
type Finding = Omit<Replayed, "before"> & { args?: unknown };
/** `observer` names a rule or hook that only observes. */
type Gap = { lacks: "arguments" | "claims"; observer?: string };
type Condition = Pick<Rule, "variables" | "keys" | "reads"> & Pick<Gap, "observer">;
type Target = JudgedState["target"] & { entry: Entry };
/** `groups` are those of the line that it was made for. */
type KnownCaller = { caller: Caller; hasClaims: boolean; groups: unknown };

const MAX_CACHED = 50_000;
const NO_HEADERS = new Headers();
const KINDS = { "tools/call": "tool", "prompts/get": "prompt", "resources/read": "resource" } as const;
const SENT = ["ok", "tool_error", "input_required", "error", "cancelled", "timeout", "outcome_unknown"];
const REFUNDED = ["unavailable", "sign_in"];

const isWhole = (line: AuditLine, args: unknown): boolean => isObject(args) && !line.argumentsTruncated;

/** It waited for an approval, or its request had been denied, had been withdrawn or had expired. */
const wasHeld = ({ outcome, reason }: AuditLine): boolean =>
  outcome === "approval" || (outcome === "policy" && String(reason).startsWith(APPROVAL_HANDLE));

/** Nothing for a call that no rule, hook or budget decided, such as one of a suspended caller, or a later round. */
function fateOf(line: AuditLine): Fate | undefined {
  const { id, outcome, rule, hook, reason, approver, upstreamMs, round = 1 } = line;
  if (Number(round) > 1 || id.startsWith("switchyard/")) return undefined;
  if (wasHeld(line)) return "asked";
  // A hook that withholds a result has let the call run.
  if (SENT.includes(outcome) || upstreamMs !== undefined) return approver ? "asked" : "allowed";
  if (outcome === "budget") return "overBudget";
  const isRuled = rule !== undefined || hook !== undefined || String(reason).startsWith("No access rule");
  return (outcome === "policy" || outcome === "unknown") && isRuled ? "denied" : undefined;
}

/** For rules and hooks with `mode: observe` that could not judge the call. */
function unobserved(found: Finding, names: (string | undefined)[], lacks: string): Finding {
  const observed = found.observed?.filter((name) => !names.includes(name));
  return { ...found, observed: observed?.length ? observed : undefined, unobserved: lacks };
}

/** Nothing reads its ledger, and `OwnLabels` has the labels. */
class CountingMeter extends MemoryMeter {
  protected override record(): void {}

  override submit(update: MeterUpdate): void {
    if (update[0] !== "label") super.submit(update);
  }
}

/** No other replica sets any, so what it knows is all that there is. */
class OwnLabels extends Labels {
  override async read(caller: string): Promise<SeenLabel[]> {
    return this.known(caller);
  }
}

/** Judges audit lines by a config, in order and on their own clock. Counts and labels start empty, and stay in memory. */
export class Replay {
  #now = 0;
  readonly #context: Context;
  /** For a line without its arguments, which no hook is sent. */
  readonly #withoutHooks: Context;
  readonly #cancellation = new Cancellation();
  readonly #callers = new LRUCache<string, KnownCaller>({ max: MAX_CACHED });
  readonly #keys: Map<string, KeyEntry[]>;
  readonly #targets = new LRUCache<string, Target | false>({ max: MAX_CACHED });

  /** No upstream is asked, so `context` need have none. */
  constructor(
    context: Context,
    store: Store,
    private readonly config: Config,
  ) {
    this.#keys = Map.groupBy(config.auth?.keys ?? [], ({ caller }) => caller);
    const clock = (): number => this.#now;
    const meter = new CountingMeter({}, clock);
    const budgets = new Budgets({ ...store, meter }, IGNORED_EVENTS);
    const labels = new OwnLabels(meter, clock);
    budgets.configure({ ...config, loop: undefined });
    labels.configure(config);
    this.#context = { ...context, budgets, labels, tracer: undefined };
    this.#withoutHooks = { ...this.#context, config: { ...context.config, hooks: [] } };
  }

  async judge(line: AuditLine): Promise<Replayed | undefined> {
    const before = fateOf(line);
    if (!before) return undefined;
    // A line is written when its call ends, and has the time of its start.
    this.#now = Math.max(this.#now, Date.parse(line.time) || 0);
    const target = this.#targetOf(line);
    if (!target) return { before, after: "denied", cause: "not in the config" };
    const { caller, hasClaims } = this.#callerOf(line);
    const args = target.kind === "resource" ? { uri: target.name } : line.arguments;
    const gaps = this.#gapsOf(line, caller, target, args, hasClaims);
    const lacking = gaps.find(({ observer }) => !observer)?.lacks;
    let found: Finding = lacking
      ? { after: "unjudged", cause: lacking }
      : await this.#check(line, caller, target, args);
    if (!lacking && gaps[0])
      found = unobserved(
        found,
        gaps.map(({ observer }) => observer),
        gaps[0].lacks,
      );
    // The call that an approval lets run has a line of its own, and is the one that is charged.
    const runs =
      !wasHeld(line) && (found.after === "unjudged" ? SENT.includes(line.outcome) : found.after !== "denied");
    return { before, ...(runs ? await this.#charge(line, caller, target, found.args ?? args, found) : found) };
  }

  close(): Promise<void> {
    return this.#context.budgets.close();
  }

  async #check(line: AuditLine, caller: Caller, target: Target, args: unknown): Promise<Finding> {
    const params = target.kind === "resource" ? { uri: target.name } : { name: target.asked, arguments: args };
    const call = {
      caller,
      headers: NO_HEADERS,
      method: String(line.method),
      params,
      client: { capabilities: {} },
      notify() {},
      cancellation: this.#cancellation,
    };
    const context = isWhole(line, args) ? this.#context : this.#withoutHooks;
    const seen = { labels: context.labels.known(caller.id), reads: 1 };
    const state = Object.assign(beginCall(context, call, this.#now), { target, dryRun: true, seen });
    const found = await this.#findingOf(state);
    const failed = state.failedHooks?.find(({ isObserved }) => !isObserved) ?? state.failedHooks?.[0];
    if (!failed) return found;
    const cause = `a decision of ${failed.source}: ${failed.failure}`;
    return failed.isObserved
      ? unobserved(found, state.failedHooks?.map(({ source }) => source) ?? [], cause)
      : { after: "unjudged", cause };
  }

  async #findingOf(state: JudgedState): Promise<Finding> {
    const { call, target } = state;
    try {
      const asks = (await runChecks(state)).filter((ask) => ask.of === "approvers");
      const cause = asks.map(({ source }) => source).join(", ");
      if (state.labels) this.#context.labels.keepUnstored(call.caller.id, state.labels, target.id);
      const changed = state.call === call ? undefined : state.call.params.arguments;
      return { after: cause ? "asked" : "allowed", cause, observed: state.observed, args: changed };
    } catch (thrown) {
      const { grounds, outcome, reason } = callErrorOf(thrown);
      const hook = state.hook && `hooks.${state.hook}`;
      if (outcome === "policy" || outcome === "unknown")
        return { after: "denied", cause: grounds?.rule ?? hook ?? "no rule allows it" };
      return { after: "unjudged", cause: reason ?? outcome };
    } finally {
      state.scope.dispose();
    }
  }

  /** A call that is asked about counts as approved. Each ends at once, so `concurrent` refuses only at 0. */
  async #charge(line: AuditLine, caller: Caller, target: Target, args: unknown, found: Finding): Promise<Finding> {
    const { budgets, labels } = this.#context;
    const { id, kind, entry } = target;
    const isPriced = found.after !== "unjudged" && (typeof entry.cost === "number" || isObject(args));
    const cost = isPriced ? costOf(entry.cost, args, caller) : Math.round(Number(line.cost ?? 0) * MICROS);
    if (typeof cost !== "number") return { after: "denied", cause: "its cost cannot be worked out" };
    const admission = await budgets.admit({ caller, id, kind, cost, ledgerId: "" });
    if (!admission || "refusal" in admission)
      return { after: "overBudget", cause: `budget "${admission?.refusal.budget}"` };
    const { ticket } = admission;
    if (REFUNDED.includes(line.outcome)) await ticket.refund();
    else ticket.finish();
    if (entry.labels.length > 0) labels.keepUnstored(caller.id, entry.labels, id);
    const observed = ticket.observed?.map((name) => `budget "${name}"`);
    return observed ? { ...found, observed: [...(found.observed ?? []), ...observed] } : found;
  }

  /** What the config would read of this call, and its line does not have. */
  #gapsOf(line: AuditLine, caller: Caller, target: Target, args: unknown, hasClaims: boolean): Gap[] {
    const { policy, config } = this.#context;
    const hasArguments = isWhole(line, args);
    const isHidden = (name: string): boolean => {
      const value = (args as JsonObject)[name];
      return typeof value !== "number" && JSON.stringify(value ?? "").includes(REDACTED);
    };
    const gaps: Gap[] = [];
    for (const hook of hasArguments ? [] : hooksOf(config, "call"))
      if (hook.matches(target))
        gaps.push({ lacks: "arguments", observer: hook.config.mode === "observe" ? hook.source : undefined });
    for (const { variables, keys, reads, observer } of this.#conditionsOf(caller, target)) {
      if (variables.has("args") && (!hasArguments || reads.some(isHidden))) gaps.push({ lacks: "arguments", observer });
      else if (!hasClaims && variables.has("caller") && keys.includes("claims"))
        gaps.push({ lacks: "claims", observer });
    }
    return gaps.length > 0 && policy.shows(caller, target.id) ? gaps : [];
  }

  #conditionsOf(caller: Caller, { id, entry: { cost } }: Target): Condition[] {
    const rules = this.#context.policy.rulesFor(caller, id);
    const isAllowed = rules.some(({ effect, when, isObserved }) => effect === "allow" && !when && !isObserved);
    const deciding = rules
      .filter(({ effect }) => effect !== "allow" || !isAllowed)
      .map((rule) => (rule.isObserved ? { ...rule, observer: ruleName(rule) } : rule));
    if (typeof cost === "number" || !this.config.budgets.some(({ spend }) => spend !== undefined)) return deciding;
    return [...deciding, COSTS.getOrInsertComputed(cost, () => compileCost(cost.expression))];
  }

  /** A key's groups and claims are part of the config that is tried. A token's groups are in the line, and its claims nowhere. */
  #callerOf({ caller: id, groups }: AuditLine): KnownCaller {
    let known = this.#callers.get(id);
    if (!known || !Bun.deepEquals(known.groups, groups)) {
      const keys = this.#keys.get(id) ?? [];
      const key = keys.find((each) => Bun.deepEquals(each.groups, groups)) ?? keys[0];
      const given = Array.isArray(groups) ? groups.map(String) : [];
      const caller = { id, groups: key?.groups ?? given, claims: key?.claims ?? {} };
      known = { caller, hasClaims: key !== undefined || id === "anonymous", groups };
      this.#callers.set(id, known);
    }
    return known;
  }

  #targetOf({ id, method }: AuditLine): Target | false {
    let target = this.#targets.get(id);
    if (target === undefined) {
      const [, upstream = "", name = ""] = /^([^/]*)\/(?:tool:|prompt:|resource:)?(.*)$/s.exec(id) ?? [];
      const config = Object.hasOwn(this.config.upstreams, upstream) && this.config.upstreams[upstream];
      const kind = KINDS[method as keyof typeof KINDS] ?? "tool";
      target = config ? targetIn(config, upstream, { kind, id, name, asked: name }) : false;
      this.#targets.set(id, target);
    }
    return target;
  }
}

const COSTS = new WeakMap<object, ReturnType<typeof compileCost>>();

const IGNORED_EVENTS = { observed() {}, storeFailed() {}, storeOverloaded() {} };

/** With what the config says of it. False for a tool that the config leaves out. */
function targetIn(config: UpstreamConfig, upstream: string, target: Omit<Target, "entry">): Target | false {
  const { kind, id, name } = target;
  const settings = kind === "tool" ? toolSettingsOf(config)(name) : {};
  if (!settings) return false;
  const labels = kind === "tool" ? labelsIn(config)(name) : config.labels;
  const cost = settings.cost ?? config.cost;
  const entry = { id, upstream, name, exposed: name, definition: {}, cost, labels, mirrored: [], isAppOnly: false };
  return { ...target, entry };
}
