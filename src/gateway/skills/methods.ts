import type { UpstreamView } from "../../catalog/catalog.ts";
import { byText } from "../../catalog/listing.ts";
import { checkSkill } from "../../catalog/skill-entry.ts";
import { type JsonObject, objectOf, objectsOf } from "../../protocol/json.ts";
import { listResult } from "../../protocol/list-result.ts";
import { Code, errorReply, quoted, type Reply } from "../../protocol/messages.ts";
import { Result } from "../../protocol/result.ts";
import { filesOfSkill, type Skill, skillsCapability } from "../../protocol/skills.ts";
import { nextSlice } from "../../runtime/waiting.ts";
import { UpstreamError } from "../../upstream/errors.ts";
import type { CallState, Target } from "../call.ts";
import { CallError } from "../call-error.ts";
import { awaitingConnection } from "../connect.ts";
import { resultHooks } from "../hooks/result-stage.ts";
import { cacheHints, viewsFor } from "../lists.ts";
import { refuseSuspended } from "../phases/permit.ts";
import { type Presented, present, presentOwn } from "../phases/present.ts";
import { relay } from "../phases/relay.ts";
import { reachesOf, refuseLookalikes, resolveUri } from "../phases/resolve.ts";
import { requireUncharged } from "../uncharged.ts";
import { fileTarget, SkillEntries } from "./entries.ts";
import { heldSkill } from "./files.ts";

const NOT_OFFERED = errorReply(Code.methodNotFound, "Method not found");
const SKILLS_A_SLICE = 16;

const settingsOf = ({ listing }: UpstreamView): JsonObject | undefined =>
  skillsCapability(listing?.inventory.capabilities);

const urisOf = (skill: Skill): string[] => [skill.uri, ...filesOfSkill(skill).map(({ uri }) => uri)];

/** `skills/list`: from memory and on one page, as the other lists are. */
export async function listSkills(state: CallState): Promise<Reply> {
  const { context, call } = state;
  if (call.params.cursor) throw CallError.invalid("Unknown cursor: every list is one page.");
  refuseSuspended(context, call);
  await context.catalog.refreshExpired(call, reachesOf(context, call));
  const views = await viewsFor(context, call);
  const [only] = views;
  if (context.catalog.upstreamOf(call) !== undefined && only && awaitingConnection(call, views).length === 0) {
    if (!only.listing) throw CallError.fromUpstream(only.cache.name, only.cache.errorFor(only.owner));
    if (!settingsOf(only)) return NOT_OFFERED;
  }
  const entries = new SkillEntries(state);
  const skillsOf = async (view: UpstreamView, at: number): Promise<Skill[]> => {
    // A read of a URI without a prefix goes to the first upstream that lists it.
    const rivals = view.uris ? [] : views.slice(0, at).filter(({ uris }) => !uris);
    const isTaken = (uri: string): boolean => rivals.some(({ listing }) => listing?.lists(uri));
    const skills: Skill[] = [];
    for (const [index, skill] of view.listing?.skills.listed.entries() ?? []) {
      if (index % SKILLS_A_SLICE === SKILLS_A_SLICE - 1) await nextSlice();
      if (entries.shows(view, skill.uri) && !view.listing?.skills.holds(skill) && !urisOf(skill).some(isTaken))
        skills.push(await entries.served(view, skill));
    }
    return view.uris ? skills.sort((a, b) => byText(a.uri, b.uri)) : skills;
  };
  const skills = (await Promise.all(views.map(skillsOf))).flat();
  const hints = { resultType: "complete", ...cacheHints(context, views), ...(!entries.isComplete && { ttlMs: 0 }) };
  return { result: await listResult("skills", skills, hints) };
}

async function targetOf({ context, call }: CallState): Promise<Target> {
  refuseLookalikes(call.params);
  return resolveUri(context, call, call.params.uri);
}

