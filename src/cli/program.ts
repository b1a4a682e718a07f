import { Command } from "commander";
import { SWITCHYARD } from "../protocol/versions.ts";

const COMMANDS: Record<string, () => Promise<Command>> = {
  serve: async () => (await import("./serve.ts")).serveCommand(),
  check: async () => (await import("./check.ts")).checkCommand(),
  tools: async () => (await import("./tools.ts")).toolsCommand(),
  call: async () => (await import("./call.ts")).callCommand(),
  explain: async () => (await import("./explain.ts")).explainCommand(),
  calls: async () => (await import("./calls.ts")).callsCommand(),
  audit: async () => (await import("./audit.ts")).auditCommand(),
  replay: async () => (await import("./replay.ts")).replayCommand(),
  console: async () => (await import("./console.ts")).consoleCommand(),
  approvals: async () => (await import("./approvals.ts")).approvalsCommand(),
  key: async () => (await import("./key.ts")).keyCommand(),
  keys: async () => (await import("./keys.ts")).keysCommand(),
  grant: async () => (await import("./grant.ts")).grantCommand(),
  usage: async () => (await import("./usage.ts")).usageCommand(),
  suspend: async () => (await import("./suspend.ts")).suspendCommand(),
  "sign-out": async () => (await import("./people.ts")).signOutCommand(),
  disconnect: async () => (await import("./people.ts")).disconnectCommand(),
  lock: async () => (await import("./lock.ts")).lockCommand(),
  backup: async () => (await import("./backup.ts")).backupCommand(),
};

/** With only the command that the first argument names, so that it loads no code of the others. Else with all. */
export async function program(first = ""): Promise<Command> {
  const root = new Command("switchyard")
    .description("Many MCP servers behind one URL, with budgets, access rules and metrics.")
    .version(SWITCHYARD.version)
    .exitOverride();
  if (first === "--version" || first === "-V") return root;
  for (const [name, make] of Object.entries(COMMANDS))
    if (name === first || !Object.hasOwn(COMMANDS, first)) root.addCommand(await make());
  return root;
}
