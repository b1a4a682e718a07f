// Writes docs/reference/ from the source: bun scripts/reference.ts
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Command } from "commander";
import { z } from "zod";
import { jsonSchemaOf } from "../src/admin/api/openapi.ts";
import { type AdminOperation, API_BASE } from "../src/admin/api/operation.ts";
import { OPERATIONS } from "../src/admin/api/table.ts";
import { program } from "../src/cli/program.ts";
import { loadConfig } from "../src/config/load.ts";
import { configSchema } from "../src/config/schema.ts";
import { startServer } from "../src/server/server.ts";
import { DAY_MS } from "../src/store/meter.ts";

type JsonSchema = z.core.JSONSchema.JSONSchema;

type Metric = { name: string; type: string; help: string; labelNames: string[] };

const ROOT = join(import.meta.dir, "..");

const code = (text: unknown): string => `\`${text}\``;

/** Outside code, `<` and `*` would be read as markup. */
const prose = (text: string): string => text.replace(/`[^`]*`|[<*]/g, (found) => (found[1] ? found : `\\${found}`));

function table(head: string[], rows: string[][]): string {
  const line = (cells: string[]): string =>
    `| ${cells.map((cell) => prose(cell).replaceAll("|", "\\|")).join(" | ")} |`;
  return rows.length === 0 ? "" : [head, head.map(() => "---"), ...rows].map(line).join("\n");
}

function page(title: string, introduction: string, parts: string[]): string {
  const note = "<!-- Written by scripts/reference.ts from the source. -->";
  return `${[`# ${title}`, note, introduction, ...parts].filter(Boolean).join("\n\n")}\n`;
}

const optionsOf = (schema: JsonSchema): JsonSchema[] => (schema.anyOf ?? schema.oneOf)?.flatMap(optionsOf) ?? [schema];

/** A row for each field, at any depth. `[]` stands for each item of a list, and `<name>` for each key of a map. */
function fieldRows(schema: JsonSchema, path = ""): string[][] {
  const rows = optionsOf(schema).flatMap(({ properties = {}, required, items, additionalProperties: values }) => {
    if (typeof items === "object") return fieldRows(items as JsonSchema, `${path}[]`);
    if (typeof values === "object" && Object.keys(properties).length === 0) return fieldRows(values, `${path}.<name>`);
    return Object.entries(properties as Record<string, JsonSchema>).flatMap(([key, field]) => {
      const name = path ? `${path}.${key}` : key;
      const { default: fallback, description = "" } = field;
      const shown = fallback === undefined || typeof fallback === "object" ? "" : code(fallback);
      const choices = field.enum ?? (field.items as JsonSchema | undefined)?.enum;
      const meaning = choices ? `${description} One of ${choices.map(code).join(", ")}.`.trim() : description;
      return [[code(name), required?.includes(key) ? "required" : shown, meaning], ...fieldRows(field, name)];
    });
  });
  return [...new Map(rows.map((row) => [row[0], row])).values()];
}

function settings(): string {
  const rows = fieldRows(z.toJSONSchema(configSchema, { io: "input" }));
  const sections = Map.groupBy(rows, ([key = ""]) => /^`([$\w]+)/.exec(key)?.[1] as string);
  const [plain, nested] = [true, false].map((isPlain) =>
    [...sections].filter(([, all]) => (all.length === 1) === isPlain),
  );
  const head = ["Key", "Default", "Meaning"];
  return page("Settings", "[Write a config](../config-files.md) covers formats, values and variables.", [
    "## Top level",
    table(head, plain?.flatMap(([, all]) => all) ?? []),
    ...(nested ?? []).flatMap(([name, [own, ...all]]) => [
      `## ${name}`,
      prose(own?.[2] ?? ""),
      table(
        head,
        all.map(([key = "", ...rest]) => [key.replace(/^`\w+(\[\]|\.<name>)?\./, "`"), ...rest]),
      ),
    ]),
  ]);
}

async function commands(): Promise<string> {
  const root = await program();
  const optionRows = ({ options }: Command): string[][] => options.map((each) => [code(each.flags), each.description]);
  const common = optionRows(root.commands[0] as Command).filter((row) =>
    root.commands.every((command) => optionRows(command).some(([flags]) => flags === row[0])),
  );
  const sections = (command: Command, name: string): string[] => {
    const own = optionRows(command).filter(([flags]) => !common.some((row) => row[0] === flags));
    const words = command.registeredArguments.map((each) => [
      code(each.required ? `<${each.name()}>` : `[${each.name()}]`),
      each.description,
    ]);
    return [
      `## ${name}`,
      `${prose(command.description())}.`,
      table(["Argument", "Meaning"], [...words, ...own]),
      ...command.commands.flatMap((inner) => sections(inner, `${name} ${inner.name()}`)),
    ];
  };
  return page("Commands", "[Use the command line](../cli.md) has examples and exit codes.", [
    table(["Flag of every command", "Meaning"], common),
    ...root.commands.flatMap((command) => sections(command, command.name())),
  ]);
}

function api(): string {
  const sections = Object.values<AdminOperation>(OPERATIONS).flatMap(({ method, path, summary, input, output }) => [
    `## ${method} ${path}`,
    prose(summary),
    table(["Field", "Default", "Meaning"], fieldRows(jsonSchemaOf(input, "input"))),
    table(
      ["In the reply", "Meaning"],
      fieldRows(jsonSchemaOf(output, "output")).map(([name = "", , meaning = ""]) => [name, meaning]),
    ),
  ]);
  const introduction = `Paths are under ${code(API_BASE)} on the admin port, where ${code("openapi.json")} has the same as a document. Fields are the JSON body of a POST, and otherwise the query. [Change things while it runs](../admin.md) has examples.`;
  return page("Admin API", introduction, sections);
}

/** Metrics are registered as a server starts, so this starts one. */
async function metrics(): Promise<string> {
  const folder = mkdtempSync(join(tmpdir(), "switchyard-reference-"));
  const file = join(folder, "switchyard.json");
  const listen = "127.0.0.1:0";
  const upstreams = { none: { command: "true" } };
  writeFileSync(
    file,
    JSON.stringify({ listen, admin: { listen }, dataDir: false, log: { level: "error" }, upstreams }),
  );
  const server = await startServer(file, await loadConfig(file));
  const all = server.state.gateway.context.metrics.registry.getMetricsAsArray() as unknown as Metric[];
  await server.stop({ isBalanced: false, hurry: AbortSignal.abort() });
  rmSync(folder, { recursive: true });
  const rows = all.map((each) => [code(each.name), each.type, each.labelNames.map(code).join(", "), each.help]);
  const introduction =
    "`GET /metrics` on the admin port gives Prometheus text, and needs no token. Each replica counts for itself, so sum over replicas. No label names a caller, or takes a value that a caller can choose.";
  return page("Metrics", introduction, [table(["Metric", "Type", "Labels", "Meaning"], rows.sort())]);
}

const AREAS: [RegExp, string][] = [
  [/^(catalog|gateway\/(lists|subscriptions))/, "Lists and resources"],
  [/^gateway\/(results|tasks)/, "Results and tasks"],
  [/^(signin|access|upstream\/auth)/, "Callers, sign-ins and accounts"],
  [/^(upstream|http)/, "Upstreams"],
  [/^(store|budget)/, "The store and budgets"],
  [/^(admin|telemetry|cli)/, "The console, the admin API and logs"],
  [/^config/, "The config"],
  [/^/, "Calls and clients"],
];
const SIZES = Object.entries({ GiB: 2 ** 30, MiB: 2 ** 20, KiB: 2 ** 10, bytes: 1 });
const TIMES = Object.entries({ d: DAY_MS, h: 3_600_000, min: 60_000, s: 1000, ms: 1 });

function boundOf(name: string, expression: string): string {
  if (!/^([\d_ .*/+()e-]|DAY_MS)+$/.test(expression))
    throw new Error(`The @limit ${name} is no arithmetic literal: ${expression}`);
  const value: number = new Function("DAY_MS", `return ${expression}`)(DAY_MS);
  if (value < 1) return `1/${Math.round(1 / value)}`;
  const units = name.endsWith("_BYTES") ? SIZES : name.endsWith("_MS") ? TIMES : [];
  const [unit = "", factor = 1] = units.find(([, each]) => value % each === 0) ?? [];
  return `${(value / factor).toLocaleString("en")} ${unit}`.trim();
}

async function limits(): Promise<string> {
  const rows = new Map(AREAS.map(([, area]) => [area, [] as string[][]]));
  for (const file of [...new Bun.Glob("**/*.ts").scanSync(join(ROOT, "src"))].sort()) {
    const source = await Bun.file(join(ROOT, "src", file)).text();
    const tags = [...source.matchAll(/@limit (.+?) \| (.+?)\s*\*\/\s*(?:export )?const (\w+) = (.+);/g)];
    if (tags.length !== source.split("@limit ").length - 1)
      throw new Error(`${file}: write a limit as "@limit What | What happens" in the comment above its constant.`);
    const area = AREAS.find(([pattern]) => pattern.test(file))?.[1] as string;
    for (const [, what = "", past = "", name = "", expression = ""] of tags)
      rows.get(area)?.push([what, boundOf(name, expression), past]);
  }
  const introduction =
    "These bounds are fixed. Those that you can set are under [`limits`](settings.md#limits). A fraction is a share of [the memory for messages and caches](../memory.md).";
  const sections = [...rows].flatMap(([area, all]) =>
    all[0] ? [`## ${area}`, table(["What", "Bound", "Past it"], all)] : [],
  );
  return page("Limits", introduction, sections);
}

export async function referencePages(): Promise<Record<string, string>> {
  return {
    "settings.md": settings(),
    "commands.md": await commands(),
    "metrics.md": await metrics(),
    "limits.md": await limits(),
    "api.md": api(),
  };
}

if (import.meta.main) {
  for (const [name, text] of Object.entries(await referencePages()))
    await Bun.write(join(ROOT, "docs/reference", name), text);
}
