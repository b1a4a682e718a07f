import { isOrdinary } from "../../../config/ordinary.ts";
import { resultSettingsIn } from "../../../config/result-settings.ts";
import type { RedactRule } from "../../../config/sections/results.ts";
import { isObject, type JsonObject, parseExact } from "../../../protocol/json.ts";
import { Notification, type Reply, type RpcError } from "../../../protocol/messages.ts";
import { byteLengthOf, bytesOf, type Payload } from "../../../runtime/payload.ts";
import { MIN_SECRET_LENGTH } from "../../../telemetry/secret-set.ts";
import type { Owner, Upstream, UpstreamCall, UpstreamReply } from "../../../upstream/upstream.ts";
import type { Delivery, OutgoingNotification } from "../../call.ts";
import type { Context } from "../../context.ts";
import type { Filter } from "../filter.ts";
import { FilteredQueue } from "../filtered-queue.ts";
import { type JobQueue, resultOf, withhold } from "../jobs.ts";
import { mayHold } from "./candidates.ts";
import { detectorsFor } from "./detectors.ts";
import { type MatchCounts, redactJson } from "./redact-json.ts";

/** A longer message is redacted on another thread. */
const MAX_INLINE_BYTES = 16 * 1024;

interface Plan {
  jobs: JobQueue;
  /** Whose turn and memory a job takes. */
  caller: string;
  /** Without `credentials`, which runs only on a message that may hold one. */
  rules: readonly RedactRule[];
  credentials: string[];
  /** As it is listed. Clients throw away a result that fails it. */
  outputSchema?: unknown;
  count(matches: MatchCounts): void;
}

const isFailure = ({ result }: Reply): boolean => !result || result.outline.isError === true;

function secretsGivenTo({ config }: Context, upstream: Upstream, owner: Owner, hasFailed: boolean): string[] {
  return upstream.credentials
    .secretsOf(owner)
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH || !isOrdinary(secret))
    .concat(upstream.credentials.identityHeads)
    .concat(config.credentials?.[upstream.name] ?? [], (hasFailed && config.wordCredentials?.[upstream.name]) || []);
}

function planOf(
  { metrics, jobs }: Context,
  upstream: string,
  plan: Omit<Plan, "count" | "jobs">,
  tally: Pick<Delivery, "redacted"> = {},
): Plan {
  const count = (matches: MatchCounts): void => {
    tally.redacted ??= new Map();
    for (const [rule, times] of matches) {
      tally.redacted.set(rule, (tally.redacted.get(rule) ?? 0) + times);
      metrics.redactions.inc({ upstream, rule }, times);
    }
  };
  return { ...plan, jobs, count };
}

/** Undefined where there is nothing to look for. A failure often quotes what was sent, so it always loses credentials. */
function planFor(delivery: Delivery, hasFailed: boolean): Plan | undefined {
  const { context, call, target, view = target?.view } = delivery;
  if (!view) return undefined;
  const { redact } =
    target?.entry?.results ??
    resultSettingsIn(context.config.results, view.config)(target?.kind === "tool" ? target.name : undefined);
  const credentials =
    hasFailed || redact.includes("credentials")
      ? secretsGivenTo(context, view.cache.upstream, view.owner, hasFailed)
      : [];
  const rules = redact.filter((rule) => rule !== "credentials");
  if (credentials.length + rules.length === 0) return undefined;
  const outputSchema = target?.entry?.definition.outputSchema;
  return planOf(context, view.cache.name, { caller: call.caller.id, rules, credentials, outputSchema }, delivery);
}

/** Whether a result for this target could lose anything. */
export const redacts = (delivery: Delivery): boolean => planFor(delivery, false) !== undefined;

/** The JSON after redaction, or undefined if nothing matched. */
function redact(json: Payload, plan: Plan): Promise<Buffer | undefined> | undefined {
  if (plan.credentials.length > 0 && mayHold(json, plan.credentials))
    return run(json, { ...plan, rules: ["credentials", ...plan.rules] });
  return plan.rules.length > 0 ? run(json, plan) : undefined;
}

