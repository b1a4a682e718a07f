import { z } from "zod";
import { caller } from "../fields.ts";
import { AUTH_SECTIONS, knownCallers, knownGroups } from "../known-callers.ts";
import { operation } from "../operation.ts";

export const listCallers = operation({
  summary: "List the callers that have a key, or have made a call today or yesterday",
  method: "GET",
  path: "callers",
  input: z.strictObject({ caller: caller.optional() }),
  output: z.object({ callers: z.array(z.object({ caller, groups: z.array(z.string()) })) }),
  changes: false,
  optionalSections: AUTH_SECTIONS,
  async run({ caller }, context) {
    if (caller !== undefined) {
      const groups = await knownGroups(context, caller);
      return { callers: groups ? [{ caller, groups }] : [] };
    }
    const callers = [...(await knownCallers(context))].map(([caller, groups]) => ({ caller, groups }));
    return { callers: callers.sort((a, b) => a.caller.localeCompare(b.caller)) };
  },
});
