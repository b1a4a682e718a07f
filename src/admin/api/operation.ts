import type { z } from "zod";
import type { Config } from "../../config/schema.ts";
import { MapFull } from "../../store/replicated-map.ts";
import type { Store } from "../../store/store.ts";
import type { ServerState } from "../server-state.ts";
import { OperationError } from "./operation-error.ts";

export const API_BASE = "/api/v1/";

export interface OperationContext<Section extends keyof Config = never> {
  readonly store: Store;
  /** In a command, a section that the operation does not require may be missing. */
  readonly config: Pick<Config, Section> & Partial<Config>;
  /** A command could not read the `optionalSections`, so their absence says nothing. */
  readonly lacksOptionalSections?: boolean;
  /** Who asks. */
  readonly operator: string;
  /** Absent when a command runs the operation on the store directly. */
  readonly server?: ServerState;
  /** Over the API, for a `stream` that holds something until its reader has gone. */
  readonly request?: Request;
}

/** One thing that an operator can do. Its route, its part of the OpenAPI document and its commands come from this. */
export interface AdminOperation<
  Input extends z.ZodObject = z.ZodObject,
  Output extends z.ZodType = z.ZodType,
  Section extends keyof Config = keyof Config,
> {
  readonly summary: string;
  readonly method: "GET" | "POST" | "DELETE";
  /** Under `API_BASE`. `{id}` stands for that field of the input. Never a name, since a URL drops a segment `..`. */
  readonly path: string;
  /** The other fields are the JSON body of a POST, or else the query, where each is text or a list of texts. */
  readonly input: Input;
  readonly output: Output;
  /** It then needs an operator's rights, on loopback too. */
  readonly changes: boolean;
  /** What a command must read of the config to run it directly, besides the store's settings. */
  readonly sections?: readonly Section[];
  /** What a command reads if it can. These may name secrets that it lacks. */
  readonly optionalSections?: readonly (keyof Config)[];
  /** Over HTTP it takes the place of `run`, for an output that may be large. With `format: "csv"` it gives CSV. */
  stream?(input: z.output<Input>, context: OperationContext<Section>): Promise<Response>;
  run(input: z.output<Input>, context: OperationContext<Section>): Promise<z.output<Output>>;
}

export function operation<Input extends z.ZodObject, Output extends z.ZodType, Section extends keyof Config = never>(
  definition: AdminOperation<Input, Output, Section>,
): AdminOperation<Input, Output, Section> {
  return definition;
}

/** The operation with its `stream`, if it has one, in the place of `run`. */
export const streamed = (operation: AdminOperation): AdminOperation => ({
  ...operation,
  run: operation.stream ?? operation.run,
});

/** For what a command cannot do on the store alone, since it lacks the secrets. */
export function serverOf({ server }: OperationContext): ServerState {
  if (server) return server;
  throw new OperationError(400, "This needs a running server. Name its admin port with --admin-url.");
}

/** Checks the input, and runs the operation. Rejects with `OperationError` or `StoreUnavailable`. */
export async function perform<Output extends z.ZodType>(
  { input, run }: AdminOperation<z.ZodObject, Output>,
  given: unknown,
  context: OperationContext<keyof Config>,
): Promise<z.output<Output>> {
  const parsed = input.safeParse(given, { reportInput: true });
  if (parsed.success) {
    return run(parsed.data, context).catch((error) =>
      Promise.reject(error instanceof MapFull ? new OperationError(409, error.message) : error),
    );
  }
  const { issues } = parsed.error;
  // A misspelt field also makes a required one missing, and is the better thing to name.
  const unknown = issues.find((issue) => issue.code === "unrecognized_keys");
  if (unknown) {
    const known = Object.keys(input.shape).join(", ") || "none";
    throw new OperationError(400, `is not a field of this request; it has: ${known}`, unknown.keys[0]);
  }
  const [{ path, message, code, input: value }] = issues as [z.core.$ZodIssue];
  const isMissing = code === "invalid_type" && value === undefined;
  throw new OperationError(400, isMissing ? "is required" : message, path.join(".") || "body");
}

export const pathFields = ({ path }: Pick<AdminOperation, "path">): string[] => path.match(/(?<=\{)\w+(?=\})/g) ?? [];
