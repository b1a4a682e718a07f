import type { Environment } from "@marcbachmann/cel-js";

export type Condition = (context: { args: unknown; caller: unknown }) => unknown;

let environment: Environment | undefined;

function createEnvironment(): Environment {
  // Required here, not imported, so that a config without a `when` never pays for the library.
  const cel: typeof import("@marcbachmann/cel-js") = require("@marcbachmann/cel-js");
  return new cel.Environment({ homogeneousAggregateLiterals: false, enableOptionalTypes: true })
    .registerVariable("args", "map")
    .registerVariable("caller", "map");
}

/**
 * Compiles a CEL `when`, and throws if it does not parse or type-check. The condition itself throws on a missing key
 * or a wrong type, and may return something other than a boolean.
 */
export function compileCondition(source: string): Condition {
  environment ??= createEnvironment();
  const { valid, type, error } = environment.check(source);
  if (!valid) throw new Error(error?.message.split("\n")[0]);
  if (type !== "bool" && type !== "dyn") throw new Error(`It gives ${type}, not true or false`);
  return environment.parse(source);
}
