# shellcheck shell=bash disable=SC2154  # install.sh sets $cache, and build.sh $build.
# Runs the suites for RocksDB and MPI with other versions of them than the system's.

# Returns 77 if they cannot be installed. Each has a prefix of its own, so that none hides the system's.
dev_other-versions() {
  local package
  install_for_tests
  for package in rocksdb={8,9,10,11} mpich; do
    [[ -d $cache/${package/=/-}/conda-meta ]] || (conda_prefix=$cache/${package/=/-} conda_install "$package") || return 77
  done
  configure
  meson compile -C "$build" src/embshard:static_library
  tests/adoption/other_versions.sh "$build/src/libembshard.a" "$cache/mpich" "$cache"/rocksdb-{8,9,10,11}
}
