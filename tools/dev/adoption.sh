# shellcheck shell=bash disable=SC2154  # build.sh sets $build.
# What a new user meets: the headers, the packages and the manual.

check_cuda_headers() {
  local header
  rm -rf "$build/alone"
  mkdir -p "$build/alone"
  for header in $(sources '*.cuh' | grep ^include/); do echo "#include <${header#include/}>" >"$build/alone/${header//\//_}.cu"; done
  # shellcheck disable=SC2016  # The inner shell expands $1.
  find "$build/alone" -type f -print0 | xargs -0 -P "$(nproc)" -n 1 bash -c 'parse_with_clang "$1"' -
}

dev_adoption() {
  install_for_tests
  install_needs "clang++, clang, -" "cmake, cmake, cmake" "git, git, git" "xz, xz-utils, xz"
  install_lint_tools
  configure
  meson compile -C "$build" tools/embshard
  if has nvcc; then
    meson compile -C "$build" tests/three_files
    tests/compile/prints.sh '[3, 33] [3, 33]' "$build/tests/three_files"
  fi
  tests/adoption/consumers.sh "$build" "$@"
  tests/adoption/packages.sh
  tests/release/programs.sh "$build/src/libembshard.a"
  python3 tests/adoption/headers.py "$@"
  python3 tests/compile/flags.py "$@"
  if [[ ${1:-} == --all ]]; then
    tests/release/programs.sh
    if has nvcc; then check_cuda_headers; fi
  fi
}

# Returns 77 if some of it cannot be compiled here.
dev_docs() {
  install_for_tests
  install_needs "doxygen, doxygen, doxygen"
  rm -rf "$build/docs"
  mkdir -p "$build/docs"
  { cat docs/Doxyfile && echo "OUTPUT_DIRECTORY = $build/docs"; } | doxygen -
  python3 -B tests/docs/check.py "$build/docs"
  python3 tests/release/api.py check "$build/docs/xml" "$build/docs/released.cu"
  say "the reference is in $build/docs/html"
  if ! has nvcc; then
    say "skipping the released API, which needs the CUDA toolkit"
    return 77
  fi
  install_lint_tools
  parse_with_clang "$build/docs/released.cu" --extra-arg=-w
}
