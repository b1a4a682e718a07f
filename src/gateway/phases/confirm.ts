import { missingFor } from "../../protocol/client.ts";
import { type JsonObject, objectOf } from "../../protocol/json.ts";
import { readBulk } from "../../protocol/large-json.ts";
import { quoted } from "../../protocol/messages.ts";
import { Result } from "../../protocol/result.ts";
import { indentedJson, showInvisible } from "../../runtime/printable.ts";
import type { ResolvedState } from "../call.ts";
import { CallError } from "../call-error.ts";
import { shownArguments } from "../fixed-arguments.ts";
import { type Presented, presentOwn } from "./present.ts";
import { askClient } from "./resume.ts";

const KEY = "approval";

/** An unattended client may accept a form that has no fields by itself, and fill in a field that has a default. */
const FORM = {
  type: "object",
  properties: { approve: { type: "boolean", title: "Run this call" } },
  required: ["approve"],
};

/** For a tool with `confirm: true`. The user must see the caller's own arguments unredacted. */
export async function askToConfirm(state: ResolvedState): Promise<Presented> {
  const result = Result.of({ resultType: "input_required", inputRequests: { [KEY]: questionFor(state) } });
  return presentOwn(state, await askClient(state, { result }));
}

/** It shows the arguments whole, since the answer covers all of them. */
function questionFor({ call, target }: ResolvedState): JsonObject {
  const { asked, name, view } = target;
  const shown = (value: unknown): string => showInvisible(indentedJson(value));
  const tool = `${shown(asked)} (${shown(name)} of server ${shown(view.cache.name)})`;
  const message = `Allow the tool ${tool} to run once, with these arguments?\n\n${shown(shownArguments({ call, target }) ?? {})}`;
  const question = { method: "elicitation/create", params: { mode: "form", message, requestedSchema: FORM } };
  if (missingFor(call.client.capabilities, question)) {
    throw CallError.forbidden(
      `the tool ${quoted(asked)} needs the user's approval, and this client cannot ask for it (it has not ` +
        "declared the elicitation capability). Retrying will fail. Tell the user.",
    );
  }
  return question;
}

/** For the retry after `askToConfirm`. A client's refusal does not tell whether it has asked anyone. */
export function requireConfirmation({ call, target }: ResolvedState): void {
  // The upstream must get the values that the user saw, also where a key stands twice.
  if (call.isLarge) readBulk(call.params.arguments);
  const { action, content } = objectOf(objectOf(call.params.inputResponses)[KEY]);
  if (action === "accept" && objectOf(content).approve === true) return;
  const answer =
    action === "accept" ? 'answered without setting "approve"' : action === "decline" ? "declined" : "gave no answer";
  throw CallError.forbidden(
    `this call of ${quoted(target.asked)} needs the user's approval, and the client ${answer}, which some do without ` +
      "asking anyone. Tell the user, and do not repeat it unless they ask you to.",
  );
}
