import { html } from "hono/html";
import type { Html } from "../../signin/pages/site.ts";
import { type Column, note, table } from "./components.ts";
import { formatCount, formatNumber, link } from "./format.ts";
import { hiddenFields } from "./forms.ts";
import type { PageRequest } from "./page.ts";

/** @limit Rows on one page of the console's keys, callers, grants, suspensions, changes or bill | The rest are on further pages */
const PAGE_SIZE = 50;
const MAX_QUERY_LENGTH = 200;

export interface Paging<Row> {
  /** Of a row, in the singular. */
  noun: string;
  empty: string;
  /** What a search looks through. */
  text?(row: Row): string;
  /** For a page's further tables: it stands before the names of their `q`, `sort` and `page`. */
  prefix?: string;
  pageSize?: number;
}

const COLLATOR = new Intl.Collator("en", { numeric: true });
const compare = (a: string | number, b: string | number): number =>
  typeof a === "number" && typeof b === "number" ? a - b : COLLATOR.compare(`${a}`, `${b}`);

/** With the page's script, the results follow as one types. */
export function searchBox({ query }: PageRequest, label: string, example: string, prefix = ""): Html {
  const { [`${prefix}q`]: q, [`${prefix}page`]: _, done, ...others } = query;
  return html`<form role="search">${hiddenFields(others)}<input type="search" name="${prefix}q" value="${q}"
    maxlength="${MAX_QUERY_LENGTH}" autocomplete="off" aria-label="${label}" placeholder="Search by ${example}"></form>`;
}

/** A table that is searched, sorted and cut into pages here, so that the page stays small with any number of rows. */
export function pagedTable<Row>(request: PageRequest, columns: Column<Row>[], all: Row[], paging: Paging<Row>): Html {
  const { noun, empty, text, prefix = "", pageSize = PAGE_SIZE } = paging;
  const { [`${prefix}q`]: q = "", [`${prefix}sort`]: sort = "", [`${prefix}page`]: asked = "" } = request.query;
  const id = `${noun.replaceAll(" ", "-")}-rows`;
  const to = (page?: number, by = sort): string => {
    const query = { ...request.query, done: undefined, [`${prefix}sort`]: by, [`${prefix}page`]: page?.toString() };
    return `${link(request.address.replace(/\?.*/s, ""), query)}#${id}`;
  };

  const words = q.slice(0, MAX_QUERY_LENGTH).toLowerCase().split(/\s+/).filter(Boolean);
  const holdsAll = (searched: string): boolean => words.every((word) => searched.includes(word));
  let found = text && words.length > 0 ? all.filter((row) => holdsAll(text(row).toLowerCase())) : all;
  const sortBy = columns.find(({ title }) => title === sort.replace(/^-/, ""))?.sortBy;
  if (sortBy) {
    const sign = sort.startsWith("-") ? -1 : 1;
    const keyed = found.map((row) => ({ row, key: sortBy(row) }));
    found = keyed.sort((a, b) => sign * compare(a.key, b.key)).map(({ row }) => row);
  }
  const sortable = columns.map((column): Column<Row> => {
    if (!column.sortBy || all.length < 2) return column;
    const [up, down] = [column.title, `-${column.title}`];
    const next = sort === up || (sort !== down && column.kind === "number") ? down : up;
    const order = sort === up ? "ascending" : sort === down ? "descending" : undefined;
    return { ...column, sorting: { address: to(undefined, next), order } };
  });

  const pages = Math.ceil(found.length / pageSize);
  const page = Math.min(Math.max(Number.parseInt(asked, 10) || 1, 1), pages);
  const footer = html`<nav class="note" aria-label="Pages of ${noun}s">
    <span>${found.length < all.length && `${formatNumber(found.length)} of `}${formatCount(all.length, noun)}${pages > 1 && `, page ${page} of ${pages}`}</span>
    ${page > 1 && html`<a href="${to(page - 1)}">Previous</a>`} ${page < pages && html`<a href="${to(page + 1)}">Next</a>`}
  </nav>`;
  const body =
    found.length === 0
      ? note(all.length === 0 ? empty : `No ${noun} matches.`)
      : html`${table(sortable, found.slice((page - 1) * pageSize, page * pageSize))}${(pages > 1 || found.length < all.length) && footer}`;
  return html`<div id="${id}" data-live>${body}</div>`;
}
