# shellcheck shell=bash disable=SC2154  # build.sh sets $build.
# Measures on this machine's GPU, or packs what another machine needs to.

dev_gpu-report() {
  local capability options=() peer=(benchmarks/gpu/torch_peer.py "$build/bench/gpu.csv") status=0
  install_build_tools
  has nvcc || fail "gpu-report needs the CUDA toolkit, and there is no nvcc"
  capability=$(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | head -n 1) || true
  if [[ $capability =~ ^[0-9]+\.[0-9]$ ]]; then options=("-Dgpu_arch=${capability/./}"); fi
  configure "${options[@]}"
  meson compile -C "$build" benchmarks/gpu_report
  mkdir -p "$build/bench"
  "$build/benchmarks/gpu_report" "$build/bench/gpu.csv" "$@" || status=$?
  if (($# == 0)) && python3 -c 'import torch' 2>/dev/null; then python3 "${peer[@]}"; fi
  return $status
}

# A line for each CUDA suite: its name, a tab, and its program with its arguments.
list_cuda_suites() {
  meson introspect "$1" --tests | python3 -c '
import json, os, sys
for test in json.load(sys.stdin):
    if "embshard:cuda" in test["suite"] and "on_gpu_" in test["cmd"][0]:
        print(test["name"].removesuffix(" on a GPU"), " ".join([os.path.basename(test["cmd"][0]), *test["cmd"][1:]]), sep="\t")'
}

# The headers of Boost.Test, xxHash and nlohmann/json that the tests include, under include/.
pack_headers() {
  { grep -rhE '^#include <(boost/|nlohmann/|xxhash)' include src tests tools benchmarks; } | sort -u >"$1/stub.cu"
  # Boost takes other headers under nvcc.
  { nvcc -std=c++20 -M "$1/stub.cu" && "${CXX:-c++}" -std=c++20 -M -x c++ "$1/stub.cu"; } | tr ' ' '\n' |
    grep -E '/include/(boost/|nlohmann/|xxhash)' | sort -u |
    tar -czhf "$1/headers.tar.gz" --absolute-names --transform 's|.*/include/|include/|' --files-from -
  rm "$1/stub.cu"
}

dev_gpu-kit() {
  local arch=90 kit=$build/gpu-kit programs library
  if [[ $# == 2 && $1 == --arch && $2 =~ ^[0-9]+$ ]]; then arch=$2; elif (($# > 0)); then fail "gpu-kit takes only --arch N, as in --arch 80"; fi
  install_for_tests
  install_needs "xz, xz-utils, xz"
  has nvcc || fail "gpu-kit needs the CUDA toolkit, and there is no nvcc"
  has_header xxhash.h || fail "gpu-kit needs xxHash's header, without which the suites of the GPU tiers are left out"

  # Another architecture gets a folder at the same depth, so that ccache has all its C++ already.
  configure
  if ! meson introspect "$build" --buildoptions | grep -F "\"gpu_arch\", \"value\": [\"$arch\"]" >/dev/null; then
    local build=$build-sm_$arch
    configure "-Dgpu_arch=$arch"
  fi
  ! grep -q 'nvcc.* -G ' "$build/compile_commands.json" || fail "$build has debug kernels, whose times would mean nothing"
  [[ -d ../shared/golden ]] || say "there is no ../shared/golden, so the kit will lack the suite of PyTorch's results"
  rm -rf "$kit"
  mkdir -p "$kit/bin" "$kit/lib"
  list_cuda_suites "$build" >"$kit/suites.tsv"
  mapfile -t programs < <(cut -f 2 "$kit/suites.tsv" | sed -E 's|^([^ ]+).*|tests/\1|' | sort -u)
  programs+=(examples/own_kernel benchmarks/gpu_report benchmarks/gpu_sweep)
  printf 'own kernel\town_kernel\n' >>"$kit/suites.tsv"
  ninja -C "$build" -j "$(nproc)" "${programs[@]}"

  install -s -t "$kit/bin" "${programs[@]/#/$build/}"
  for library in $(ldd "$kit"/bin/* | awk '/lib(cudart|uring)/ { print $3 }' | sort -u); do cp -L "$library" "$kit/lib"; done
  # The programs have the same kernels, which a large dictionary stores once.
  tar -I 'xz --lzma2=preset=1,dict=64MiB' -cf "$kit/programs.tar.xz" -C "$kit" --remove-files bin lib
  if [[ -d ../shared/golden ]]; then install -D -m 644 -t "$kit/golden" ../shared/golden/*.safetensors; fi
  cp tools/gpu-kit/run benchmarks/gpu/torch_peer.py "$kit"
  pack_headers "$kit"
  echo "embshard $(git describe --always --dirty 2>/dev/null || true) for sm_$arch" >"$kit/version.txt"

  (($(du -sb "$kit" | cut -f 1) <= 40000000)) || fail "$kit has $(du -sh "$kit" | cut -f 1), and a kit may have 40 MB"
  say "the kit is $kit, with $(du -sh "$kit" | cut -f 1); copy it to the GPU's machine, and there call its 'run FOLDER'"
}
