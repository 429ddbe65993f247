# shellcheck shell=bash disable=SC2154  # build.sh sets $build.
# Runs libFuzzer on each parser: a short seeded run, or so many seconds each.

# Returns 77 if there is no libFuzzer to be had.
dev_fuzz() {
  local folder=$build/fuzz corpus length=(-seed=1 -runs=40000) flags=(-std=c++20 -O1 -g -Iinclude -Itools)
  flags+=("-fsanitize=fuzzer,address,undefined" -fno-sanitize-recover=all)
  if (($# > 0)); then length=("-max_total_time=$1"); fi
  install_for_tests
  if ! install_clang_runtime; then
    say "skipping the fuzzers, which need clang and its libclang-rt"
    return 77
  fi
  rm -rf "$folder"
  python3 tests/fuzz/seeds.py "$folder/corpus"
  has_header rocksdb/db.h || rm -r "$folder/corpus/rocksdb_header"
  clang++ "${flags[@]}" tests/fuzz/parsers.cpp tools/cli/placement.cpp -o "$folder/parsers"
  for corpus in "$folder"/corpus/*; do
    # No header may lead to a large allocation.
    EMBSHARD_FUZZ=${corpus##*/} "$folder/parsers" "${length[@]}" -malloc_limit_mb=16 -timeout=20 \
      "-artifact_prefix=$folder/" "$corpus" 2>"$folder/log" || { tail -n 60 "$folder/log" && fail "${corpus##*/} failed"; }
    say "${corpus##*/}: $(grep DONE "$folder/log")"
  done
}
