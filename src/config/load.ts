import { resolve } from "node:path";
import { basicToken } from "../http/url.ts";
import { checkAudit } from "./checks/audit.ts";
import { checkAuth } from "./checks/auth.ts";
import { checkCallers } from "./checks/callers.ts";
import { checkHooks } from "./checks/hooks.ts";
import { fitSizes } from "./checks/limits.ts";
import { checkNetwork } from "./checks/network.ts";
import { checkOpenApi } from "./checks/openapi.ts";
import { checkPolicy } from "./checks/policy.ts";
import { checkToolsets } from "./checks/toolsets.ts";
import { checkUpstreams } from "./checks/upstreams.ts";
import { credentialsOf, markSecretArguments, splitCredentials } from "./credentials.ts";
import { ConfigCursor } from "./cursor.ts";
import { defaultDataDir } from "./data-dir.ts";
import { type Draft, decode } from "./decode.ts";
import { mergeFiles } from "./merge.ts";
import { MIN_CREDENTIAL_LENGTH } from "./ordinary.ts";
import { ConfigError, formatProblem, type Problem } from "./problem.ts";
import { Report } from "./report.ts";
import { type Config, configSchema, type UpstreamConfig, urlsOf } from "./schema.ts";
import { collectSecrets } from "./secrets.ts";
import type { BoundPorts, LastGood, TeamFileStates } from "./sections/team-files.ts";
import { sourcesOf } from "./sources.ts";
import { expandHome, relativeTo } from "./text-file.ts";
import { entriesOf, type MapNode, mapAt } from "./tree.ts";
import { address } from "./units.ts";

export interface LoadedConfig<Section extends keyof Config = keyof Config> {
  config: Pick<Config, Section>;
  /** None when only some sections were read, since most warnings compare several. */
  warnings: Problem[];
  /** The absolute path of every file that the config depends on, with symlinks not resolved, and any `globEntry`. */
  files: string[];
  /** Every credential, longest first, to be scrubbed from logs and error texts. */
  secrets: string[];
  /** With `teamFiles`. */
  teams?: TeamFileStates;
}

/** With thousands of entries, parsing one takes longer than all else that a command does. */
const LONG_SECTIONS = ["auth", "access", "budgets", "toolsets"];

/** In the order of the files and their lines, each once. */
function inOrder(problems: Problem[], files: string[]): Problem[] {
  const rank = ({ file }: Problem) => files.indexOf(resolve(file));
  const distinct = new Map(problems.map((problem) => [formatProblem(problem), problem]));
  return [...distinct.values()].sort((a, b) => rank(a) - rank(b) || a.line - b.line || a.column - b.column);
}

function configErrorOf(report: Report): ConfigError {
  const files = [...report.files];
  return new ConfigError(inOrder(report.errors, files), files);
}

function resolvePaths({ upstreams, lock, audit }: Config, root: ConfigCursor, report: Report): void {
  const absolute = (path: string, { location }: ConfigCursor) => resolve(relativeTo(location, path));
  for (const [name, upstream] of Object.entries(upstreams)) {
    if (upstream.cwd !== undefined) upstream.cwd = absolute(upstream.cwd, root.at("upstreams").at(name).at("cwd"));
    const { sandbox } = upstream;
    if (!sandbox) continue;
    const listed = (path: string) => absolute(expandHome(path, report), root.at("upstreams").at(name).at("sandbox"));
    upstream.sandbox = { ...sandbox, read: sandbox.read.map(listed), write: sandbox.write.map(listed) };
  }
  if (lock) lock.file = absolute(lock.file, root);
  if (audit.file !== false && audit.file !== "-") audit.file = absolute(audit.file, root);
}

/** The variable, which `--data-dir` sets, outranks the file. */
function setDataDir(draft: Draft<Config>, path: string, root: ConfigCursor, report: Report): void {
  const { redis } = draft;
  const given = draft.dataDir as string | false | undefined;
  const override = report.env.SWITCHYARD_DATA_DIR;
  if (override) draft.dataDir = resolve(expandHome(override, report));
  else if (given) draft.dataDir = resolve(relativeTo(root.at("dataDir").location, expandHome(given, report)));
  else if (given === false || (redis?.url ?? redis?.sentinel ?? redis?.cluster)) delete draft.dataDir;
  else {
    draft.dataDirOwner = resolve(path);
    draft.dataDir = defaultDataDir(draft.dataDirOwner, report.env);
  }
}

/** With `auth` there can be several callers, and a child may keep state. */
function setCommandDefaults({ upstreams, auth, start }: Draft<Config>): void {
  for (const upstream of Object.values(upstreams ?? {})) {
    if (upstream?.command === undefined) continue;
    if (auth) upstream.sessions ??= "per-caller";
    if (start === "lazy") upstream.start ??= start;
  }
}

/** In a container, nothing could reach the default on loopback. */
function setAdminDefault({ admin }: Draft<Config>, root: ConfigCursor, { env }: Report): void {
  const cursor = root.at("admin").at("listen");
  if (!admin || cursor.given || !env.SWITCHYARD_ADMIN_LISTEN) return;
  const { data, error } = address.safeParse(env.SWITCHYARD_ADMIN_LISTEN);
  if (error) cursor.error(`SWITCHYARD_ADMIN_LISTEN: ${error.issues[0]?.message}`);
  else admin.listen = data;
}

