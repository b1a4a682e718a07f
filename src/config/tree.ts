import type { Place } from "./problem.ts";

/** A parsed file in which every value knows where it stands. A value in a map stands where its key does. */
export type Node = Scalar | ListNode | MapNode;

export interface Scalar {
  kind: "scalar";
  place: Place;
  value: string | number | boolean | null;
  /** The value as written: `1.10`, where `value` is 1.1. */
  text: string;
  /** The parts of the value that came from the environment or a file. Set once variables have been substituted. */
  substituted?: string[];
}

export interface ListNode {
  kind: "list";
  place: Place;
  items: Node[];
}

export interface MapNode {
  kind: "map";
  place: Place;
  entries: Map<string, Node>;
}

export function isEmpty(node: Node | undefined): boolean {
  return node === undefined || (node.kind === "scalar" && node.value === null);
}

export function childPath(path: string, key: string | number): string {
  if (typeof key === "number") return `${path}[${key}]`;
  if (/^[\w$-]+$/.test(key)) return path === "" ? key : `${path}.${key}`;
  // A whole `NAME=secret` or `Name: secret` may have been written as the key.
  return `${path}[${JSON.stringify(key.replace(/([:=]).+/s, "$1..."))}]`;
}
