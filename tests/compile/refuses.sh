#!/usr/bin/env bash
# Usage: refuses.sh MESSAGE COMMAND...
# Passes if the compiler command fails with MESSAGE in one of its error lines.
set -u
message=$1
shift
if output=$("$@" 2>&1); then
  echo "it compiled"
  exit 1
fi
grep "error.*$message" <<<"$output" || {
  echo "$output"
  exit 1
}
