import {
  type Document,
  isAlias,
  isCollection,
  isMap,
  isScalar,
  isSeq,
  type Scalar,
  type YAMLError,
  type YAMLMap,
} from "yaml";
import type { SourceLocation } from "../problem.ts";
import { childPath, type MapNode, mapAt, type Node } from "../tree.ts";
import { addEntry, type ConfigText, MAX_DEPTH, NO_BREAK_SPACE, SyntaxProblem, TOO_DEEP } from "./source.ts";
import { composeYaml, eachNode } from "./yaml-document.ts";

/** @limit Values that a YAML config expands to through aliases | A config error */
const MAX_VALUES = 500_000;

const QUOTE_IT = "put the value in quotes";
const YAML_HINTS: Partial<Record<YAMLError["code"], string>> = {
  TAB_AS_INDENT: "indent with spaces",
  BAD_INDENT: "check the indentation, and that each [ and { is closed",
  BLOCK_AS_IMPLICIT_KEY: 'check the indentation, and put a value that holds ": " in quotes',
  MULTILINE_IMPLICIT_KEY: "a key needs a colon and a space after it",
  BAD_SCALAR_START: QUOTE_IT,
  TAG_RESOLVE_FAILED: QUOTE_IT,
  BAD_ALIAS: QUOTE_IT,
  BAD_DQ_ESCAPE: "put text with backslashes in single quotes",
};

function describeYamlError({ code, message }: YAMLError, line: string): string {
  if (code === "MULTIPLE_DOCS") return "a config is one YAML document; remove the --- between the parts";
  if (line.includes("\u00a0")) return NO_BREAK_SPACE;
  // The library quotes the source after a colon or a backslash, and the source may be a secret.
  const cause = code === "TAG_RESOLVE_FAILED" ? "Unknown tag" : message.split(/: | \\| !/)[0];
  const bareVariable = /[[{,:] *[^"'\s]*\$\{/.test(line) && message.includes("flow");
  const hint = bareVariable ? "inside [ ] and { }, a value with ${...} needs quotes" : YAML_HINTS[code];
  return `not valid YAML: ${cause}${hint ? `; ${hint}` : ""}`;
}

/** The target of each alias, in one pass where the library makes one for each, and the nodes that an alias can reach. */
function resolveAliases(document: Document): { targets: Map<unknown, unknown>; shared: Set<unknown> } {
  const [anchors, targets, shared] = [new Map<string, unknown>(), new Map(), new Set()];
  eachNode(document.contents, (node) => {
    if (isAlias(node)) targets.set(node, anchors.get(node.source));
    else if (node.anchor) anchors.set(node.anchor, node);
    if (isCollection(node) && node.anchor && !shared.has(node)) eachNode(node, (inner) => shared.add(inner));
  });
  return { targets, shared };
}

export function parseYaml({ text, report, at }: ConfigText): Node {
  const { document, error } = composeYaml(text);
  if (error) {
    const location = at(error.pos[0]);
    // A key that a no-break space has turned into text may be noticed only at the next line.
    const pasted = /^ *[\w-]+:\u00a0.*\r?\n *$(?!\r?\n)/m.exec(text.slice(0, error.pos[0]));
    if (pasted) throw new SyntaxProblem(at(pasted.index), NO_BREAK_SPACE);
    throw new SyntaxProblem(location, describeYamlError(error, text.split("\n")[location.line - 1] ?? ""));
  }
  const offsetOf = (node: unknown) => (node as { range?: number[] } | null)?.range?.[0] ?? 0;
  let values = 0;
  const { targets, shared } = resolveAliases(document);

  // To YAML a no-break space is a letter: one pasted as indentation or after a colon changes the structure silently.
  const textOf = (node: Scalar): string => {
    const written = node.source ?? String(node.value);
    const pasted = node.type === "PLAIN" && /^([\w-]+:|-)?\u00a0/.test(written);
    if (pasted) throw new SyntaxProblem(at(offsetOf(node)), NO_BREAK_SPACE);
    return written;
  };

  const convertMap = (node: YAMLMap, location: SourceLocation, depth: number): MapNode => {
    const map = mapAt(location);
    const merged: Node[] = [];
    for (const { key, value } of node.items) {
      const keyLocation = at(offsetOf(key ?? node), location.path);
      if (!isScalar(key)) throw new SyntaxProblem(keyLocation, "a key must be text; put it in quotes");
      const name = textOf(key);
      if (name === "<<" && key.type === "PLAIN") {
        const base = convert(value, keyLocation, depth + 1);
        merged.push(...(base.kind === "list" ? base.items : [base]));
      } else if (value === null && /[:=]/.test(name)) {
        report.error(keyLocation, "a key needs a colon and a space after it");
      } else {
        addEntry(
          map,
          name,
          convert(value, { ...keyLocation, path: childPath(location.path, name) }, depth + 1),
          report,
        );
      }
    }
    for (const base of merged) {
      if (base.kind !== "map") throw new SyntaxProblem(base.location, "<< merges a map, or a list of maps");
      for (const [name, value] of base.entries) if (!map.entries.has(name)) map.entries.set(name, value);
    }
    return map;
  };

  const convert = (node: unknown, location: SourceLocation, depth: number): Node => {
    if (depth > MAX_DEPTH) throw new SyntaxProblem({ ...location, path: "" }, TOO_DEEP);
    if (++values > MAX_VALUES) throw new SyntaxProblem(at(0), `the file expands to more than ${MAX_VALUES} values`);
    if (isAlias(node)) {
      const target = targets.get(node);
      if (!target)
        throw new SyntaxProblem(location, "no anchor has this name; put a value that starts with * in quotes");
      return convert(target, location, depth + 1);
    }
    if (isMap(node)) return convertMap(node, location, depth);
    if (isSeq(node)) {
      const items = node.items.map((item, i) => {
        // What will not be read again is let go, so that a long list is not held twice.
        if (!shared.has(node)) node.items[i] = null;
        return convert(item, at(offsetOf(item), childPath(location.path, i)), depth + 1);
      });
      return { kind: "list", location, items };
    }
    if (!isScalar(node) || node.value === null) return { kind: "scalar", location, value: null, text: "" };
    const written = textOf(node);
    const typed = typeof node.value === "number" || typeof node.value === "boolean";
    return { kind: "scalar", location, value: typed ? (node.value as number | boolean) : written, text: written };
  };

  return convert(document.contents, at(offsetOf(document.contents)), 0);
}
