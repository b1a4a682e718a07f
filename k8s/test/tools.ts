import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseAllDocuments } from "yaml";
import { scratchDir } from "../../test/support/scratch.ts";

export const ROOT = join(import.meta.dir, "../..");
export const CHART = join(ROOT, "k8s/chart");
export const example = (name) => join(CHART, "examples", `${name}.yaml`);

/** Runs a tool and answers its stdout, or throws what it printed. It never sees the user's own cluster. */
export async function run(command, { input = "", kubeconfig = "/dev/null", env = {} } = {}) {
  const child = Bun.spawn(command, {
    env: { PATH: process.env.PATH, HOME: scratchDir(), KUBECONFIG: kubeconfig, ...env },
    stdin: Buffer.from(input),
    stderr: "pipe",
  });
  const [stdout, stderr, code] = await Promise.all([child.stdout.text(), child.stderr.text(), child.exited]);
  if (code !== 0) throw new Error(`${command.join(" ")} ended with ${code}:\n${stdout}${stderr}`);
  return stdout;
}

export function jsonFile(value) {
  const file = join(scratchDir(), "file.json");
  writeFileSync(file, JSON.stringify(value));
  return file;
}

export const objectsIn = (text) => parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);

/** Helm's flags for some sets of values, each a file or an object. */
export const valueFlags = (values) => values.flatMap((set) => ["-f", typeof set === "string" ? set : jsonFile(set)]);

export const render = async (...values) =>
  objectsIn(await run(["helm", "template", "mcp", CHART, "--namespace", "tools", ...valueFlags(values)]));
