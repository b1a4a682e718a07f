// Quality and cost of tool search. Usage: bun bench/search.ts [DATA_FOLDER]
import { join } from "node:path";
import { SearchIndex } from "../src/catalog/search/index.ts";

const folder = process.argv[2] ?? join(import.meta.dir, "../../shared/data");
const labelled = await load("tool-search-queries.json");
const catalogs = await load("real-catalogs.json");

async function load(name) {
  const file = Bun.file(join(folder, name));
  if (await file.exists()) return file.json();
  console.error(`${file.name} does not exist. Give the folder that holds ${name} as the argument.`);
  process.exit(2);
}

function switchyard(tools) {
  const index = new SearchIndex(tools, (tool) => tool);
  return (query) => index.search(query, 5, () => true);
}

/** Textbook BM25 (k1 1.2, b 0.75) over the lower-cased words of name and description. */
function plainBm25(tools) {
  const split = (text) => text.toLowerCase().match(/[\p{L}\p{N}]+/gu) ?? [];
  const texts = tools.map((tool) => split(`${tool.name} ${tool.description ?? ""}`));
  const counts = texts.map((text) => Map.groupBy(text, (word) => word));
  const meanLength = texts.flat().length / texts.length;
  return (query) => {
    const scores = tools.map((tool) => ({ tool, score: 0 }));
    for (const word of split(query)) {
      const holders = [...counts.keys()].filter((id) => counts[id].has(word));
      const rarity = Math.log(1 + (tools.length - holders.length + 0.5) / (holders.length + 0.5));
      for (const id of holders) {
        const count = counts[id].get(word).length;
        scores[id].score += (rarity * count) / (count + 1.2 * (0.25 + (0.75 * texts[id].length) / meanLength));
      }
    }
    const ranked = scores.filter(({ score }) => score > 0).sort((a, b) => b.score - a.score);
    return ranked.slice(0, 5).map(({ tool }) => tool);
  };
}

function quality(tools, requests) {
  const row = { requests: requests.length };
  for (const [label, search] of Object.entries({ "plain BM25": plainBm25(tools), Switchyard: switchyard(tools) })) {
    const ranks = requests.map(({ query, tool }) => search(query).findIndex(({ name }) => name === tool));
    const share = (top) => (100 * ranks.filter((rank) => rank >= 0 && rank < top).length) / ranks.length;
    row[`${label} top 1`] = `${share(1).toFixed(1)}%`;
    row[`${label} top 5`] = `${share(5).toFixed(1)}%`;
  }
  return row;
}

/** CPU time rather than wall time, which other work on the machine would inflate. */
function cpuMicroseconds(work) {
  const before = process.cpuUsage();
  work();
  const { user, system } = process.cpuUsage(before);
  return user + system;
}

function cost(tools, queries) {
  const build = cpuMicroseconds(() => switchyard(tools));
  const search = switchyard(tools);
  const row = { tools: tools.length, "build, ms": Math.round(build / 1000) };
  for (const [label, texts] of Object.entries(queries)) {
    const rounds = Array.from({ length: 9 }, () => cpuMicroseconds(() => texts.map(search)) / texts.length);
    row[`${label}, µs`] = Math.round(rounds.sort((a, b) => a - b)[4]);
  }
  return row;
}

const toolE = Object.entries(labelled.tools).map(([name, description]) => ({ name, description, upstream: "tools" }));
const real = Object.entries(catalogs).flatMap(([upstream, tools]) => tools.map((tool) => ({ ...tool, upstream })));
const half = (parity) => labelled.queries.filter((_, at) => at % 2 === parity);
// The real catalogs come with no requests, so these only show that a tool can be found by its own words.
const spacedNames = real.map(({ name }) => ({
  query: name.replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[_-]/g, " "),
  tool: name,
}));
const openings = real
  .filter((tool) => tool.description)
  .map(({ name, description }) => ({ query: description.trim().slice(0, 40), tool: name }));

console.table({
  "ToolE, all": quality(toolE, labelled.queries),
  "ToolE, even (tuned on)": quality(toolE, half(0)),
  "ToolE, odd (held out)": quality(toolE, half(1)),
  "real, name as words": quality(real, spacedNames),
  "real, start of description": quality(real, openings),
});

const queries = {
  "few words": spacedNames.map(({ query }) => query),
  sentence: labelled.queries.map(({ query }) => query),
  Chinese: openings.map(({ query }) => query).filter((query) => /\p{sc=Han}/u.test(query)),
};
const repeated = Array.from({ length: 5000 }, (_, at) => real[at % real.length]);
console.table({ real: cost(real, queries), "real, repeated": cost(repeated, queries) });
