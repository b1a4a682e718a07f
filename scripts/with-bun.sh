#!/bin/sh
# Runs a command with the pinned Bun on PATH and the dependencies installed. Needs Bun, or Node with npm.
set -eu
cd "$(dirname "$0")/.."
version=$(cat .bun-version)
home="$PWD/.cache/bun-$version"

if [ "$(bun --version 2>/dev/null || true)" != "$version" ]; then
  if [ ! -x "$home/bin/bun" ]; then
    echo "Getting Bun $version from npm, into .cache/." >&2
    mkdir -p "$home/bin"
    echo '{}' >"$home/package.json"
    if command -v npm >/dev/null; then
      npm install --prefix "$home" --ignore-scripts --no-audit --no-fund --loglevel=error "bun@$version" >&2
    else
      bun add --cwd "$home" --ignore-scripts "bun@$version" >&2
    fi
    # The binary comes in a package for each platform. On Linux those for glibc and musl may both be there.
    for binary in "$home"/node_modules/@oven/*/bin/bun; do
      if "$binary" --version >/dev/null 2>&1; then ln -sf "$binary" "$home/bin/bun" && break; fi
    done
    [ -x "$home/bin/bun" ] || { echo "npm has no Bun $version that runs on this machine." >&2; exit 1; }
  fi
  PATH="$home/bin:$PATH"
  export PATH
fi

bun install --frozen-lockfile --silent
exec "$@"
