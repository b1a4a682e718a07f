import pino from "pino";

/** The process's log: JSON lines on stderr. */
export const log = pino({ base: null }, process.stderr);
