import { Hono } from "hono";
import { html } from "hono/html";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { pageWithArguments } from "../../signin/pages/arguments.ts";
import type { Html } from "../../signin/pages/site.ts";
import { type AdminOperation, streamed } from "../api/operation.ts";
import { OperationError } from "../api/operation-error.ts";
import { OPERATORS } from "../api/operations/approvals.ts";
import { performFor } from "../api/routes.ts";
import { OPERATIONS, type OperationName, type OutputOf } from "../api/table.ts";
import { fromText } from "../api/text-input.ts";
import type { ServerState } from "../server-state.ts";
import { upstreamWatcher } from "../upstream-checks.ts";
import { doneNotice, isAction, onceOnlyNotice } from "./actions.ts";
import { alert } from "./components.ts";
import { displayError } from "./format.ts";
import { consoleSite, layout } from "./layout.ts";
import { navigation } from "./navigation.ts";
import type { ConsolePage, PageRequest, TextFields } from "./page.ts";
import { approvalsPage } from "./pages/approvals.ts";
import { callerPage } from "./pages/caller.ts";
import { callersPage } from "./pages/callers.ts";
import { callsPage } from "./pages/calls.ts";
import { changesPage } from "./pages/changes.ts";
import { explainPage } from "./pages/explain.ts";
import { keysPage } from "./pages/keys.ts";
import { mirrorsPage } from "./pages/mirrors.ts";
import { replicasPage } from "./pages/replicas.ts";
import { runPage, runResult } from "./pages/run.ts";
import { spendingPage } from "./pages/spending.ts";
import { trafficPage } from "./pages/traffic.ts";
import { problems } from "./problems.ts";
import {
  type ConsoleContext,
  type ConsoleEnv,
  operationFields,
  pageAddress,
  postedForm,
  returnedError,
  trimmedFields,
} from "./request.ts";
import { requireSignIn } from "./sign-in.ts";
import { statusPage } from "./status/page.ts";

/** The pages of the admin port. They read and change through the operations of the API. */
export function consoleRoutes(state: ServerState): Hono<ConsoleEnv> {
  const app = new Hono<ConsoleEnv>();
  const reading = {
    "": statusPage(state),
    traffic: trafficPage,
    replicas: replicasPage,
    spending: spendingPage,
    mirrors: mirrorsPage,
    explain: explainPage,
    changes: changesPage,
  };
  const changing = {
    calls: callsPage,
    callers: callersPage,
    caller: callerPage,
    keys: keysPage,
    run: runPage,
    approvals: approvalsPage,
  };

  const watchUpstreams = upstreamWatcher(state);

  function run<Name extends OperationName>(
    c: ConsoleContext,
    name: Name,
    fields: TextFields = {},
    operation: AdminOperation = OPERATIONS[name],
  ): Promise<OutputOf<Name>> {
    const asker = { visitor: c.get("visitor"), request: c.req.raw };
    const input = () => fromText(operation, operationFields(fields));
    return performFor(state, asker, operation, input) as Promise<OutputOf<Name>>;
  }

  const requestOf = (c: ConsoleContext): PageRequest => ({
    state,
    query: c.req.query(),
    address: pageAddress(c),
    mayChange: c.get("visitor").operator !== undefined,
    read: (name, fields) => run(c, name, fields).catch(returnedError),
  });

  async function render(
    c: ConsoleContext,
    page: ConsolePage,
    notice?: Html,
    status: ContentfulStatusCode = 200,
    sent?: Pick<PageRequest, "lastForm" | "result">,
  ) {
    await watchUpstreams();
    return pageWithArguments(c.req.raw, OPERATORS, async (show) => {
      const { content, ...frame } = await page({ ...requestOf(c), ...sent }, show);
      const bar = navigation(c.req.path, c.get("visitor"), pageAddress(c));
      return c.html(layout({ ...frame, bar }, html`${problems(state, c.req.path === "/")}${notice}${content}`), status);
    });
  }

  async function change(c: ConsoleContext, page: ConsolePage): Promise<Response> {
    const form = trimmedFields(await postedForm(c));
    const { operation, ...fields } = form;
    if (!isAction(operation)) throw new OperationError(400, "This is no form of the console.");
    // A tool may take longer than an idle connection is kept.
    c.env.timeout(c.req.raw, 0);
    const output = await run(c, operation, fields).catch(returnedError);
    if (output instanceof OperationError) {
      const notice = alert("bad", output.status === 503 ? "Not confirmed." : "Not done.", displayError(output.text));
      return render(c, page, notice, output.status, { lastForm: form });
    }
    if (operation === "runCall") {
      const result = runResult(output as OutputOf<"runCall">);
      return render(c, page, undefined, 200, { lastForm: { ...form, requestId: undefined }, result });
    }
    const notice = onceOnlyNotice(requestOf(c), operation, fields, output as object);
    return notice ? render(c, page, notice) : c.redirect(pageAddress(c, operation), 303);
  }

  app.use(consoleSite.headers);
  requireSignIn(app, state);
  for (const [path, page] of Object.entries({ ...reading, ...changing })) {
    app.get(`/${path}`, (c) => {
      const done = c.req.query("done");
      return render(c, page, isAction(done) ? doneNotice(done) : undefined);
    });
  }
  for (const [path, page] of Object.entries(changing)) app.post(`/${path}`, (c) => change(c, page));
  app.get("/problems", async (c) => {
    await watchUpstreams();
    return c.html(html`<main>${problems(state)}</main>`);
  });
  app.get("/spending.csv", async (c) => {
    const reply: unknown = await run(c, "getUsage", { ...c.req.query(), format: "csv" }, streamed(OPERATIONS.getUsage));
    return reply as Response;
  });

  app.notFound(() => {
    throw new OperationError(404, "There is no such page.");
  });
  app.onError((thrown, c) => {
    const { status, text } = returnedError(thrown);
    const content = html`${alert("bad", displayError(text))}<p><a href="./">Go to the console</a></p>`;
    return c.html(layout({ title: "Not done" }, content), status);
  });
  return app;
}
