import { z } from "zod";
import { claimAt } from "../../../access/claims.ts";
import { type IssuedKey, issueKey, listIssuedKeys, revokeIssuedKey } from "../../../access/issued-keys.ts";
import { keepUsesOf, lastUses } from "../../../access/key-uses.ts";
import { callersByDigest, type KeyEntry } from "../../../access/keys.ts";
import type { Config } from "../../../config/schema.ts";
import { ANONYMOUS } from "../../../runtime/caller.ts";
import { recordChange } from "../../changes.ts";
import { caller, keyId, nameField, operator, outcome, time, timeAfter } from "../fields.ts";
import { AUTH_SECTIONS, isExpired, keyIdOfEntry, knownKeys, presentKeyFirst } from "../known-callers.ts";
import { once, requestId, requestName } from "../once.ts";
import { operation } from "../operation.ts";
import { OperationError } from "../operation-error.ts";
import { lifetime } from "../typed-input.ts";
import { changeOutcome, GROUP_SECTIONS, refuseUnlessWritable, unknownGroupsWarning } from "../warnings.ts";

/** @limit Days until an issued key expires, if it does | 400 */
const MAX_LIFETIME_DAYS = 3660;
/** @limit Characters of an issued key's claims, as JSON | 400 */
const MAX_CLAIMS_LENGTH = 4096;
const NO_AUTH = "the config has no auth, so keys are ignored and every client is anonymous; add auth: {}";

const listedKey = z.object({
  id: keyId,
  caller,
  groups: z.array(z.string()),
  costCentre: z.string().optional(),
  source: z.enum(["store", "config"]).describe("A key in the config cannot be revoked here."),
  createdAt: time.optional(),
  operator: operator.optional(),
  expiresAt: time.optional(),
  expired: z.boolean(),
  lastUsedAt: time.optional(),
});

function costCentreOf({ claims }: KeyEntry, { ledger }: Partial<Config>): string | undefined {
  const claim = ledger?.costCentreClaim && claimAt(claims, ledger.costCentreClaim);
  return claim ? `${claim}` : undefined;
}

function listed(
  entry: KeyEntry & Partial<IssuedKey>,
  source: "store" | "config",
  config: Partial<Config>,
): z.output<typeof listedKey> {
  const { caller, groups, createdAt, operator } = entry;
  const expiresAt = entry.expiresAt && new Date(entry.expiresAt).toISOString();
  const [id, costCentre] = [keyIdOfEntry(entry), costCentreOf(entry, config)];
  return { id, caller, groups, costCentre, source, createdAt, operator, expiresAt, expired: isExpired(entry) };
}

