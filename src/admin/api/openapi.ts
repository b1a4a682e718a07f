import { z } from "zod";
import { SWITCHYARD } from "../../protocol/versions.ts";
import { type AdminOperation, API_BASE, pathFields } from "./operation.ts";

const failure = z.object({
  error: z.string().describe("What went wrong, for a person."),
  field: z.string().optional().describe("The field of the request that is at fault."),
});

export function jsonSchemaOf(schema: z.ZodType, io: "input" | "output"): z.core.JSONSchema.ObjectSchema {
  const { $schema, ...rest } = z.toJSONSchema(schema, { io });
  return rest as z.core.JSONSchema.ObjectSchema;
}

const json = (schema: object) => ({ "application/json": { schema } });

const CSV = { "text/csv": { schema: { type: "string" } } };

function describe(operationId: string, operation: AdminOperation): object {
  const { summary, method, input, output } = operation;
  const { properties = {}, required = [], ...rest } = jsonSchemaOf(input, "input");
  const inPath = pathFields(operation);
  const isParameter = (name: string) => method !== "POST" || inPath.includes(name);
  const fields = Object.entries(properties);
  const body = {
    ...rest,
    properties: Object.fromEntries(fields.filter(([name]) => !isParameter(name))),
    required: required.filter((name) => !isParameter(name)),
  };
  return {
    operationId,
    summary,
    parameters: fields
      .filter(([name]) => isParameter(name))
      .map(([name, schema]) => ({
        name,
        in: inPath.includes(name) ? "path" : "query",
        required: required.includes(name),
        schema,
      })),
    ...(method === "POST" && { requestBody: { required: true, content: json(body) } }),
    responses: {
      200: {
        description: "Done.",
        content: { ...json(jsonSchemaOf(output, "output")), ...("format" in operation.input.shape && CSV) },
      },
      default: { description: "Not done.", content: json({ $ref: "#/components/schemas/Failure" }) },
    },
  };
}

export function openApiDocument(operations: Record<string, AdminOperation>): object {
  const paths: Record<string, object> = {};
  for (const [name, operation] of Object.entries(operations)) {
    const path = API_BASE + operation.path;
    paths[path] = { ...paths[path], [operation.method.toLowerCase()]: describe(name, operation) };
  }
  return {
    openapi: "3.1.0",
    info: { title: "Switchyard admin API", version: SWITCHYARD.version },
    servers: [{ url: "/" }],
    security: [{ adminToken: [] }],
    paths,
    components: {
      schemas: { Failure: jsonSchemaOf(failure, "output") },
      securitySchemes: { adminToken: { type: "http", scheme: "bearer", description: "admin.token of the config" } },
    },
  };
}
