import { generateKeyPairSync } from "node:crypto";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { startChild } from "../../test/support/child.ts";
import { defer, scratchDir } from "../../test/support/scratch.ts";
import { freePort, until } from "../../test/support/wait.ts";
import { jsonFile, run } from "./tools.ts";

const flags = (values) => Object.entries(values).map(([name, value]) => `--${name}=${value}`);

function startEtcd(dir) {
  const [clients, peers] = [freePort(), freePort()].map((port) => `http://127.0.0.1:${port}`);
  const etcd = startChild([
    "etcd",
    ...flags({
      "data-dir": join(dir, "etcd"),
      "listen-client-urls": clients,
      "advertise-client-urls": clients,
      "listen-peer-urls": peers,
      "initial-advertise-peer-urls": peers,
      "initial-cluster": `default=${peers}`,
    }),
  ]);
  defer(() => etcd.stop("SIGKILL"));
  return clients;
}

/** A real etcd and kube-apiserver on loopback. No controller or kubelet runs, so nothing that is applied starts. */
export async function startApiServer() {
  const dir = scratchDir();
  const [port, token] = [freePort(), crypto.randomUUID()];
  const [keyFile, tokenFile, caFile] = ["accounts.key", "tokens.csv", "apiserver.crt"].map((name) => join(dir, name));
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  writeFileSync(keyFile, privateKey.export({ type: "pkcs1", format: "pem" }));
  writeFileSync(tokenFile, `${token},admin,admin,system:masters\n`);
  const server = startChild([
    "kube-apiserver",
    ...flags({
      "etcd-servers": startEtcd(dir),
      "bind-address": "127.0.0.1",
      "advertise-address": "127.0.0.1",
      // The reconciler refuses to publish a loopback address.
      "endpoint-reconciler-type": "none",
      "secure-port": port,
      "cert-dir": dir,
      "token-auth-file": tokenFile,
      "authorization-mode": "RBAC",
      // These two are only written into objects and tokens; nothing dials them.
      "service-cluster-ip-range": "10.96.0.0/24",
      "service-account-issuer": "https://kubernetes.default.svc.cluster.local",
      "service-account-key-file": keyFile,
      "service-account-signing-key-file": keyFile,
    }),
  ]);
  defer(() => server.stop("SIGKILL"));
  const url = `https://127.0.0.1:${port}`;
  const ca = () => readFileSync(caFile, "utf8");
  const isReady = async () =>
    (await fetch(`${url}/readyz`, { tls: { ca: ca() }, headers: { authorization: `Bearer ${token}` } })).ok;
  await until(isReady, "the API server", 90_000).catch((cause) => {
    throw new Error(`The API server did not get ready:\n${server.output.stderr.slice(-4000)}`, { cause });
  });
  const kubeconfig = jsonFile({
    apiVersion: "v1",
    kind: "Config",
    "current-context": "test",
    clusters: [{ name: "test", cluster: { server: url, "certificate-authority": caFile } }],
    users: [{ name: "test", user: { token } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
  });
  return { url, ca: ca(), kubeconfig };
}

/** A new namespace that enforces the `restricted` level, and the tools to work in it. A warning is a failure. */
export async function openNamespace(api, name) {
  const { kubeconfig } = api;
  const kubectl = (args, input = "") =>
    run(["kubectl", "-n", name, "--warnings-as-errors", ...args], { kubeconfig, input });
  const create = async (object) =>
    JSON.parse(await kubectl(["create", "-o", "json", "-f", "-"], JSON.stringify(object)));
  const get = async (...what) => JSON.parse(await kubectl(["get", "-o", "json", ...what]));
  const labels = {
    "pod-security.kubernetes.io/enforce": "restricted",
    "pod-security.kubernetes.io/warn": "restricted",
  };
  await create({ apiVersion: "v1", kind: "Namespace", metadata: { name, labels } });
  await kubectl(["create", "serviceaccount", "default"]);
  return {
    api,
    name,
    kubectl,
    create,
    get,
    helm: (args) => run(["helm", "-n", name, ...args], { kubeconfig }),
    secret: (name, stringData) => create({ apiVersion: "v1", kind: "Secret", metadata: { name }, stringData }),
    /** Makes a Pod from a workload's template, as its controller would. The level is enforced only on Pods. */
    async admit(workload, change = (_spec) => {}) {
      const { metadata, spec: parent } = await get(workload);
      const { spec, metadata: about } = parent.template;
      for (const { metadata: claim } of parent.volumeClaimTemplates ?? [])
        spec.volumes.push({ name: claim.name, persistentVolumeClaim: { claimName: claim.name } });
      change(spec);
      return create({ apiVersion: "v1", kind: "Pod", metadata: { ...about, generateName: `${metadata.name}-` }, spec });
    },
  };
}
