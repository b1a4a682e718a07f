import { z } from "zod";
import { lift, readSuspensions, type SuspendedPart, suspend } from "../../../access/suspensions.ts";
import { recordChange } from "../../changes.ts";
import { caller, keyId, operator, outcome, reason, time, timeAfter } from "../fields.ts";
import { AUTH_SECTIONS, keyIdOfEntry, knownKeys } from "../known-callers.ts";
import { type OperationContext, operation } from "../operation.ts";
import { OperationError } from "../operation-error.ts";
import { lifetime } from "../typed-input.ts";
import { callerWarning, changeOutcome } from "../warnings.ts";

const subject = z.strictObject({
  caller,
  key: keyId.optional().describe("Only this key of the caller, by its id."),
  session: z
    .string()
    .regex(/^[0-9a-f]{16}$/, "expected a session's digest: 16 hex digits, as the audit log shows them")
    .optional()
    .describe("Only this client session, by the audit log's `session`."),
});

const isOnePart = ({ key, session }: SuspendedPart) => key === undefined || session === undefined;
const ONE_PART = { path: ["session"], error: "name a key or a session, not both" };

const suspension = z.object({
  ...subject.shape,
  since: time,
  until: time.optional(),
  reason,
  operator: operator.optional(),
});

/** A key that is another's is refused. One that is unknown may be in a config that this command cannot read. */
async function keyWarning(key: string, caller: string, context: OperationContext): Promise<string | undefined> {
  const callers = (await knownKeys(context)).filter((each) => keyIdOfEntry(each) === key).map((each) => each.caller);
  if (callers.length === 0) return `no key with the id ${key} is known`;
  if (callers.includes(caller)) return undefined;
  throw new OperationError(400, `belongs to "${callers[0]}", not to "${caller}"`, "key");
}

export const createSuspension = operation({
  summary: "Suspend a caller, or one of its keys or client sessions",
  method: "POST",
  path: "suspensions",
  input: subject
    .extend({
      for: lifetime(366, true).optional().describe("Such as 1h, or its end. Without it, until it is lifted."),
      reason,
      shorten: z.boolean().optional().describe("Replace a suspension that would last longer."),
    })
    .refine(isOnePart, ONE_PART),
  output: suspension.extend({
    kept: z.literal(true).optional().describe("This is a longer one, which stays."),
    ...outcome,
  }),
  changes: true,
  optionalSections: AUTH_SECTIONS,
  async run({ caller, for: ms, shorten, ...given }, context) {
    const aboutKey = given.key && (await keyWarning(given.key, caller, context));
    const details = { ...given, until: ms === undefined ? undefined : timeAfter(ms) };
    const { saved, kept, ...made } = await suspend(
      context.store,
      caller,
      { ...details, operator: context.operator },
      shorten,
    );
    if (kept) {
      const stays = `it is suspended already, until ${made.until ?? "that is lifted"}, and that stays; --shorten replaces it`;
      return { ...made, kept, ...changeOutcome(context, saved, stays) };
    }
    await recordChange(context, "suspension_created", { caller, ...details });
    // This reads the ledger, for which an urgent suspension must not wait.
    const warning = given.key ? aboutKey : await callerWarning(caller, context);
    return { ...made, ...changeOutcome(context, saved, warning) };
  },
});

export const listSuspensions = operation({
  summary: "List the suspensions in force",
  method: "GET",
  path: "suspensions",
  input: z.strictObject({ caller: caller.optional() }),
  output: z.object({ suspensions: z.array(suspension) }),
  changes: false,
  run: async ({ caller }, { store }) => ({
    suspensions: (await readSuspensions(store)).filter((each) => each.caller === (caller ?? each.caller)),
  }),
});

export const liftSuspension = operation({
  summary: "Lift the suspension of a caller, or of one of its keys or client sessions",
  method: "DELETE",
  path: "suspensions",
  input: subject
    .extend({ since: time.optional().describe("Only if it is the one that began then, and not a later one.") })
    .refine(isOnePart, ONE_PART),
  output: z.object({
    lifted: z.boolean().describe("False if just this was not suspended."),
    remaining: z.array(suspension).describe("The caller's other suspensions, which still hold."),
    ...outcome,
  }),
  changes: true,
  optionalSections: AUTH_SECTIONS,
  async run({ caller, since, ...part }, context) {
    const { lifted, saved } = await lift(context.store, caller, part, since);
    if (lifted) await recordChange(context, "suspension_lifted", { caller, ...part });
    const remaining = (await readSuspensions(context.store)).filter((each) => each.caller === caller);
    if (!saved) return { lifted, remaining, ...changeOutcome(context, saved) };
    return { lifted, remaining, warning: lifted ? undefined : await callerWarning(caller, context) };
  },
});
