# For FetchContent and add_subdirectory: the same targets as the installed package. All else is built with Meson.
cmake_minimum_required(VERSION 3.18)
project(embshard LANGUAGES CXX)

set(EMBSHARD_COMPONENTS "" CACHE STRING "Optional parts to make targets for: ssd, io_uring, json, rocksdb, mpi, cuda")

include(cmake/embshard-targets.cmake)
embshard_add_targets("${CMAKE_CURRENT_SOURCE_DIR}/include" ${EMBSHARD_COMPONENTS})
foreach(part IN LISTS EMBSHARD_COMPONENTS)
  if(NOT TARGET embshard::${part})
    message(FATAL_ERROR "embshard's component '${part}' is unknown, or the library that it needs was not found")
  endif()
endforeach()