export const createKey = operation({
  summary: "Issue a key. Only this response shows it",
  method: "POST",
  path: "keys",
  input: z.strictObject({
    caller: nameField
      .regex(/^[^:]*$/, 'cannot hold ":", which marks the callers of tokens')
      .refine((id) => id !== ANONYMOUS.id, "is the name of callers without a key; choose another")
      .describe("Who the key stands for, in rules, budgets and the audit log."),
    groups: z.array(nameField).max(100).default([]).describe("The caller's groups, for access rules and budgets."),
    claims: z
      .record(z.string(), z.unknown())
      .refine(
        (claims) => JSON.stringify(claims).length <= MAX_CLAIMS_LENGTH,
        `must fit ${MAX_CLAIMS_LENGTH} characters`,
      )
      .default({})
      .describe("Values that conditions read as caller.claims."),
    costCentre: nameField.optional().describe("Sets the claim that ledger.costCentreClaim names."),
    inherit: z
      .array(z.enum(["groups", "claims"]))
      .default([])
      .describe("What to take from the caller's present key, besides what is given."),
    expiresIn: lifetime(MAX_LIFETIME_DAYS, true)
      .optional()
      .describe("Such as 30d, or a date. Without it, the key works until it is revoked."),
    requestId,
  }),
  output: listedKey.extend({ key: z.string(), ...outcome }),
  changes: true,
  optionalSections: [...AUTH_SECTIONS, ...GROUP_SECTIONS, "ledger"],
  async run({ expiresIn, requestId, ...given }, context) {
    const { store, config, operator, lacksOptionalSections } = context;
    const { caller, costCentre, inherit } = given;
    const claim = config.ledger?.costCentreClaim;
    if (costCentre !== undefined && claim === undefined)
      throw new OperationError(400, "needs ledger.costCentreClaim in the config", "costCentre");
    refuseUnlessWritable(context);
    const repeated = "An earlier press has issued this key, which is not shown again. If you lack it, revoke it.";
    return once(context, requestName(context, requestId, "key", given), repeated, async () => {
      const [present] = presentKeyFirst(await knownKeys(context, caller));
      const groups = [...new Set([...((inherit.includes("groups") && present?.groups) || []), ...given.groups])];
      const claims = {
        ...(inherit.includes("claims") && present?.claims),
        ...given.claims,
        ...(claim && costCentre && { [claim]: costCentre }),
      };
      const expiresAt = expiresIn === undefined ? undefined : timeAfter(expiresIn);
      const made = await issueKey(store, { caller, groups, claims, createdAt: timeAfter(0), expiresAt, operator });
      const shown = listed({ ...made, key: undefined }, "store", config);
      await recordChange(context, "key_created", { caller, key: shown.id, groups, expiresAt });
      const lost = present && costCentreOf(present, config) !== undefined && shown.costCentre === undefined;
      const warnings = [
        !config.auth && NO_AUTH,
        unknownGroupsWarning(groups, config),
        lost && `this key has no cost centre, unlike the caller's other key, so its calls are not on that bill`,
      ];
      const warning = lacksOptionalSections ? undefined : warnings.filter(Boolean).join("; ") || undefined;
      return { ...shown, key: made.key, ...changeOutcome(context, made.saved, warning) };
    });
  },
});

export const listKeys = operation({
  summary: "List the keys, with their last use",
  method: "GET",
  path: "keys",
  input: z.strictObject({ caller: caller.optional() }),
  output: z.object({ keys: z.array(listedKey), warning: z.string().optional().describe("What the list lacks.") }),
  changes: false,
  optionalSections: AUTH_SECTIONS,
  async run({ caller }, { store, config, server }) {
    await server?.gateway.context.keyUses.save();
    const [stored, uses] = await Promise.all([listIssuedKeys(store), lastUses(store).catch(() => undefined)]);
    const isWanted = (key: KeyEntry): boolean => key.caller === (caller ?? key.caller);
    const issued = stored.filter(isWanted).sort((a, b) => a.createdAt.localeCompare(b.createdAt));
    const keys = [
      ...issued.map((key) => listed(key, "store", config)),
      ...(config.auth?.keys ?? []).filter(isWanted).map((key) => listed(key, "config", config)),
    ];
    for (const key of keys) key.lastUsedAt = uses?.[key.id];
    // A leaked key must be found, and revoked, during an outage too.
    const warning = uses
      ? undefined
      : "The store is unavailable: these are the keys that this replica knows, without their last use.";
    return { keys, warning };
  },
});

export const revokeKey = operation({
  summary: "Revoke a key, for good",
  method: "DELETE",
  path: "keys/{id}",
  input: z.strictObject({ id: nameField.describe("The key's id.") }),
  output: z.object({ id: keyId, caller, ...outcome }),
  changes: true,
  optionalSections: AUTH_SECTIONS,
  async run({ id }, context) {
    const { store, config } = context;
    const revoked = await revokeIssuedKey(store, id);
    if (!revoked) {
      if (config.auth?.keys.some((key) => keyIdOfEntry(key) === id))
        throw new OperationError(409, `The key ${id} is in the config. Remove it there; until then, suspend it.`);
      // What was given may be the key itself, so it is not repeated.
      throw new OperationError(404, "No key has this id. The list of keys shows their ids, of 8 hex digits.");
    }
    await recordChange(context, "key_revoked", { caller: revoked.caller, key: id });
    // The key is revoked, whatever becomes of this tidying.
    if (config.auth && revoked.saved)
      await knownKeys(context)
        .then((keys) => keepUsesOf(store, [...callersByDigest(keys).values()]))
        .catch(() => {});
    return { id, caller: revoked.caller, ...(!revoked.saved && changeOutcome(context, false)) };
  },
});
