import { Argument, type Command, Option } from "commander";
import type { OutputOf } from "../admin/api/table.ts";
import { APPROVAL_STATES, type ApprovalState, describeApprovers } from "../gateway/approvals/request.ts";
import { indentedJson, showInvisible } from "../runtime/printable.ts";
import { print, printable, printJson, textTable, UsageError } from "./command.ts";
import { CALLER_HELP, type OperatorOptions, operate, operatorCommand, show } from "./operate.ts";

type Action = "list" | "show" | "approve" | "deny";

interface Options extends OperatorOptions {
  state: ApprovalState | "all";
  caller?: string;
  reason?: string;
}

/** Of the arguments, in a row of the list. */
const PREVIEW_LENGTH = 80;

export function approvalsCommand(): Command {
  return operatorCommand("approvals", "List the calls that wait for approval, show one, or approve or deny it")
    .addArgument(new Argument("[action]", "what to do").choices(["list", "show", "approve", "deny"]).default("list"))
    .argument("[id]", "the request's id, as the list shows it")
    .addOption(
      new Option("--state <state>", "which requests to list").choices([...APPROVAL_STATES, "all"]).default("pending"),
    )
    .option("--caller <id>", `list only this caller's: ${CALLER_HELP}`)
    .option("--reason <text>", "why; with a denial, the caller's model is told it")
    .action(async (action: Action, id: string | undefined, options: Options) => {
      if ((action === "list") !== (id === undefined))
        throw new UsageError("Name a request's id after show, approve or deny, and none after list.");
      if (action === "list" || id === undefined) return list(options);
      if (action === "show") return showOne(await operate(options, "getApproval", { id }), options);
      const decided = await operate(options, "decideApproval", { id, decision: action, reason: options.reason });
      const next = decided.state === "approved" ? " It runs when that caller next waits for it or repeats it." : "";
      show(options, decided, `The call of ${decided.tool} by ${decided.caller} is ${decided.state}.${next}`);
    });
}

async function list(options: Options): Promise<void> {
  const state = options.state === "all" ? undefined : options.state;
  const { approvals } = await operate(options, "listApprovals", { state, caller: options.caller });
  if (options.json) return printJson(approvals);
  const rows = approvals.map(({ id, state, caller, tool, expiresAt, arguments: args }) => {
    const text = showInvisible(JSON.stringify(args) ?? "");
    return [
      id,
      state,
      caller,
      tool,
      expiresAt,
      text.length > PREVIEW_LENGTH ? `${text.slice(0, PREVIEW_LENGTH)}… (cut: use show)` : text,
    ];
  });
  const head = ["ID", "STATE", "CALLER", "TOOL", "EXPIRES", "ARGUMENTS"];
  print(rows.length > 0 ? textTable([head, ...rows]) : `No request is ${state ?? "stored"}.`);
}

function showOne(approval: OutputOf<"getApproval">, options: Options): void {
  if (options.json) return void printJson(approval);
  const { state, caller, tool, expiresAt, asks, decisions, arguments: args } = approval;
  const rows = [
    ["State", state],
    ["Caller", caller],
    ["Tool", tool],
    ["Expires", expiresAt],
    ...asks.flatMap((ask) => [
      ["Asked by", `${ask.source}: ${ask.reason}`],
      ["Approvers", describeApprovers(ask, caller)],
      ...ask.causes.map(({ label, by, at }) => ["Earlier call", `${by} (${label}) at ${at}`]),
    ]),
    ...decisions.map(({ decision, by, reason }) => [
      decision === "approve" ? "Approved by" : "Denied by",
      reason ? `${by}: ${reason}` : by,
    ]),
  ];
  print(textTable(rows));
  print(args ? printable(showInvisible(indentedJson(args)), true) : "Its arguments are no longer kept.");
}
