#!/bin/sh
# Usage: need.sh PACKAGE PROGRAM...
# Does nothing if one of the programs is on PATH. Otherwise it installs the package with the system's package manager.
set -eu
package=$1
shift
found() {
  for program in "$@"; do command -v "$program" >/dev/null && return 0; done
  return 1
}
found "$@" && exit 0

echo "$1 is not on PATH. Installing $package with the system's package manager." >&2
as_root() { if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi; }
# Debian alone calls the Redis package redis-server.
elsewhere=${package%-server}
if found apt-get; then
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
elif found dnf; then as_root dnf install -y "$elsewhere"
elif found apk; then as_root apk add "$elsewhere"
elif found pacman; then as_root pacman -S --noconfirm "$elsewhere"
elif found brew; then brew install "$elsewhere"
fi >&2
found "$@" || { echo "Could not install $package. Put $1 on PATH, and run this again." >&2; exit 1; }
