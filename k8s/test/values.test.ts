import { afterAll, expect, test } from "bun:test";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { parse } from "yaml";
import { version } from "../../package.json";
import { cleanUp } from "../../test/support/scratch.ts";
import { CHART, example, objectsIn, ROOT, render, run } from "./tools.ts";

afterAll(cleanUp);

test.each(readdirSync(join(CHART, "examples")))("the chart passes lint with %s", async (file) => {
  expect(await run(["helm", "lint", "--strict", CHART, "-f", join(CHART, "examples", file)])).toContain(
    "0 chart(s) failed",
  );
});

test.each([
  ["config.upstreams is empty", { config: { upstreams: null } }],
  ["config.auth admits nobody", { config: { auth: null } }],
  ["config.auth admits nobody", { config: { auth: { keys: [], anonymous: false } } }],
  ["use service.port", { config: { listen: "0.0.0.0:80" } }],
  ["use shutdown.delaySeconds", { config: { shutdownGrace: "5m" } }],
  ["set redis.enabled=false", { config: { redis: { url: "redis://redis" } } }],
  ["several replicas need a Redis", { redis: { enabled: false } }],
  ["several replicas need a Redis", { redis: { enabled: false }, replicas: 1, autoscaling: { enabled: true } }],
  ["ingress.host is required", { ingress: { enabled: true } }],
  ["credentials would travel in the clear", { ingress: { enabled: true, host: "mcp.example.com" } }],
  ["files cannot hold switchyard.yaml", { files: { "switchyard.yaml": "" } }],
  ["replicaCount", { replicaCount: 3 }],
  ["graceSeconds", { shutdown: { graceSeconds: "25s" } }],
])("bad values are refused: %s", async (message, values) => {
  await expect(render(example("minimal"), values)).rejects.toThrow(message);
});

test("an empty list of monitoring peers closes the admin port, where a rule with no peers would open it", async () => {
  const objects = await render(example("minimal"), { networkPolicy: { monitoring: [] } });
  const policy = objects.find(({ kind, metadata }) => kind === "NetworkPolicy" && metadata.name === "mcp-switchyard");
  expect(policy.spec.ingress).toEqual([{ ports: [{ port: "mcp" }] }]);
});

test("the autoscaler alone sets the number of replicas, and the cluster may choose the user", async () => {
  const { spec } = (await render(example("team"), { runAs: null })).find(({ kind }) => kind === "Deployment");
  expect(spec).not.toHaveProperty("replicas");
  expect(spec.template.spec.securityContext).toEqual({
    runAsNonRoot: true,
    seccompProfile: { type: "RuntimeDefault" },
  });
});

test("every deployment names the image of this version", async () => {
  const sidecars = ["agent-sidecar", "legacy-sidecar"].map((name) =>
    run(["kubectl", "kustomize", join(ROOT, "k8s", name)]),
  );
  for (const objects of [...(await Promise.all(sidecars)).map(objectsIn), await render(example("minimal"))]) {
    const { containers, initContainers = [] } = objects.find(({ kind }) => kind === "Deployment").spec.template.spec;
    expect([...containers, ...initContainers].find(({ name }) => name === "switchyard").image).toBe(
      `switchyard:${version}`,
    );
  }
  expect(parse(readFileSync(join(CHART, "Chart.yaml"), "utf8")).version).toBe(version);
});