const schemasWithUris = new WeakMap<object, boolean>();
const asksForUris = (schema: object): boolean => /"format":"[ui]r[il]/.test(JSON.stringify(schema));

async function run(
  json: Payload,
  { jobs, caller, rules, credentials, outputSchema, count }: Plan,
): Promise<Buffer | undefined> {
  const keepsUris = isObject(outputSchema) && schemasWithUris.getOrInsertComputed(outputSchema, asksForUris);
  const redacted =
    byteLengthOf(json) <= MAX_INLINE_BYTES
      ? redactJson(bytesOf(json), await detectorsFor(rules, credentials), keepsUris)
      : await jobs.run(caller, "redact", json, { rules, credentials, keepsUris }).catch(withhold);
  if (!redacted) return undefined;
  count(redacted.counts);
  return Buffer.from(redacted.json.buffer, redacted.json.byteOffset, redacted.json.length);
}

async function redactValue<T extends RpcError | JsonObject>(value: T, plan: Plan): Promise<T> {
  const json = await redact(JSON.stringify(value), plan);
  return json ? (parseExact(json.toString()) as T) : value;
}

async function redactErrors(reply: Reply, plan: Plan): Promise<Reply> {
  const clean = { ...reply };
  if (clean.error) clean.error = await redactValue(clean.error, plan);
  // It is the same message in another form, so its matches are not counted again.
  if (clean.untranslated) clean.untranslated = await redactValue(clean.untranslated, { ...plan, count() {} });
  return clean;
}

function redactReply(reply: Reply, plan: Plan): Reply | Promise<Reply> {
  const rest = reply.error || reply.untranslated ? redactErrors(reply, plan) : reply;
  const redacting = reply.result && redact(reply.result.payload, plan);
  if (!redacting) return rest;
  return Promise.all([rest, redacting]).then(async ([rest, json]) =>
    json ? { ...rest, result: await resultOf(json), error: undefined } : rest,
  );
}

async function redactNotification({ method, params }: OutgoingNotification, plan: Plan | undefined) {
  // A client knows an updated resource by the URI that it subscribed to.
  const isRedacted = plan && params && method !== Notification.updated;
  return { method, params: isRedacted ? await redactValue(params, plan) : params };
}

/** Runs a call for another replica, whose own filters do not know this one's tokens. */
export async function serveForwarded(context: Context, upstream: Upstream, call: UpstreamCall): Promise<UpstreamReply> {
  const { method, params, owner } = call;
  const planOfHolder = (hasFailed: boolean): Plan =>
    planOf(context, upstream.name, {
      caller: owner.who,
      rules: [],
      credentials: secretsGivenTo(context, upstream, owner, hasFailed),
    });
  const tool = method === "tools/call" ? String(params.name) : undefined;
  const config = context.config.upstreams[upstream.name] ?? upstream.config;
  const hidesToken =
    config.oauth && resultSettingsIn(context.config.results, config)(tool).redact.includes("credentials");
  const queue = new FilteredQueue(call, (notification) => redactNotification(notification, planOfHolder(false)));
  const notify: UpstreamCall["notify"] = (method, params) => queue.push({ context }, { method, params });
  const reply = await upstream.sendHere(hidesToken ? { ...call, notify } : call).finally(() => queue.flushed);
  const hasFailed = isFailure(reply);
  return hasFailed || hidesToken ? redactReply(reply, planOfHolder(hasFailed)) : reply;
}

export const redaction: Filter = {
  reply(reply, delivery) {
    const plan = planFor(delivery, isFailure(reply));
    return plan ? redactReply(reply, plan) : reply;
  },
  notification: (notification, delivery) => redactNotification(notification, planFor(delivery, false)),
};
