import type { Config } from "../../config/schema.ts";
import { soleUpstream } from "../../config/sections/toolsets.ts";
import type { Reply } from "../../protocol/messages.ts";
import { invoke } from "../invoke.ts";
import { refuseSuspended } from "../phases/permit.ts";
import type { Presented } from "../phases/present.ts";
import type { RequestState } from "../request.ts";
import { budgetTool } from "./budget.ts";
import { connectTool } from "./connect.ts";
import { instructionsTool } from "./instructions.ts";
import { readResultTool } from "./read-result.ts";
import { callReadOnlyTool, callTool, searchTool } from "./search.ts";
import { type BuiltInTool, PREFIX, requireReadOnly } from "./tool.ts";
import { waitTool } from "./wait.ts";

/** In the order in which they are listed. */
const BUILT_IN_TOOLS: readonly BuiltInTool[] = [
  searchTool,
  callTool,
  callReadOnlyTool,
  budgetTool,
  connectTool,
  waitTool,
  readResultTool,
  instructionsTool,
];

/** By config and upstream. Whether one exists can depend on the settings of every upstream. */
const existing = new WeakMap<Config, Map<string | undefined, BuiltInTool[]>>();

export function builtInTools(config: Config, route?: string): BuiltInTool[] {
  return existing
    .getOrInsertComputed(config, () => new Map())
    .getOrInsertComputed(soleUpstream(config, route), (sole: string | undefined) =>
      BUILT_IN_TOOLS.filter((tool) => (sole === undefined || tool.isOnEveryRoute) && tool.exists(config, sole)),
    );
}

function builtInFor(state: RequestState): BuiltInTool | undefined {
  const {
    context,
    call: { route, params },
  } = state;
  const tool = BUILT_IN_TOOLS.find(({ definition }) => definition.name === params.name);
  if (tool?.givesWay?.(state)) return undefined;
  return tool && (builtInTools(context.config, route).includes(tool) || tool.isStillNeeded?.(context))
    ? tool
    : undefined;
}

/** Replaces a call that wraps another by the inner one. Returns the built-in tool that runs it, if one does. */
export function unwrapBuiltIn(state: RequestState) {
  let tool = builtInFor(state);
  if (tool && "unwrap" in tool) {
    state.call = tool.unwrap(state.call);
    tool = builtInFor(state);
  }
  if (!tool || "unwrap" in tool) return undefined;
  state.builtIn = tool.definition.name.slice(PREFIX.length);
  if (state.call.mustBeReadOnly) requireReadOnly(tool.definition.name, tool.definition);
  return tool;
}

/** `tools/call`: runs a built-in tool here, and any other at its upstream. */
export function dispatchTool(state: RequestState): Promise<Reply | Presented> {
  const tool = unwrapBuiltIn(state);
  if (!tool) return invoke(state);
  const { name } = tool.definition;
  state.span?.describe({ kind: "tool", name, caller: state.call.caller.id });
  refuseSuspended(state.context, state.call);
  return tool.run(state, builtInTools(state.context.config));
}
