#!/usr/bin/env bash
# Usage: exports.sh HEADER LIBRARY
# Passes if the library has its soname, and exports the header's functions and nothing else.
set -euo pipefail
declared=$(sed -nE '/^(static|typedef)/d; s/^[a-z][a-z_* ]* (es_[a-z_]+)\(.*/T \1/p' "$1" | sort)
[[ $declared == *es_open* ]]
diff <(echo "$declared") <(nm -D --defined-only "$2" | cut -d ' ' -f 2- | sort)
[[ $(readelf -d "$2") == *'[libembshard_c.so.0]'* ]]
