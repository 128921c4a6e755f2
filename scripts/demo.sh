#!/usr/bin/env bash
# What ./dev demo shows, once it has built.
set -euo pipefail

folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
cd "$folder"

section() { printf '\n== %s\n' "$1"; }
show() {
  printf '$ %s\n' "$*"
  "$@"
}

section "The plugins that were found"
show opmux plugins

section "One op, routed by priority"
show opmux explain aten::mm --dtype float32 --shape 2,2
OPMUX_LOG=debug show opmux call aten::mm '[[1.0,2],[3,4]]' '[[0.0,1],[1,0]]' 2>&1 | grep -v 'info:'

section "The same op, rerouted by a config file"
cat >opmux.toml <<'END'
[[route]]
op = "aten::*mm"
max_elements = 4096
use = ["portable"]
END
show cat opmux.toml
show opmux explain aten::mm --dtype float32 --shape 2,2 --config opmux.toml

section "One conformance suite, on each plugin alone"
show opmux conform

section "The backends' speed, side by side"
show opmux bench
