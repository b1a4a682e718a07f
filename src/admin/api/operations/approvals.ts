import { z } from "zod";
import { storedSecrets } from "../../../access/deployment-secret.ts";
import type { Approvals } from "../../../gateway/approvals/approvals.ts";
import {
  APPROVAL_STATES,
  type ApprovalRequest,
  approvalState,
  MAX_DECISION_REASON,
  underConfig,
  unmetNeeds,
} from "../../../gateway/approvals/request.ts";
import { ArgumentReply, JSON_FORMAT, NO_ROOM } from "../../../signin/pages/argument-reply.ts";
import { caller, outcome, time } from "../fields.ts";
import { type OperationContext, operation } from "../operation.ts";
import { OperationError } from "../operation-error.ts";
import { changeOutcome } from "../warnings.ts";

/** @limit The arguments in one list of requests for approval | Further requests are listed without theirs, which `GET approvals/<id>` gives */
const MAX_LISTED_BYTES = 32 * 2 ** 20;
const SECTIONS = ["secretKeys", "dataDir", "access"] as const;
const STATUSES = { unknown: 404, forbidden: 403, closed: 409, lost: 409 } as const;

/** Whose unread replies those of the admin port are. No caller's id has a control character. */
export const OPERATORS = "\0operators";

type Context = OperationContext<(typeof SECTIONS)[number]>;

const id = z.string().describe("The request's id, which is also the handle that its caller got.");
const omit = z.literal("omit").optional().describe("Leaves the arguments out.");
const state = z.enum(APPROVAL_STATES).describe("`approved` has yet to be run by its caller, and `used` has been.");
const decision = z.enum(["approve", "deny"]);

const approval = z.object({
  id,
  state,
  caller,
  tool: z.string().describe("The id of the tool, prompt or resource."),
  arguments: z
    .record(z.string(), z.unknown())
    .optional()
    .describe("As they would be sent, without secrets of the config. Absent once they are no longer kept."),
  createdAt: time,
  expiresAt: time,
  asks: z.array(
    z.object({
      source: z.string().describe("The rule or hook, such as access[1]."),
      reason: z.string(),
      approvers: z
        .object({ callers: z.array(z.string()).optional(), groups: z.array(z.string()).optional() })
        .optional()
        .describe("Without them, the caller approves."),
      causes: z
        .array(z.object({ label: z.string(), by: z.string(), at: time }))
        .describe("The earlier calls whose labels the rule read."),
      met: z.boolean(),
    }),
  ),
  decisions: z.array(z.object({ decision, by: z.string(), at: time, reason: z.string().optional() })),
});

const iso = (ms: number): string => new Date(ms).toISOString();
const load = () => import("../../../gateway/approvals/approvals.ts");

/** A server's own, if it has any; else those in the store, which a command can read too. */
export async function approvalsOf({ server, store, config }: Omit<Context, "operator">): Promise<Approvals> {
  let approvals = server?.gateway.context.approvals;
  if (!approvals) {
    const { dataDir } = config;
    const secretKeys =
      store.shared || dataDir === undefined
        ? config.secretKeys
        : await (await import("../../../store/sqlite/secret-key.ts")).readSecretKeys(dataDir, config.secretKeys);
    const keys = secretKeys.length > 0 ? secretKeys : await storedSecrets(store);
    approvals = new (await load()).Approvals(store, () => keys);
  }
  await approvals.refresh();
  return approvals;
}

function described<Arguments>(stored: ApprovalRequest, { config }: Context, args: Arguments) {
  const request = underConfig(stored, config);
  const { id, caller, tool, createdAt, expiresAt, needs, decisions } = request;
  const unmet = unmetNeeds(request);
  return {
    id,
    state: approvalState(request),
    caller,
    tool,
    arguments: args,
    createdAt: iso(createdAt),
    expiresAt: iso(expiresAt),
    asks: needs.map((need) => {
      const { source, reason, approvers, causes = [] } = need;
      const met = !unmet.includes(need);
      return {
        source,
        reason,
        approvers,
        causes: causes.map(({ label, by, at }) => ({ label, by, at: iso(at) })),
        met,
      };
    }),
    decisions: decisions.map(({ decision, by, at, reason }) => ({ decision, by, at: iso(at), reason })),
  };
}

