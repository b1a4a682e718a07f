import type { Config } from "../../config/schema.ts";
import { closest, didYouMean } from "../../config/suggest.ts";
import { ANONYMOUS } from "../../runtime/caller.ts";
import { usesRedis } from "../../store/open.ts";
import { StoreUnavailable } from "../../store/store.ts";
import { scrub } from "../../telemetry/redact.ts";
import { knownCallers, knownKeys } from "./known-callers.ts";
import type { OperationContext } from "./operation.ts";

function lossWarning({ config: { redis, dataDir } }: OperationContext): string | undefined {
  const isKept = dataDir !== undefined || (redis !== undefined && usesRedis(redis));
  return isKept ? undefined : "without dataDir or redis this is kept in memory, and a restart forgets it";
}

/** The `outcome` of a change to a replicated map. */
export function changeOutcome(context: OperationContext, saved: boolean, warning?: string) {
  if (saved) return { warning: warning ?? lossWarning(context) };
  const cause = scrub(context.store.status.cause || "it did not answer in time");
  const unsaved =
    `this is in force now, but is not saved yet, because the store cannot be written (${cause}). ` +
    "Switchyard keeps trying; it is lost if every replica stops before that works";
  return { saved: false as const, warning: warning === undefined ? unsaved : `${unsaved}. Also, ${warning}` };
}

/** For a change that gives more, and can wait: it is better refused than lost at the next restart. */
export function refuseUnlessWritable({ store: { status } }: OperationContext): void {
  if (!status.writable) throw new StoreUnavailable(status.cause || "it takes no writes");
}

/** Where a group can make a difference, besides `auth` and `admin`. */
export const GROUP_SECTIONS = ["access", "budgets"] as const;

/** A group may be misspelt, or have left the config. One that only a condition names is known too. */
export function unknownGroupsWarning(groups: string[], { auth, admin, access = [], budgets = [] }: Partial<Config>) {
  const entries = [...(auth?.keys ?? []), ...access, ...budgets, ...budgets.flatMap(({ overrides }) => overrides)];
  const known = [...entries, { groups: admin?.groups }].flatMap((entry) => entry.groups ?? []);
  const rules = JSON.stringify(access).replaceAll("'", '"').replaceAll('\\"', '"');
  const unknown = groups.find((group) => !known.includes(group) && !rules.includes(JSON.stringify(group)));
  return unknown && `the config names no group "${unknown}"${didYouMean(unknown, known)}`;
}

/** Says so if a change for this caller seems to reach nobody, and offers the likely id. It never rejects. */
export async function callerWarning(id: string, context: OperationContext): Promise<string | undefined> {
  const { config } = context;
  const keys = await knownKeys(context, id).catch(() => undefined);
  if (!keys || keys.length > 0 || id === ANONYMOUS.id) return undefined;
  const callers = await knownCallers(context).catch(() => undefined);
  if (!callers || callers.has(id)) return undefined;
  const known = [...callers.keys()];

  const { signIn, jwt = [] } = config.auth ?? {};
  const issuers = (signIn ? [signIn, ...jwt] : jwt).map(({ name }) => name);
  const isPossible = issuers.some((name) => id.startsWith(`${name}:`));
  const withoutIssuer = (text: string) => text.slice(text.indexOf(":") + 1).toLowerCase();
  const likely = [
    known.filter((other) => [id.toLowerCase(), withoutIssuer(id)].includes(withoutIssuer(other))),
    [closest(id, known) ?? []].flat(),
    isPossible ? [] : issuers.map((name) => `${name}:${id.replace(/^\w+:(?!\/\/)/, "")}`),
  ].find((ids) => ids.length > 0);
  const start = `no key has the caller "${id}", and it has made no call today or yesterday`;
  if (likely) return `${start}; did you mean ${likely.map((other) => `"${other}"`).join(" or ")}?`;
  return config.auth && !isPossible ? start : undefined;
}
