import type { Limits, UpstreamConfig } from "../config/schema.ts";
import type { ListKind } from "../protocol/messages.ts";
import type { Owner, UpstreamCall, UpstreamReply } from "./call.ts";
import type { Connection } from "./connection.ts";
import type { Parking } from "./legacy/parking.ts";
import type { Dial } from "./wire/wire.ts";

export type Era = "modern" | "legacy";

/** An established way to an upstream. Whatever the upstream speaks, a link speaks 2026-07-28. */
export interface Link {
  readonly era: Era;
  readonly version: string;
  readonly connection: Connection;
  /** Whether this owner's calls may go over this link, and need no session of their own. */
  serves(owner: Owner): boolean;
  /** Rejects with a `Failure`. */
  send(call: UpstreamCall): Promise<UpstreamReply>;
  /** Rejects with a `Failure` if the upstream has stopped answering. A link that has no session may ask as `owner`. */
  check(owner?: Owner): Promise<void>;
}

/** What the links of one upstream share. */
export interface Site {
  readonly name: string;
  readonly config: UpstreamConfig;
  readonly parking: Parking;
  limits(): Limits;
  connect(dial: Dial, owner: Owner): Connection;
  /** `owner` is absent when the notice came on the connection that every replica has. */
  listChanged(kind: ListKind, owner?: Owner): void;
  /** Notices may have been missed. */
  mayHaveChanged(): void;
  /** Asks for a sign of life, in the background. */
  check(): void;
}