type Read<Arguments> = (approvals: Approvals, request: ApprovalRequest) => Promise<Arguments>;

const parsed = (approvals: Approvals, request: ApprovalRequest) => approvals.argumentsOf(request);

/** Over HTTP the arguments are not parsed, and are sent as the reply is read. */
function withArguments(
  context: Context,
  output: (read: Read<string | undefined>) => Promise<object>,
): Promise<Response> {
  const reply = new ArgumentReply(OPERATORS);
  const read: Read<string | undefined> = async (approvals, request) => {
    const outcome = await reply.place(approvals, request);
    if (outcome === "no room") throw new OperationError(503, `${NO_ROOM} With arguments=omit, the rest needs none.`);
    return outcome === "placed" ? reply.mark : undefined;
  };
  const make = async () => Response.json(await output(read), { headers: { "cache-control": "no-store" } });
  return reply.respond(JSON_FORMAT, make, context.request);
}

const listInput = z.strictObject({ state: state.optional(), caller: caller.optional(), arguments: omit });

async function list<Arguments>(given: z.output<typeof listInput>, context: Context, read: Read<Arguments>) {
  const { state, caller } = given;
  const approvals = await approvalsOf(context);
  const wanted = (caller === undefined ? approvals.all() : approvals.of(caller)).filter(
    (request) => state === undefined || approvalState(underConfig(request, context.config)) === state,
  );
  let room = given.arguments ? -1 : MAX_LISTED_BYTES;
  const listed = [];
  for (const request of wanted) {
    const fits = request.bytes <= room;
    if (fits) room -= request.bytes;
    listed.push(described(request, context, fits ? await read(approvals, request) : undefined));
  }
  return { approvals: listed };
}

const oneInput = z.strictObject({ id, arguments: omit });

async function one<Arguments>(given: z.output<typeof oneInput>, context: Context, read: Read<Arguments>) {
  const approvals = await approvalsOf(context);
  const request = approvals.get(given.id);
  if (!request) throw new OperationError(404, "There is no such request, or it expired long ago.");
  return described(request, context, given.arguments ? undefined : await read(approvals, request));
}

export const listApprovals = operation({
  summary: "List the requests for approval, newest first",
  method: "GET",
  path: "approvals",
  input: listInput,
  output: z.object({ approvals: z.array(approval) }),
  changes: false,
  sections: SECTIONS,
  stream: (given, context) => withArguments(context, (read) => list(given, context, read)),
  run: (given, context) => list(given, context, parsed),
});

export const getApproval = operation({
  summary: "Show one request for approval, with its arguments",
  method: "GET",
  path: "approvals/{id}",
  input: oneInput,
  output: approval,
  changes: false,
  sections: SECTIONS,
  stream: (given, context) => withArguments(context, (read) => one(given, context, read)),
  run: (given, context) => one(given, context, parsed),
});

export const decideApproval = operation({
  summary: "Approve or deny a pending request, in place of all its approvers",
  method: "POST",
  path: "approvals/{id}",
  input: z.strictObject({
    id,
    decision,
    reason: z.string().max(MAX_DECISION_REASON).optional().describe("With a denial, the caller's model is told it."),
  }),
  output: approval.omit({ arguments: true }).extend(outcome),
  changes: true,
  sections: SECTIONS,
  async run({ id, ...answer }, context) {
    const { NotDecided } = await load();
    const approvals = await approvalsOf(context);
    const { request, saved } = await approvals.decide(id, context.operator, answer, context.config).catch((error) => {
      throw error instanceof NotDecided ? new OperationError(STATUSES[error.why], error.message) : error;
    });
    return { ...described(request, context, undefined), ...(!saved && changeOutcome(context, saved)) };
  },
});
