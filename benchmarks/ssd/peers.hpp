// The peers on a drive: fio, as a program, and RocksDB, through its own interface.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "ssd/suite.hpp"

namespace bench {

/// Times in nanoseconds, for one row or one read.
struct cost {
  double wall = 0, cpu = 0;
};

/// Random direct reads of `path` for half a second, through the engine that matches `backend`.
cost run_fio(const std::string& path, es::io_backend backend, std::size_t block_bytes, std::size_t depth);

/// Reads the encoded rows of some ids, from any thread.
using row_reader = std::function<void(std::span<const std::int64_t> ids, std::span<std::byte> out)>;

/// Loads `source` into a new database in `folder`, and reads it with `MultiGet`, round the page cache.
row_reader load_rocksdb(const es::matrix_source& source, const std::string& folder);

}  // namespace bench
