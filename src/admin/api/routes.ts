import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { isObject, parseExact, TooDeep } from "../../protocol/json.ts";
import { StoreUnavailable } from "../../store/store.ts";
import { scrub } from "../../telemetry/redact.ts";
import { operatorFor, type Visitor } from "../operators.ts";
import type { ServerState } from "../server-state.ts";
import { openApiDocument } from "./openapi.ts";
import { type AdminOperation, API_BASE, perform, streamed } from "./operation.ts";
import { OperationError } from "./operation-error.ts";
import { OPERATIONS } from "./table.ts";
import { fromText } from "./text-input.ts";

/** @limit The body of a request to the admin API | 413 */
const MAX_BODY_BYTES = 2 ** 20;
/** @limit How deep the body of a request to the admin API is nested | 400 */
const MAX_BODY_DEPTH = 64;

type Env = { Bindings: { visitor: Visitor } };

/** Runs an operation for a request to the admin port, if the request has the right to. Rejects with `OperationError`. */
export async function performFor<Output extends AdminOperation["output"]>(
  server: ServerState,
  { visitor, request }: { visitor: Visitor; request: Request },
  operation: AdminOperation<AdminOperation["input"], Output>,
  readInput: () => unknown,
) {
  const operator = operation.changes ? operatorFor(visitor, request.headers) : (visitor.operator ?? "loopback");
  const input = await readInput();
  try {
    return await perform(operation, input, {
      store: server.store,
      config: server.gateway.context.config,
      operator,
      server,
      request,
    });
  } catch (error) {
    if (!(error instanceof StoreUnavailable)) throw error;
    throw new OperationError(503, `The store is unavailable: ${scrub(error.message)}. Try again.`);
  }
}

async function bodyOf({ req }: Context): Promise<object> {
  let body: unknown;
  try {
    // Numbers in an operation's input are plain ones.
    const text = await req.text();
    parseExact(text, MAX_BODY_DEPTH);
    body = JSON.parse(text);
  } catch (error) {
    if (error instanceof TooDeep)
      throw new OperationError(400, `must be nested at most ${MAX_BODY_DEPTH} deep`, "body");
  }
  if (!isObject(body)) throw new OperationError(400, "expected a JSON object", "body");
  return body;
}

/** Throws its failures, for the admin port to word. */
export function apiRoutes(server: ServerState): Hono<Env> {
  const app = new Hono<Env>();
  const operations: Record<string, AdminOperation> = OPERATIONS;
  const document = openApiDocument(operations);
  const fail = (error: Error): never => {
    throw error;
  };
  app.use(
    bodyLimit({
      maxSize: MAX_BODY_BYTES,
      onError: () => fail(new OperationError(413, `must be at most ${MAX_BODY_BYTES} bytes`, "body")),
    }),
  );
  app.get(`${API_BASE}openapi.json`, (c) => c.json(document));
  for (const operation of Object.values(operations)) {
    const { method, path } = operation;
    app.on(method, API_BASE + path.replace(/\{(\w+)\}/g, ":$1"), async (c) => {
      const readInput = async () => ({
        ...(method === "POST" ? await bodyOf(c) : fromText(operation, c.req.queries())),
        ...c.req.param(),
      });
      const output = await performFor(server, { ...c.env, request: c.req.raw }, streamed(operation), readInput);
      return output instanceof Response ? output : Response.json(output, { headers: { "cache-control": "no-store" } });
    });
  }
  app.notFound(() => fail(new OperationError(404, `No such operation. ${API_BASE}openapi.json lists them.`)));
  app.onError(fail);
  return app;
}
