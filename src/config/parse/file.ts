import { extname } from "node:path";
import type { SourceLocation } from "../problem.ts";
import type { Report } from "../report.ts";
import { readText } from "../text-file.ts";
import { isEmpty, type MapNode, mapAt, type Node } from "../tree.ts";
import { parseJsonTree } from "./json.ts";
import { type ConfigText, SyntaxProblem, sourceOf, TOO_DEEP } from "./source.ts";

const json = async (source: ConfigText) => parseJsonTree(source);
const toml = async (source: ConfigText) => (await import("./toml.ts")).parseToml(source);
const yaml = async (source: ConfigText) => (await import("./yaml.ts")).parseYaml(source);

const PARSERS = new Map(Object.entries({ json, jsonc: json, toml, yaml, yml: yaml }));

/** Under any other extension each parser has its turn. YAML is last, since it takes most text for a string. */
function parsersFor(file: string): (typeof json)[] {
  const known = PARSERS.get(extname(file).slice(1).toLowerCase());
  return known ? [known] : [json, toml, yaml];
}

/** Undefined after a syntax error, of which only the first is reported: it causes the rest. */
async function parse(file: string, text: string, report: Report): Promise<Node | undefined> {
  // YAML 1.2 counts a lone CR as a line break, and the library does not.
  const source = sourceOf(file, text.replace(/\r\n?/g, "\n"), report);
  if (text.startsWith("```")) return report.error(source.at(0), "remove the ``` lines of the Markdown code fence");
  const problems: SyntaxProblem[] = [];
  for (const parser of parsersFor(file)) {
    try {
      return await parser(source);
    } catch (error) {
      if (error instanceof RangeError) return report.error(source.at(0), TOO_DEEP);
      if (!(error instanceof SyntaxProblem)) throw error;
      problems.push(error);
    }
  }
  // The parser that came furthest is the one for this file.
  const { location, message } = problems.reduce((a, b) =>
    (b.location.line - a.location.line || b.location.column - a.location.column) > 0 ? b : a,
  );
  return report.error(location, message);
}

/** Blanks the lines under these top-level keys of a YAML file in block style, unless they may hold an anchor. */
function emptied(keys: readonly string[], text: string): string {
  if (text.slice(0, text.search(/^\w/m)).replace(/#.*/g, "").includes("{")) return text;
  const sections = text.replace(/\r\n?/g, "\n").split(/\n(?=[^\s#\]}])/);
  const blanked = sections.map((section) => {
    const key = /^(\w+): *\n/.exec(section)?.[1] ?? "";
    const isUnread = keys.includes(key) && !section.includes("&");
    return isUnread ? `${key}:${section.replace(/[^\n]+/g, "")}` : section;
  });
  return blanked.join("\n");
}

/** The map at the top of a file in YAML, JSON, JSONC or TOML. Undefined after an error. `unread` keys may be left empty. */
export async function readRoot(
  file: string,
  requestedAt: SourceLocation,
  report: Report,
  unread: readonly string[] = [],
): Promise<MapNode | undefined> {
  const text = readText(file, requestedAt, report);
  if (text === undefined) return undefined;
  return parseRoot(file, unread.length > 0 && /\.ya?ml$/.test(file) ? emptied(unread, text) : text, report);
}

export async function parseRoot(file: string, text: string, report: Report): Promise<MapNode | undefined> {
  const root = await parse(file, text, report);
  if (root === undefined || root.kind === "map") return root;
  if (isEmpty(root)) return mapAt(root.location);
  return report.error(root.location, 'expected a map with "upstreams" or "mcpServers" in it');
}
