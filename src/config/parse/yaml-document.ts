import {
  type Document,
  isCollection,
  isNode,
  isPair,
  isSeq,
  type Node,
  parseDocument,
  YAMLParseError,
  type YAMLSeq,
} from "yaml";

const BATCH_ITEMS = 500;

/** Whole items of one block list, which follow the item whose line starts at `after`. */
interface Batch {
  after: number;
  start: number;
  end: number;
}

/** The lines that look as if they start an item of an outermost block list, as offsets, for each such list. */
function itemLines(text: string): number[][] {
  const lists: number[][] = [];
  let indent: number | undefined;
  let offset = 0;
  for (const line of text.split("\n")) {
    const column = /^ *[^ \t#]/.exec(line)?.[0].length;
    const isItem = /^ *-([ \t]|$)/.test(line);
    if (isItem && column === indent) lists.at(-1)?.push(offset);
    else if (column !== undefined && (indent === undefined ? isItem : column <= indent)) {
      indent = isItem ? column : undefined;
      if (isItem) lists.push([offset]);
    }
    offset += line.length + 1;
  }
  return lists;
}

function* batchesOf(text: string): Generator<Batch> {
  for (const [after = 0, ...lines] of itemLines(text))
    for (let at = 0; at + BATCH_ITEMS < lines.length; at += BATCH_ITEMS)
      yield { after, start: lines[at] as number, end: lines[at + BATCH_ITEMS] as number };
}

/** Parents first. The library's `visit` copies the path to each node, which takes a quarter as long as parsing. */
export function eachNode(node: unknown, see: (node: Node) => void): void {
  if (isPair(node)) {
    eachNode(node.key, see);
    eachNode(node.value, see);
  } else if (isNode(node)) {
    see(node);
    if (isCollection(node)) for (const item of node.items) eachNode(item, see);
  }
}

function parse(text: string, offset: number, errors: YAMLParseError[]): Document {
  const document = parseDocument(text, { uniqueKeys: false, schema: "core", prettyErrors: false });
  // An unknown tag is only a warning to the library, but `password: !x9` would silently be empty.
  const unknownTags = document.warnings.filter(({ code }) => code === "TAG_RESOLVE_FAILED");
  for (const { pos, code, message } of [...document.errors.slice(0, 1), ...unknownTags])
    errors.push(new YAMLParseError([pos[0] + offset, pos[1] + offset], code, message));
  if (offset > 0)
    eachNode(document.contents, (node) => {
      if (node.range) node.range = [node.range[0] + offset, node.range[1] + offset, node.range[2] + offset];
    });
  return document;
}

/**
 * As the library's `parseDocument`, but the items of a long list are parsed a batch at a time. Its tokens take fifty times
 * the text's size, which is too much to hold all at once for a list of many thousand keys.
 */
export function composeYaml(
  text: string,
  batches = [...batchesOf(text)],
): { document: Document; error: YAMLParseError | undefined } {
  const errors: YAMLParseError[] = [];
  const itemsAfter = new Map<number, unknown[]>();
  let rest = "";
  for (const { after, start, end } of batches) {
    const { items = [] } = parse(text.slice(start, end), start, errors).contents as YAMLSeq;
    itemsAfter.getOrInsert(text.indexOf("-", after), []).push(...items);
    // A comment of the same length keeps the offsets of what follows.
    rest += `${text.slice(rest.length, start)}${"#".repeat(end - start - 1)}\n`;
  }
  const document = parse(rest + text.slice(rest.length), 0, errors);
  eachNode(document.contents, (list) => {
    const start = list.range?.[0] ?? -1;
    const items = itemsAfter.get(start);
    if (!items || !isSeq(list)) return;
    list.items = [list.items[0], ...items, ...list.items.slice(1)];
    itemsAfter.delete(start);
  });
  // They were lines of a text, such as a server's instructions.
  if (itemsAfter.size > 0) return composeYaml(text, []);
  return { document, error: errors.sort((a, b) => a.pos[0] - b.pos[0])[0] };
}
