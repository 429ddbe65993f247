// Sources whose rows lie in files: plain extents of any container, and several sources as one.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "embshard/serving/matrix_source.hpp"
#include "embshard/storage/stored_rows.hpp"

namespace embshard {

/// Evenly spaced rows in a file, at any alignment.
struct file_extent {
  std::string path;
  std::uint64_t offset = 0;
  std::uint64_t rows = 0;
  std::uint64_t stride = 0;  ///< From one row's start to the next's; 0 if they touch.
};

namespace detail {

inline matrix_source stored_matrix(std::string name, std::size_t dim, row_format format, stored_rows rows) {
  const auto stored = std::make_shared<const stored_rows>(std::move(rows));
  const auto read = [stored](std::uint64_t first, std::span<std::byte> out) { read_rows(*stored, first, out); };
  return {std::move(name), stored->runs.empty() ? 0 : stored->runs.back().rows.end, dim, std::move(format), read,
          stored};
}

/// Throws unless what is stored at `path` is a whole table of `P`.
template <precision P>
void check_holds_whole(const shard_info& held, const std::string& path) {
  if (held.rows.size() != held.table_rows || held.columns.size() != held.dim) {
    fail(errc::unsupported, "'", path, "' is not a whole table: it holds rows ", to_string(held.rows), " and columns ",
         to_string(held.columns), " of '", held.table, "', which has ", held.table_rows, " rows of dim ", held.dim);
  }
  const row_size size = row_size_of<P>(held.dim);
  if (held.precision != P::name() || held.size.codes != size.codes || held.size.params != size.params) {
    fail(errc::size_mismatch, "'", path, "' holds ", held.precision, " rows of ", held.size.total(), " bytes, not ",
         P::name(), " rows of ", size.total());
  }
}

/// Appends `rows` rows of `bytes` bytes to `runs`. Throws unless the file has them all.
inline void add_run(std::vector<row_run>& runs, std::shared_ptr<const system::file> file, std::uint64_t offset,
                    std::uint64_t rows, std::size_t bytes, std::uint64_t stride = 0) {
  if (rows == 0) return;
  if (stride == 0) stride = bytes;
  if (stride < bytes)
    fail(errc::invalid_argument, "rows of ", bytes, " bytes cannot be ", stride, " apart in '", file->path(), "'");
  const std::uint64_t size = file->size();
  if (offset > size || size - offset < bytes || (size - offset - bytes) / stride < rows - 1) {
    fail(errc::bad_file, "'", file->path(), "' is truncated: its ", size, " bytes are too few for ", rows, " rows of ",
         bytes, " bytes, ", stride, " apart, from byte ", offset);
  }
  const std::uint64_t first = runs.empty() ? 0 : runs.back().rows.end;
  runs.push_back({.file = std::move(file),
                  .rows = {first, first + rows},
                  .offset = offset,
                  .block_bytes = rows == 1 ? bytes : stride});
}

/// Checks that each row has parameters in `param_runs`. A single entry serves all rows.
inline void match_params(stored_rows& stored) {
  const std::uint64_t rows = stored.runs.empty() ? 0 : stored.runs.back().rows.end;
  const std::uint64_t entries = stored.param_runs.empty() ? 0 : stored.param_runs.back().rows.end;
  if (entries == rows) return;
  if (entries != 1)
    fail(errc::size_mismatch, "there are scales for ", entries, " rows, but ", rows,
         " rows need one each, or one for all");
  if (rows == 0) return stored.param_runs.clear();
  row_run& run = stored.param_runs[0];
  run.rows.end = run.block_rows = rows;
  run.shared.resize(stored.size.params);
  run.file->read(run.offset, run.shared);
}

inline matrix_source extent_matrix(std::string name, std::size_t dim, row_format format,
                                   const std::vector<file_extent>& extents, const std::vector<file_extent>& scales) {
  check_dim(dim);
  stored_rows stored{format.size(dim)};
  std::map<std::string, std::shared_ptr<const system::file>> files;
  const auto add = [&](std::vector<row_run>& runs, const std::vector<file_extent>& listed, std::size_t bytes) {
    for (const file_extent& extent : listed) {
      auto& file = files[extent.path];
      if (file == nullptr) file = std::make_shared<system::file>(system::file::open(extent.path));
      add_run(runs, file, extent.offset, extent.rows, bytes, extent.stride);
    }
  };
  if (!scales.empty() && stored.size.params == 0) fail(errc::invalid_argument, format.name, " rows have no scales");
  add(stored.runs, extents, scales.empty() ? stored.size.total() : stored.size.codes);
  add(stored.param_runs, scales, stored.size.params);
  if (!scales.empty()) match_params(stored);
  return stored_matrix(std::move(name), dim, std::move(format), std::move(stored));
}

/// Null unless all pieces lie in files, and in the same way.
inline std::shared_ptr<const stored_rows> joined_runs(const std::vector<matrix_source>& pieces) {
  stored_rows all{pieces[0].format.size(pieces[0].dim)};
  std::uint64_t first = 0;
  const auto append = [&](std::vector<row_run>& runs, const std::vector<row_run>& more) {
    for (const row_run& run : more) runs.emplace_back(run).rows = {first + run.rows.begin, first + run.rows.end};
  };
  for (const matrix_source& piece : pieces) {
    if (piece.rows == 0) continue;
    if (piece.stored == nullptr || (first != 0 && piece.stored->param_runs.empty() != all.param_runs.empty()))
      return nullptr;
    append(all.runs, piece.stored->runs);
    append(all.param_runs, piece.stored->param_runs);
    first += piece.rows;
  }
  return std::make_shared<const stored_rows>(std::move(all));
}

}  // namespace detail

/// Rows of `P` that lie in `extents`, one after another, so that a container such as GGUF needs no parser here.
/// A row is its codes and then its parameters, unless those are in `scales`, with an entry for each row or one for all.
/// Throws if a file is missing or too short.
template <precision P>
matrix_source extent_matrix(const std::string& name, std::size_t dim, const std::vector<file_extent>& extents,
                            const std::vector<file_extent>& scales = {}) {
  return detail::naming_table(name, [&] { return detail::extent_matrix(name, dim, format_of<P>(), extents, scales); });
}

/// The rows of each piece in turn. If all can be read in place, so can the whole. Throws unless they agree in dim and
/// precision.
inline matrix_source stacked(std::string name, std::vector<matrix_source> pieces) {
  if (pieces.empty()) detail::fail(errc::invalid_argument, "table '", name, "' has no pieces");
  matrix_source whole{std::move(name), 0, pieces[0].dim, pieces[0].format, {}};
  for (const matrix_source& piece : pieces) {
    if (piece.dim != whole.dim || piece.format.name != whole.format.name) {
      detail::fail(errc::size_mismatch, "'", piece.name, "' is ", piece.format.name, " of dim ", piece.dim, ", but '",
                   pieces[0].name, "' is ", whole.format.name, " of dim ", whole.dim);
    }
    detail::check_readable(piece);
    detail::check_not_virtual(piece);
    whole.rows += piece.rows;
  }
  whole.stored = detail::joined_runs(pieces);
  whole.read = [pieces = std::move(pieces)](std::uint64_t first, std::span<std::byte> out) {
    const std::size_t row_bytes = pieces[0].format.size(pieces[0].dim).total();
    std::uint64_t begin = 0;
    for (const matrix_source& piece : pieces) {
      const index_range rows = index_range{begin, begin + piece.rows}.within({first, first + out.size() / row_bytes});
      if (!rows.empty())
        piece.read(rows.begin - begin, out.subspan((rows.begin - first) * row_bytes, rows.size() * row_bytes));
      begin += piece.rows;
    }
  };
  return whole;
}

}  // namespace embshard
