import { SWITCHYARD } from "../protocol/versions.ts";
import { byteLengthOf, piecesOf } from "../runtime/payload.ts";
import { fieldName } from "./field-name.ts";
import { type HttpRequest, InvalidRequest } from "./types.ts";

const TARGET = /^\/[!-~]*$/;
const FIELD_VALUE = /^[\t -~\x80-\xff]*$/;
/** Some servers answer 411 to these without a length. */
const EXPECTS_BODY = new Set(["POST", "PUT", "PATCH"]);
/** Firewalls commonly refuse a request that has none. */
const USER_AGENT = `${SWITCHYARD.name}/${SWITCHYARD.version}`;

/** These say how the message is framed and what becomes of the connection, which only the client decides. */
const IGNORED = new Set([
  "accept-encoding",
  "connection",
  "content-length",
  "expect",
  "keep-alive",
  "te",
  "trailer",
  "transfer-encoding",
  "upgrade",
]);

/** Where, among the parts of a head, the two values stand that a request may replace. */
const [HOST_AT, USER_AGENT_AT] = [5, 7];

/** What all requests to one origin have in common. */
export interface Addressing {
  host: string;
  /** The origin, when the request goes to a forward proxy; otherwise empty. */
  targetPrefix: string;
  /** Whole header lines. */
  extraLines: string;
}

/** The bytes of a request, or why it cannot be sent. Values may be secrets, so no error quotes one. */
export function encodeRequest(request: HttpRequest, addressing: Addressing): Buffer | InvalidRequest {
  const { method, target, headers, body = "" } = request;
  if (!TARGET.test(target)) return new InvalidRequest("invalid request path");
  const { targetPrefix, host, extraLines } = addressing;
  // Joined once: each `+` would leave a string to collect, and strings are the costliest garbage of a call.
  const parts = [method, " ", targetPrefix, target, " HTTP/1.1\r\nhost: ", host, "\r\nuser-agent: ", USER_AGENT];
  parts.push("\r\naccept-encoding: identity\r\n", extraLines);
  for (const key in headers) {
    const value = headers[key] ?? "";
    const name = fieldName(key);
    if (name === undefined) return new InvalidRequest("invalid header name");
    if (!FIELD_VALUE.test(value)) return new InvalidRequest(`invalid value for header ${name}`);
    if (name === "host") parts[HOST_AT] = value;
    else if (name === "user-agent") parts[USER_AGENT_AT] = value;
    else if (!IGNORED.has(name)) parts.push(name, ": ", value, "\r\n");
  }
  const bodyBytes = byteLengthOf(body);
  if (bodyBytes > 0 || EXPECTS_BODY.has(method)) parts.push("content-length: ", String(bodyBytes), "\r\n");
  parts.push("\r\n");
  const head = parts.join("");
  const bytes = Buffer.allocUnsafe(head.length + bodyBytes);
  bytes.write(head, 0, "latin1");
  let at = head.length;
  for (const piece of piecesOf(body)) at += typeof piece === "string" ? bytes.write(piece, at) : piece.copy(bytes, at);
  return bytes;
}
