import { type JsonObject, objectOf } from "./json.ts";
import { Code, errorReply, type Reply } from "./messages.ts";

/** The error for a call that needs an answer which its client has not said that it can give. */
export function cannotAnswer(requiredCapabilities: JsonObject): Reply {
  const names = Object.entries(requiredCapabilities).map(([name, modes]) =>
    [name, ...Object.keys(objectOf(modes))].join("."),
  );
  return errorReply(
    Code.missingCapability,
    `The server needs an answer from the client, but the client has not declared the ${names.join(", ")} capability.`,
    { requiredCapabilities },
  );
}
