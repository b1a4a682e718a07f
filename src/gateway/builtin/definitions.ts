export const PREFIX = "switchyard__";
export const DEFAULT_MATCHES = 5;
export const MAX_MATCHES = 50;

export const BUDGET_TOOL = {
  name: `${PREFIX}budget`,
  description:
    "Says how much is left of each budget that limits your tool calls, and when it resets. Free of charge. Use it to plan before many or costly calls.",
  inputSchema: { type: "object", properties: {} },
  annotations: { readOnlyHint: true },
};

export const SEARCH_TOOL = {
  name: `${PREFIX}search_tools`,
  description:
    "Many more tools are available than are listed. Finds those that fit a task, best first, each with its name, " +
    `description and input schema. Search before you conclude that no tool can do something, then run one with ${PREFIX}call_tool.`,
  inputSchema: {
    type: "object",
    properties: {
      query: { type: "string", description: "The task in a few words, or a tool's name." },
      limit: { type: "integer", minimum: 1, maximum: MAX_MATCHES, default: DEFAULT_MATCHES },
    },
    required: ["query"],
  },
  annotations: { readOnlyHint: true },
};

export const CALL_TOOL = {
  name: `${PREFIX}call_tool`,
  description: `Runs a tool that ${SEARCH_TOOL.name} found.`,
  inputSchema: {
    type: "object",
    properties: {
      name: { type: "string", description: "The tool's name, exactly as the search gave it." },
      arguments: {
        type: "object",
        description: "Arguments that fit the tool's input schema.",
        additionalProperties: true,
      },
    },
    required: ["name"],
  },
};
