import type { Requester } from "../catalog/catalog.ts";
import type { Call } from "../gateway/call.ts";
import type { Gateway } from "../gateway/gateway.ts";
import { type ClientDeclaration, carriedCapabilities, isLogLevel } from "../protocol/client.ts";
import { isObject, type JsonObject, objectOf } from "../protocol/json.ts";
import {
  Code,
  Meta,
  Notification,
  notificationText,
  quoted,
  type Reply,
  type RpcError,
  replyPayload,
} from "../protocol/messages.ts";
import { decodeHeaderValue, type MirroredParam, mirroredName, mirroredValue } from "../protocol/mirrored-headers.ts";
import { declaresTasks } from "../protocol/tasks.ts";
import { LEGACY_VERSIONS, MODERN_VERSION, SUPPORTED_VERSIONS } from "../protocol/versions.ts";
import { Cancellation } from "../runtime/cancellation.ts";
import { LISTEN } from "../upstream/upstream.ts";
import { listen } from "./modern-listen.ts";
import { Rejection } from "./rejection.ts";
import { type AuthenticatedRequest, type Message, type RequestMessage, splitMeta } from "./request.ts";
import { Responder } from "./responder.ts";
import type { Streams } from "./streams.ts";

/** Whether a message names, in its body or its header, a version that is not a legacy one. */
export function claimsModern(message: Message, versionHeader: string | null): boolean {
  if (message.kind === "answer") return false;
  const claimed = objectOf(message.params._meta)[Meta.version];
  if (claimed !== undefined && !LEGACY_VERSIONS.includes(claimed as string)) return true;
  // A handshake negotiates its version in the body.
  return versionHeader !== null && !LEGACY_VERSIONS.includes(versionHeader) && message.method !== "initialize";
}

export function rejectModernBatch(batch: Message[], versionHeader: string | null): void {
  if (batch.some((message) => claimsModern(message, versionHeader)))
    throw new Rejection(400, "protocol", "Only revisions before 2026-07-28 have batches.");
}

function mismatch(header: string, sent: string | null, expected: string | undefined): string {
  if (sent === null) return `The ${header} header is missing; it must be ${quoted(expected)}.`;
  return `The ${header} header, ${quoted(sent)}, does not match the body, which has ${quoted(expected)}.`;
}

function protocolError(id: RequestMessage["id"], code: number, message: string, data?: unknown): Rejection {
  return new Rejection(400, "protocol", message, { id, code, data });
}

/** Checks the envelope, and returns what the client declares. Without headers, pass the version that the body names. */
export function checkEnvelope({ id, params }: RequestMessage, versionHeader: string | null): ClientDeclaration {
  const meta = objectOf(params._meta);
  const { [Meta.version]: version, [Meta.capabilities]: capabilities, [Meta.logLevel]: logLevel } = meta;
  if (typeof version === "string" && version !== versionHeader) {
    throw protocolError(id, Code.headerMismatch, mismatch("MCP-Protocol-Version", versionHeader, version));
  }
  if (
    versionHeader !== null &&
    versionHeader !== MODERN_VERSION &&
    (version === undefined || version === versionHeader)
  ) {
    throw protocolError(id, Code.unsupportedVersion, "Unsupported protocol version", {
      supported: SUPPORTED_VERSIONS,
      requested: versionHeader,
    });
  }
  if (typeof version !== "string")
    throw protocolError(id, Code.invalidParams, `params._meta needs "${Meta.version}", a string.`);
  if (!isObject(capabilities))
    throw protocolError(id, Code.invalidParams, `params._meta needs "${Meta.capabilities}", an object.`);
  if (logLevel !== undefined && !isLogLevel(logLevel))
    throw protocolError(id, Code.invalidParams, `${quoted(logLevel)} is no log level.`);
  const tasks = declaresTasks(capabilities) ? {} : undefined;
  return { capabilities: carriedCapabilities(capabilities), info: meta[Meta.clientInfo], logLevel, tasks };
}

