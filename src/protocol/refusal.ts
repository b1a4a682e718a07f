export type RefusalReason = "budget" | "loop" | "policy" | "unavailable" | "timeout" | "outcome_unknown";

/** Something that a model can act on. `text` says what happened, whether the tool ran, and what to do next. */
export interface Refusal {
  reason: RefusalReason;
  text: string;
  budget?: string;
  retryAfterMs?: number;
}
