import { isObject, type JsonObject } from "../protocol/json.ts";
import { Meta } from "../protocol/messages.ts";

const ENVELOPE = new Set<string>([Meta.version, Meta.clientInfo, Meta.capabilities, Meta.logLevel]);

/** Parts a request's params from its `_meta`, and drops the envelope, which each hop writes for itself. */
export function unpack(all: JsonObject): { params: JsonObject; meta: JsonObject | undefined } {
  // `task` asks for the Tasks extension, which Switchyard does not offer; the call then runs as a plain one.
  const { _meta, task: _task, ...params } = all;
  if (!isObject(_meta)) return { params, meta: undefined };
  let meta: JsonObject | undefined;
  for (const key in _meta) {
    if (ENVELOPE.has(key)) continue;
    meta ??= Object.create(null) as JsonObject;
    meta[key] = _meta[key];
  }
  return { params, meta };
}
