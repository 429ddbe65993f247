#!/usr/bin/env bash
# Usage: consumers.sh BUILD
# Builds and runs a small project outside the checkout, in each way that one can take embshard.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
build=$(readlink -f "$1")
scratch=$(mktemp -d)
trap 'status=$?; if ((status != 0)); then tail -n 40 "$scratch"/*.log; fi; rm -rf "$scratch"' EXIT
cd "$scratch"

# A repository of the tree as it stands, committed or not.
mkdir repository
(cd "$root" && tar -c --exclude=.git --exclude-vcs-ignores CMakeLists.txt LICENSE cmake include meson* subprojects tools) | tar -x -C repository
git -C repository init -q -b main
git -C repository add -A
git -C repository -c user.name=test -c user.email=test@example.invalid commit -qm snapshot
only_headers=(-Dtools=disabled -Dtests=disabled -Dexamples=disabled -Dbenchmarks=disabled)
{
  meson setup repository archive "${only_headers[@]}"
  meson dist -C archive --no-tests
  tar -xf archive/meson-dist/embshard-*.tar.xz
  meson setup embshard-*/ installer "${only_headers[@]}" "--prefix=$scratch/prefix"
  meson install -C installer
  rm -rf embshard-*/
} >install.log 2>&1

by_pkg_config() { PKG_CONFIG_PATH=$scratch/prefix/share/pkgconfig:${PKG_CONFIG_PATH:-} meson setup out && meson compile -C out; }
by_find_package() { cmake -GNinja -B out "-DCMAKE_PREFIX_PATH=$scratch/prefix" && cmake --build out; }
by_fetch_content() { cmake -GNinja -B out "-DFROM_GIT=file://$scratch/repository" && cmake --build out; }
by_include_path() { mkdir out && g++ -std=c++20 "-I$scratch/repository/include" main.cpp -o out/consumer; }
by_subproject() {
  mkdir subprojects
  printf '[wrap-git]\nurl = file://%s/repository\nrevision = main\n[provide]\ndependency_names = embshard, embshard-ssd\n' "$scratch" >subprojects/embshard.wrap
  meson setup out --force-fallback-for=embshard && meson compile -C out
}

# check WAY ROWS_FROM_A_DRIVE
check() {
  cp -r "$root/tests/adoption/consumer" "$1"
  (cd "$1" && "$1" && out/consumer) >"$1.log" 2>&1
  [[ $(tail -n 1 "$1.log") == "[3, 33] [1, 16], $2 from a drive" ]] && echo "$1: works"
}

{ check by_pkg_config 1 && check by_subproject 1; } &
check by_find_package 1
check by_fetch_content 1
check by_include_path 0
wait $!

meson install -C "$build" --no-rebuild --destdir "$scratch/whole" >tool.log
"$(find whole -name embshard -type f)" --version
[[ -x $(find whole -name embshard-export) ]]
