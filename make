#!/bin/sh
# Runs make in this folder. On a Debian machine that lacks make, it installs that first.
set -eu
if ! command -v make >/dev/null; then
  echo 'Installing with apt-get: make'
  sudo=$([ "$(id -u)" = 0 ] || echo sudo)
  $sudo sh -c 'apt-get update -qq && apt-get install -qqy make >/dev/null'
fi
cd "$(dirname "$0")"
exec make "$@"
