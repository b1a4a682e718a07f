// Made-up catalogs and arguments, as varied as real ones. The same seed gives the same data.
import { measureFile } from "../../src/protocol/skills.ts";
import { seeded } from "../../test/support/random.ts";

const VERBS = "get list create update delete search export merge archive assign approve sync".split(" ");
const NOUNS = `invoice customer ticket branch pipeline secret dashboard shipment contract employee calendar message
  dataset cluster refund comment release incident warehouse campaign`.split(/\s+/);
const WORDS =
  `the of a for with by only if when returns optional unique page cursor limit filter owner status date range
  permission workspace Größe überprüft données créé 顧客 請求書 検索 отчёт “quoted” naïve — e.g. (ISO-8601) \`id\``
    .split(/\s+/)
    .concat(VERBS, NOUNS);

export const nameOf = (n: number): string => `${VERBS[n % 12]}_${NOUNS[Math.floor(n / 12) % 20]}_${n}`;
export const uriOf = (n: number): string => `file:///srv/${NOUNS[n % 20]}s/${2000 + (n % 27)}/r%C3%A9sum%C3%A9-${n}.md`;
export const templateOf = (n: number): string => `db://${NOUNS[n % 20]}/v${n}/{id}{?fields}`;
export const times = <T>(count: number, make: (n: number) => T): T[] =>
  Array.from({ length: count }, (_, n) => make(n));

export function prose(seed: number, words: number): string {
  const { pick } = seeded(seed);
  return `${times(words, () => pick(WORDS)).join(" ")}.`;
}

function schemaOf(random, depth = 0): object {
  const { int, pick } = random;
  const description = prose(int(0, 1e9), int(3, 18));
  const kind = depth === 0 ? 0 : int(depth > 1 ? 2 : 0, 9);
  if (kind === 1) return { type: "array", description, items: schemaOf(random, depth + 1), maxItems: 100 };
  if (kind === 2) return { type: "string", description, enum: VERBS.slice(int(0, 9)) };
  if (kind === 3) return { anyOf: [{ type: "integer", minimum: 0 }, { type: "null" }], description, default: null };
  if (kind > 3) return { type: pick(["string", "string", "number", "boolean"]), description };
  const properties = Object.fromEntries(times(int(1, 7), () => [`${pick(NOUNS)}Id`, schemaOf(random, depth + 1)]));
  return { type: "object", properties, required: Object.keys(properties).slice(0, 1) };
}

export const skillFile = (uri: string) => ({
  uri,
  text: `---\nname: ${uri.split("/")[2]}\ndescription: How it is done\n---\n\n${prose(uri.length, 300)}\n`,
});

export function catalogOf(seed: number, count: number) {
  const random = seeded(seed);
  const description = () => prose(random.int(0, 1e9), random.chance(0.1) ? 300 : random.int(8, 60));
  return {
    tools: times(count, (n) => ({
      name: nameOf(n),
      description: description(),
      inputSchema: schemaOf(random),
      ...(n % 5 === 4 && { outputSchema: schemaOf(random) }),
      annotations: { readOnlyHint: n % 12 < 2 },
    })),
    prompts: times(count, (n) => ({ name: nameOf(n), description: description(), arguments: [{ name: "text" }] })),
    resources: times(count, (n) => ({ uri: uriOf(n), name: prose(n, 3), mimeType: "text/markdown", size: n * 37 })),
    resourceTemplates: times(count, (n) => ({ uriTemplate: templateOf(n), name: nameOf(n) })),
    skills: times(Math.floor(count / 10), (n) => {
      const uris = ["SKILL.md", "forms/a.md", "forms/b.md"].map((file) => `skill://skill-${n}/${file}`);
      const resources = uris.map((uri) => ({ uri, ...measureFile(skillFile(uri)) }));
      return { uri: uris[0], frontmatter: { name: `skill-${n}`, description: "How it is done" }, resources };
    }),
  };
}

/** About 120 bytes each. */
export const recordsOf = (count: number) =>
  times(count, (n) => ({ id: n, amount: (n * 37.5) % 400, tags: [NOUNS[n % 20]], note: prose(n, 8) }));

export function documentOf(operations: number): object {
  const random = seeded(operations);
  const parameters = [
    { name: "id", in: "path", required: true, schema: { type: "string" } },
    ...["text", "tenant"].map((name) => ({ name, in: "query", schema: { type: "string" } })),
  ];
  const paths = times(operations, (n) => {
    const schema = { type: "object", properties: { records: { type: "array" }, options: schemaOf(random) } };
    const requestBody = { content: { "application/json": { schema } } };
    const post = { operationId: nameOf(n), summary: prose(n, 20), parameters, requestBody, responses: {} };
    return [`/${NOUNS[n % 20]}s/{id}/${n}`, { post }];
  });
  return { openapi: "3.1.0", info: { title: "Things", version: "1" }, paths: Object.fromEntries(paths) };
}
