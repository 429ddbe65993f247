#!/usr/bin/env bash
# Usage: refuses.sh FILE COMPILER...
# Passes if the compiler's errors have each message that FILE announces with "// Says: ".
set -u
output=$("${@:2}" "$1" 2>&1)
grep -q '// Says: ' "$1" || exit 1
while read -r message; do
  grep "error.*$message" <<<"$output" || { echo "$output" && exit 1; }
done < <(sed -n 's|.*// Says: ||p' "$1")
