#!/usr/bin/env bash
# Usage: prints.sh TEXT COMMAND...
# Passes if the command succeeds with TEXT in its output.
set -eu
text=$1
shift
output=$("$@")
echo "$output"
[[ $output == *"$text"* ]]
