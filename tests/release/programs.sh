#!/usr/bin/env bash
# Usage: programs.sh [LIBRARY]
# Builds the README's program and the examples as they were released, and checks that they print what they did then.
# They are header-only, but with LIBRARY all except the first link that instead, which is much quicker.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
flags=(-std=c++20 -pthread "-I$root/include" -Itools -DEMBSHARD_HAS_XXHASH) libraries=()
library=${1:+$(readlink -f "$1")}
if pkg-config --exists liburing; then flags+=(-DEMBSHARD_WITH_LIBURING) libraries+=(-luring); fi
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

tar -xf "$root/tests/data/programs_version1.tar.xz"
awk '/^```cpp/ { inside = 1; next } /^```/ && inside { exit } inside' README.md >examples/readme.cpp
# The examples offer embshard.hpp in place of these, which were the project's own way to share kernels.
echo '#include "embshard/embshard.hpp"' | tee tools/prebuilt/{kernels,list_kernels}.hpp >/dev/null

# check PATTERN SOURCES [ARGUMENT...], where the pattern leaves out only times, and counts that depend on them.
check() {
  local sources output
  read -ra sources <<<"$2"
  "${compiler:-g++}" "${flags[@]}" "${sources[@]/#/examples/}" "${libraries[@]}" -o program
  output=$(./program "${@:3}")
  # shellcheck disable=SC2053  # It is a pattern.
  [[ $output == $1 ]] || { echo "$2 printed: $output" && exit 1; }
  echo "$2: the same"
}

check 'Version 20 after * bytes in RAM, 800000 on the drive' serving.cpp
if [[ -n $library ]]; then flags+=(-DEMBSHARD_SEPARATE_COMPILATION) libraries=("$library" "${libraries[@]}"); fi
check '\[3, 33\] \[1, 16\]' readme.cpp
check '\[3, 33\] after 2 reads, and then after 0' own_storage.cpp
check '\[-127, 37\]' own_policies.cpp
check '121 of 128 slots found room, and the layer agrees with a plain loop' moe_layer.cpp
check "\[3, 33\] after: table 'items': id 4 at position 1 is out of range \[0, 4)" 'no_exceptions/main.cpp no_exceptions/embeddings.cpp'
check '6 0 2 6 4 ' llm_table.cpp "$root/tests/data/tokens.safetensors" embed.weight 3 0 1 3 2
check '*cat_0   table_wise  drive   *Error against FP32: 6.*' demo.cpp
if command -v mpicxx >/dev/null; then
  OMPI_MCA_btl=self compiler=mpicxx check 'Rank 0 of 1: \[1998, 2000\]' mpi_ranks.cpp
fi

# A simulator's or a GPU's run of it is among the tests, since it has not changed.
if command -v nvcc >/dev/null && ! cmp -s {.,"$root"}/examples/own_kernel.cu; then
  nvcc "${flags[@]/-pthread/-w}" -c examples/own_kernel.cu
fi
