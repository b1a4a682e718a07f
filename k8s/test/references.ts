// An API server accepts a selector that selects nothing, and a port name that no Pod has.
import { expect } from "bun:test";

const portNamesOf = ({ spec }) => spec.containers.flatMap(({ ports = [] }) => ports.map(({ name }) => name));

export const selects = ({ matchLabels }, { metadata }) =>
  Object.entries(matchLabels).every(([name, value]) => metadata.labels[name] === value);

/** Checks that a Service selects the Pod, and that each of its ports leads to one of the Pod's. */
export function expectToServe({ spec }, pod) {
  expect(pod.metadata.labels).toMatchObject(spec.selector);
  for (const { targetPort } of spec.ports) expect(portNamesOf(pod)).toContain(targetPort);
}

/** Checks that a NetworkPolicy selects the Pod, and opens each of the Pod's ports and no other. */
export function expectToGuard({ spec }, pod) {
  expect(selects(spec.podSelector, pod)).toBe(true);
  expect(spec.ingress.flatMap(({ ports }) => ports.map(({ port }) => port))).toEqual(portNamesOf(pod));
}
