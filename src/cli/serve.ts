import type { Command } from "commander";
import { runServer } from "../server/run.ts";
import { openTracing } from "../telemetry/open-tracing.ts";
import { command, configPath, UsageError } from "./command.ts";
import { withRequesterOptions } from "./requester.ts";
import type { StdioOptions } from "./serve-stdio.ts";

export function serveCommand(): Command {
  const serve = command("serve", "Run the proxy")
    .argument("[url]", "with --stdio, a remote server to be the bridge to, in place of a config")
    .option(
      "--stdio",
      "serve one client on stdin and stdout (when stdin ends, calls get 3 seconds); the options below need it",
    )
    .option("--callback-port <port>", "the loopback port for a sign-in (default: a free one)");
  return withRequesterOptions(serve).action(
    async (url: string | undefined, options: StdioOptions & { stdio?: true }) => {
      if (options.stdio) {
        const { serveStdio } = await import("./serve-stdio.ts");
        return serveStdio(url, options, await openTracing(process.env));
      }
      const { caller, group, header, upstream, toolset, callbackPort } = options;
      if ((url ?? caller ?? group ?? header ?? upstream ?? toolset ?? callbackPort) !== undefined)
        throw new UsageError(
          "A URL, --caller, --group, --header, --upstream, --toolset and --callback-port need --stdio.",
        );
      const path = configPath(options);
      await runServer(path, await openTracing(process.env));
    },
  );
}
