import { stemmer } from "stemmer";
import { isStopWord, words } from "./words.ts";

export interface Searchable {
  name: string;
  upstream: string;
  title?: string;
  description?: string;
  inputSchema?: unknown;
}

export class SearchIndex<T> {
  readonly #tools: { item: T; names: string[]; terms: Set<string> }[];

  constructor(items: readonly T[], describe: (item: T) => Searchable) {
    this.#tools = items.map((item) => {
      const { name, upstream, title, description } = describe(item);
      const text = [name, upstream, title, description].join(" ");
      return { item, names: [name, `${upstream}__${name}`], terms: new Set(terms(text)) };
    });
  }

  search(query: string, limit: number, visible: (item: T) => boolean): T[] {
    const wanted = terms(query.slice(0, 1000));
    return this.#tools
      .map((tool) => ({
        item: tool.item,
        score: tool.names.includes(query) ? 1000 : wanted.filter((term) => tool.terms.has(term)).length,
      }))
      .filter(({ item, score }) => score > 0 && visible(item))
      .sort((a, b) => b.score - a.score)
      .slice(0, limit)
      .map(({ item }) => item);
  }
}

function terms(text: string): string[] {
  return words(text)
    .filter((word) => !isStopWord(word))
    .map(stemmer);
}