async function ask(state: CallState, target: Target): Promise<Reply> {
  const response = await relay(Object.assign(state, { target }), { ...state.call.params, uri: target.name });
  if (response instanceof UpstreamError) throw CallError.fromUpstream(target.view.cache.name, response);
  // `/mcp` offers skills for all of its upstreams, so one that has none does not have this one.
  const isMerged = state.context.catalog.upstreamOf(state.call) === undefined;
  if (response.error?.code !== Code.methodNotFound || !isMerged) return response;
  throw CallError.unknown("resource", target.asked);
}

/** `skills/get`: checked as a read of the `SKILL.md`, and never charged. Clients use it to refresh, so it is relayed. */
export async function getSkill(state: CallState): Promise<Reply | Presented> {
  const { context } = state;
  const target = await targetOf(state);
  const { view, asked, name } = target;
  await requireUncharged(state, target);
  const reply = await ask(state, target);
  if (!reply.result) return reply;
  const skill = objectOf(reply.result.exact(context.config.limits.jsonDepth).skill);
  try {
    checkSkill(skill);
    // The rules have seen only the URI that was asked for.
    if (URL.parse(skill.uri)?.href !== URL.parse(name)?.href) throw new Error("it is another skill's");
  } catch (cause) {
    return errorReply(Code.internalError, `The entry for ${quoted(asked)} is faulty: ${(cause as Error).message}.`);
  }
  if (context.config.lock?.onDrift === "block" && view.listing?.skills.holds(skill) !== false) throw heldSkill(asked);
  const entries = new SkillEntries(state);
  const served = await entries.served(view, skill);
  const hints = cacheHints(context, [view]);
  const { ttlMs, cacheScope } = reply.result.outline;
  const entry = {
    result: Result.of({
      skill: served,
      ttlMs: entries.isComplete && Number.isSafeInteger(ttlMs) ? Math.min(Number(ttlMs), Number(hints.ttlMs)) : 0,
      cacheScope: cacheScope === "public" ? hints.cacheScope : "private",
    }),
  };
  // Not through the upstream's other filters: a redaction pattern could match a digest.
  return presentOwn(state, (await resultHooks.reply?.(entry, state)) ?? entry);
}

const DIRECTORY = "inode/directory";

/** For an upstream that cannot read directories, on a route where another can: what its skills' entries say of one. */
function childrenInEntries({ view, name: uri, asked }: Target): Reply {
  const children = new Map<string, JsonObject>();
  for (const file of view.listing?.skills.covers(uri) ? view.listing.skills.listed.flatMap(urisOf) : []) {
    if (!file.startsWith(`${uri}/`)) continue;
    const [name, below] = file.slice(uri.length + 1).split("/");
    children.set(`${uri}/${name}`, { uri: `${uri}/${name}`, name, mimeType: below && DIRECTORY });
  }
  if (children.size === 0) throw CallError.unknown("resource", asked);
  return { result: Result.of({ resources: [...children.values()] }) };
}

/** `resources/directory/read`: checked as a read of the URI with a final slash, and never charged. */
export async function readDirectory(state: CallState): Promise<Reply | Presented> {
  const { context, call } = state;
  const target = await targetOf(state);
  const { view } = target;
  await requireUncharged(state, { ...fileTarget(view, `${target.name}/`), asked: target.asked });
  const isRelayed =
    context.catalog.upstreamOf(call) !== undefined || !view.listing || settingsOf(view)?.directoryRead === true;
  const reply = isRelayed ? await ask(state, target) : childrenInEntries(target);
  if (!reply.result) return reply;
  const entries = new SkillEntries(state);
  const isShown = ({ uri, mimeType }: JsonObject): boolean =>
    typeof uri === "string" &&
    (mimeType === DIRECTORY
      ? entries.shows(view, `${uri}/`)
      : entries.shows(view, uri) && view.listing?.skills.lockOn(uri) !== "held");
  const result = reply.result.edit((value) => {
    value.resources = objectsOf(value.resources)
      .filter(isShown)
      .map((child) => ({ ...child, uri: view.uris?.add(String(child.uri)) ?? child.uri }));
  });
  return present({ context, call, target }, { result: result.withDefaults({ ttlMs: 0, cacheScope: "private" }) });
}