/** Checks the headers that repeat the body. */
function checkHeaders({ id, method, params }: RequestMessage, headers: Headers): void {
  const methodHeader = headers.get("mcp-method");
  if (methodHeader !== method)
    throw protocolError(id, Code.headerMismatch, mismatch("Mcp-Method", methodHeader, method));
  const name = mirroredName(method, params);
  const nameHeader = name === undefined ? null : headers.get("mcp-name");
  if (name !== undefined && (nameHeader === null || decodeHeaderValue(nameHeader) !== name)) {
    throw protocolError(id, Code.headerMismatch, mismatch("Mcp-Name", nameHeader, name));
  }
}

function checkMirrored(headers: Headers, params: MirroredParam[], args: unknown): RpcError | undefined {
  for (const param of params) {
    const value = mirroredValue(param, args);
    const header = headers.get(param.header);
    if (!value && header === null) continue;
    const sent = header === null ? undefined : decodeHeaderValue(header);
    const isSameNumber = value?.numeric && /^-?\d+(\.\d+)?$/.test(sent ?? "") && Number(sent) === Number(value.text);
    if (!value || (sent !== value.text && !isSameNumber)) {
      return { code: Code.headerMismatch, message: mismatch(param.header, header, value?.text) };
    }
  }
  return undefined;
}

/** The errors for which the revision requires a status. Any other is the payload of a 200. */
const STATUS: Record<number, number> = {
  [Code.methodNotFound]: 404,
  [Code.headerMismatch]: 400,
  [Code.missingCapability]: 400,
  [Code.unsupportedVersion]: 400,
};

const COMPLETE = { resultType: "complete" };
/** A read without cache hints must not be cached. */
const UNCACHED = { ...COMPLETE, ttlMs: 0, cacheScope: "private" };

function withResultDefaults(method: string, reply: Reply): Reply {
  const { result } = reply;
  if (!result || result.outline.resultType === "input_required") return reply;
  return { result: result.withDefaults(method === "resources/read" ? UNCACHED : COMPLETE) };
}

/** What a transport provides for one request. */
interface Channel extends Pick<Call, "cancellation" | "checkMirrored"> {
  send(text: string, droppable: boolean): void;
}

/** Runs any request but `subscriptions/listen`. */
export function runModern(
  gateway: Gateway,
  { caller, headers, route }: Requester,
  message: RequestMessage,
  client: ClientDeclaration,
  { send, cancellation, checkMirrored }: Channel,
): Promise<Reply> {
  const { id: requestId, method, isLarge } = message;
  const { params, meta } = splitMeta(message.params);
  const notify = (notification: string, notificationParams: JsonObject): void => {
    if (notification !== Notification.elicitationComplete)
      send(notificationText(notification, notificationParams), true);
  };
  return gateway
    .handle({
      caller,
      headers,
      route,
      method,
      params,
      meta,
      client,
      requestId,
      isLarge,
      version: MODERN_VERSION,
      checkMirrored,
      notify,
      cancellation,
    })
    .then((reply) => withResultDefaults(method, reply));
}

/** Serves HTTP clients of 2026-07-28, the revision that the gateway itself speaks. */
export class ModernHandler {
  constructor(
    private readonly gateway: Gateway,
    private readonly streams: Streams,
  ) {}

  serve(incoming: AuthenticatedRequest, message: RequestMessage, versionHeader: string | null): Promise<Response> {
    const { headers } = incoming;
    const { metrics, config } = this.gateway.context;
    const client = checkEnvelope(message, versionHeader);
    checkHeaders(message, headers);
    metrics.clientRequest("http", "modern", MODERN_VERSION);
    if (message.method === LISTEN) {
      const opening = listen(this.gateway, incoming, message, client, (owner) => this.streams.open(incoming, owner));
      return opening.then(({ events }) => events.response);
    }

    const cancellation = new Cancellation();
    const responder = new Responder(incoming, config.limits, () => cancellation.cancel());
    void runModern(this.gateway, incoming, message, client, {
      send: (text, droppable) => responder.send(text, droppable),
      cancellation,
      checkMirrored: (mirrored, args) => checkMirrored(headers, mirrored, args),
    }).then((reply) =>
      responder.finish([replyPayload(message.id, reply)], { status: reply.error && STATUS[reply.error.code] }),
    );
    return responder.response;
  }
}
