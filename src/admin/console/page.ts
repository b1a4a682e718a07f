import { html } from "hono/html";
import type { ShowArguments } from "../../signin/pages/arguments.ts";
import type { Frame, Html } from "../../signin/pages/site.ts";
import { OperationError } from "../api/operation-error.ts";
import type { OperationName, OutputOf } from "../api/table.ts";
import type { ServerState } from "../server-state.ts";
import { type Column, name, note } from "./components.ts";
import { displayError, displayText, formatElapsed, link, timeAgo } from "./format.ts";
import { timeElement } from "./time.ts";

/** Fields as a form or a query has them. */
export type TextFields = Record<string, string | undefined>;

/** What a page is made from. */
export interface PageRequest {
  readonly state: ServerState;
  readonly query: TextFields;
  /** The page's own relative address. */
  readonly address: string;
  readonly mayChange: boolean;
  /** The fields of a form that was just refused, or has run a tool, to be filled in again. */
  readonly lastForm?: TextFields;
  /** What that tool gave. */
  readonly result?: Html;
  /** Runs an operation of the API. A failure is returned, so that it takes only its own part of the page away. */
  read<Name extends OperationName>(name: Name, fields?: TextFields): Promise<OutputOf<Name> | OperationError>;
}

export type ConsolePage = (
  request: PageRequest,
  show: ShowArguments,
) => Promise<Omit<Frame, "bar"> & { content: Html }>;

/** Renders what an operation gave, or why it gave nothing. */
export const shown = <T>(result: T | OperationError, render: (output: T) => Html): Html =>
  result instanceof OperationError ? note(displayError(result.text)) : render(result);

export const callerLink = (id: string): Html => html`<a href="${link("caller", { id })}"><b>${name(id)}</b></a>`;

/** The known name that typed text means: the text may have spaces around it, or be part of exactly one name. */
export function meantName(typed: string, known: string[]): string {
  const text = typed.trim();
  const parts = known.filter((each) => each.toLowerCase().includes(text.toLowerCase()));
  // The id of a token's caller may be right though it is not known yet.
  const sole = parts.length === 1 && text !== "" && !text.includes(":") ? parts[0] : undefined;
  return [typed, text].find((each) => known.includes(each)) ?? sole ?? text;
}

/** A time with how long ago it was, or how long until it comes. */
export function when(iso: string): Html {
  const time = Date.parse(iso);
  const distance = time > Date.now() + 2000 ? `in ${formatElapsed(time - Date.now())}` : timeAgo(time);
  return html`<span class="one-line">${distance}<small>${timeElement(time)}</small></span>`;
}

/** The first column of a table of all callers, and none on one caller's page. */
export const callerColumn = (only: string | undefined): Column<{ caller: string }>[] =>
  only === undefined
    ? [{ title: "Caller", cell: ({ caller }) => callerLink(caller), sortBy: ({ caller }) => caller }]
    : [];

/** Who made a grant or a suspension, and why. */
export const OPERATOR_COLUMN: Column<{ operator?: string; reason?: string }> = {
  title: "By",
  cell: ({ operator = "", reason = "" }) => html`${displayText(operator)}<small>${displayText(reason, 500)}</small>`,
};