/** Moves a URL's user and password to a header, so that the URL can be shown. Returns the secrets that this makes. */
function moveUserinfo(upstream: Pick<UpstreamConfig, "url" | "urls" | "headers">): string[] {
  const url = URL.parse(urlsOf(upstream)[0] ?? "");
  const token = url && basicToken(url);
  if (!url || !token) return [];
  const bare = (text: string): string => Object.assign(new URL(text), { username: "", password: "" }).href;
  if (upstream.urls) upstream.urls = upstream.urls.map(bare);
  else upstream.url = bare(url.href);
  upstream.headers = { ...upstream.headers, Authorization: `Basic ${token}` };
  return [`Basic ${token}`, token];
}

/** The root without the sections that are not wanted. An unknown key stays: it may be a wanted one, misspelt. */
function only(sections: readonly string[], root: MapNode): MapNode {
  return mapAt(
    root.location,
    entriesOf(root).filter(([key]) => sections.includes(key) || !(key in configSchema.shape)),
  );
}

/**
 * Reads and checks a config. Throws a `ConfigError` that holds every mistake in it. With `sections`, only those
 * top-level keys are read, so the variables and files of the others need not exist. A broken team file falls back to
 * its text in `lastGood`.
 */
export async function loadConfig<Section extends keyof Config = keyof Config>(
  path: string,
  env: Record<string, string | undefined> = process.env,
  sections?: readonly Section[],
  lastGood?: LastGood,
  ports?: BoundPorts,
): Promise<LoadedConfig<Section>> {
  const report = new Report(env);
  const withUpstreams = sections?.some((section) => section === "upstreams") ?? true;
  const unread = sections && LONG_SECTIONS.filter((key) => !sections.some((section) => section === key));
  const merged = await mergeFiles(path, report, withUpstreams, unread);
  if (merged === undefined) throw configErrorOf(report);

  const draft = decode(configSchema, sections ? only(sections, merged.root) : merged.root, report) as Draft<Config>;
  const root = new ConfigCursor(merged.root, merged.root.location, report);
  if (
    withUpstreams &&
    merged.complete &&
    !root.at("teamFiles").given &&
    Object.keys(draft.upstreams ?? {}).length === 0
  ) {
    const cause = merged.names.length > 0 ? "every upstream is disabled" : "there is no upstream";
    root.at("upstreams").error(`${cause}; add one with a url or a command, or include a file that has one`);
    report.errors.push(...report.leftOut);
  }
  setDataDir(draft, path, root, report);
  setAdminDefault(draft, root, report);
  setCommandDefaults(draft);
  checkUpstreams(draft, root);
  checkOpenApi(draft, root, report);
  const teams =
    draft.teamFiles?.files === undefined
      ? undefined
      : await (await import("./teams/merge.ts")).mergeTeamFiles(
          draft,
          merged,
          root.at("teamFiles").at("files"),
          report,
          lastGood,
          ports,
        );
  checkAuth(draft, root);
  checkPolicy(draft, root, merged.names);
  checkToolsets(draft, root, merged.names);
  checkHooks(draft, root, merged.names);
  checkCallers(draft, root);
  checkNetwork(draft, root);
  if (!sections) checkAudit(draft, root);
  if (report.errors.length > 0) throw configErrorOf(report);

  // With no mistake reported, nothing in the draft is missing.
  const config = { ...draft, include: merged.included } as Config;
  resolvePaths(config, root, report);
  if (config.limits) fitSizes(config.limits, root.at("limits"));
  if (config.publicUrl !== undefined) config.publicUrl = config.publicUrl.replace(/\/+$/, "");
  if (config.lock) report.files.add(config.lock.file);
  const found = collectSecrets(config, root);
  const files = [...report.files];
  if (!sections) config.sources = sourcesOf(config, report, merged.isClientsOwn, teams);
  config.credentials = {};
  config.wordCredentials = {};
  for (const [name, upstream] of Object.entries(config.upstreams)) {
    const cursor = root.at("upstreams").at(name);
    const given = [...credentialsOf(upstream, cursor), ...moveUserinfo(upstream)];
    // An API is likely to repeat an argument, so there even a word or a PIN counts.
    const fixed = markSecretArguments(upstream, cursor, given).filter(({ length }) => length >= MIN_CREDENTIAL_LENGTH);
    const { distinct, words } = splitCredentials(given);
    config.credentials[name] = [...new Set([...distinct, ...fixed])];
    config.wordCredentials[name] = words;
    // A team could otherwise have any text blanked in everyone's log lines, audited arguments and approvals.
    if (upstream.teamFile === undefined) found.push(...given, ...fixed);
    else upstream.teamSecrets = [...distinct, ...fixed];
    if (upstream.mirror) found.push(...moveUserinfo(upstream.mirror));
    if (upstream.openapi !== undefined) Object.assign(upstream, { configFiles: files });
  }
  const secrets = [...new Set(found)].sort((a, b) => b.length - a.length);
  const loaded = { config, warnings: sections ? [] : inOrder(report.warnings, files), files, secrets };
  if (!teams) return loaded;
  return { ...loaded, files: [...files, teams.watched], teams: { accepted: teams.accepted, broken: teams.broken } };
}
