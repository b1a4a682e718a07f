import type { Config } from "../config/schema.ts";
import { didYouMean } from "../config/suggest.ts";
import { ANONYMOUS, type Caller } from "../runtime/caller.ts";

const MAX_NAMED = 30;

/**
 * The caller that an operator means by an id, or why there is none. A name that no credential could stand for is
 * refused: it would look just like a caller with no rights.
 */
export function callerNamed({ auth }: Config, id: string): Caller | string {
  if (id === ANONYMOUS.id) return ANONYMOUS;
  const { keys = [], jwt = [], signIn } = auth ?? {};
  const issuers = signIn ? [signIn, ...jwt] : jwt;
  const key = keys.find(({ caller }) => caller === id);
  if (key) return { id, groups: key.groups, claims: key.claims };
  const issuer = issuers.find(({ name }) => id.startsWith(`${name}:`));
  if (issuer)
    return {
      id,
      groups: [],
      issuer: issuer.issuer,
      claims: { [issuer.callerClaim]: id.slice(issuer.name.length + 1) },
    };
  const known = [
    ...new Set(keys.map(({ caller }) => caller)),
    ...issuers.map(({ name }) => `${name}:<id>`),
    ANONYMOUS.id,
  ];
  const more = known.length > MAX_NAMED ? `, and ${known.length - MAX_NAMED} more` : "";
  const advice = didYouMean(id, known) || `. The callers are: ${known.slice(0, MAX_NAMED).join(", ")}${more}.`;
  return `No caller is named "${id}"${advice}`;
}
