#!/usr/bin/env bash
# Checks the installed package files: which versions CMake takes, and which MPI pkg-config asks for.
set -euo pipefail
root=$(readlink -f "$(dirname "$0")/../..")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

# A machine whose pkg-config knows only MPICH.
mkdir packages
printf 'prefix=/opt/mpich\nlibdir=/opt/mpich/lib\nName: mpich\nDescription: MPICH\nVersion: 4.0\nCflags: -DFROM_MPICH\n' >packages/mpich.pc
export PKG_CONFIG_LIBDIR=$scratch/packages PKG_CONFIG_PATH=$scratch/prefix/share/pkgconfig
meson setup "$root" build "--prefix=$scratch/prefix" -Dauto_features=disabled >/dev/null
meson install -C build --quiet >/dev/null
[[ $(pkg-config --cflags --libs embshard-mpi) == *FROM_MPICH*-L/opt/mpich/lib*-lmpich* ]]

cat >CMakeLists.txt <<'END'
cmake_minimum_required(VERSION 3.19)
project(ranges LANGUAGES CXX)

function(expect is_found)
  foreach(request IN LISTS ARGN)
    find_package(embshard ${request} QUIET PATHS "${CMAKE_SOURCE_DIR}/prefix" NO_DEFAULT_PATH)
    if(NOT embshard_FOUND EQUAL is_found)
      message(SEND_ERROR "find_package(embshard ${request}) gives ${embshard_FOUND}")
    endif()
  endforeach()
endfunction()

expect(1 0.0.1 ${NOW} 0.0.1...${NOW} ${NOW}...<99)
expect(0 99 98...99 0.0.1...<${NOW} 0.0.1...0.0.9 0.0.1...<0.1)
END
cmake -GNinja -B ranges "-DNOW=$(pkg-config --modversion embshard)" >/dev/null
echo "package files: work"
