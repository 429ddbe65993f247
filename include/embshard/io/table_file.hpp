// Native table files as whole tables: writing one from a source, and reading one as a source.
// Needs xxHash's header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

#include "embshard/precision/builtin.hpp"
#include "embshard/serving/encode_stream.hpp"
#include "embshard/storage/table_writer.hpp"

namespace embshard {

/// Encodes `source` into a table file, in bounded memory. `path` keeps its old contents until all is
/// written. Throws as building a table does.
template <precision P>
void save_table(const matrix_source& source, const std::string& path, const cpu_options& options = {}) {
  detail::naming_table(source.name, [&] {
    detail::check_dim(source.dim);
    detail::table_writer writer(path, {source.name,
                                       P::name(),
                                       source.dim,
                                       {0, source.rows},
                                       {0, source.dim},
                                       detail::row_size_of<P>(source.dim),
                                       source.rows});
    detail::encode_stream(source, format_of<P>(), detail::encoders_for<P>(options.instructions), options.threads,
                          [&](std::uint64_t /*first*/, const host_rows& rows) { writer.append(rows); });
    writer.publish();
  });
}

/// An open table file. Any number of threads may use it, and its sources may outlive it.
class table_file {
 public:
  /// Reads and checks the header. Throws if the file is missing, foreign, newer, damaged or truncated.
  explicit table_file(const std::string& path) : contents_(std::make_shared<contents>(path)) {}

  /// The part of which table it holds.
  [[nodiscard]] shard_info info() const { return contents_->header.shard(); }

  /// The table as a source, for files in one of the six standard precisions.
  [[nodiscard]] matrix_source matrix() const {
    return with_precision(info().precision, [&]<class P>(P /*precision*/) { return matrix<P>(); });
  }

  /// The table as a source. Throws if the file is in another precision, or holds only a shard.
  template <precision P>
  [[nodiscard]] matrix_source matrix() const {
    const shard_info held = info();
    const std::string name = detail::concat("'", contents_->file.path(), "'");
    if (held.rows.size() != held.table_rows || held.columns.size() != held.dim) {
      detail::fail(errc::unsupported, name, " is not a whole table: it holds rows ", to_string(held.rows),
                   " and columns ", to_string(held.columns), " of '", held.table, "', which has ", held.table_rows,
                   " rows of dim ", held.dim);
    }
    const row_size size = detail::row_size_of<P>(held.dim);
    if (held.precision != P::name() || held.size.codes != size.codes || held.size.params != size.params) {
      detail::fail(errc::size_mismatch, name, " holds ", held.precision, " rows of ", held.size.total(), " bytes, not ",
                   P::name(), " rows of ", size.total());
    }
    return {held.table, held.rows.size(), held.dim, format_of<P>(),
            [shared = contents_](std::uint64_t first, std::span<std::byte> out) { shared->read(first, out); }};
  }

  /// Reads every block, and throws for the first that is damaged.
  void verify() const {
    contents_->for_blocks({0, contents_->header.blocks()}, [](std::uint64_t /*block*/, const std::byte* /*bytes*/) {});
  }

 private:
  struct contents {
    detail::system::file file;
    detail::table_header header;

    explicit contents(const std::string& path)
        : file(detail::system::file::open(path)), header(detail::read_header(file)) {}

    void for_blocks(index_range blocks, detail::function_ref<void(std::uint64_t, const std::byte*)> use) const {
      const std::size_t per_read = std::min(blocks.size(), detail::ceil_div(std::size_t{1} << 20, header.block_bytes));
      std::vector<std::byte> bytes(per_read * header.block_bytes);
      for (std::uint64_t first = blocks.begin; first < blocks.end; first += per_read) {
        const std::size_t count = std::min(per_read, blocks.end - first);
        file.read(header.offset_of(first), {bytes.data(), count * header.block_bytes});
        for (std::size_t i = 0; i < count; ++i) {
          header.check_block(first + i, &bytes[i * header.block_bytes], file.path());
          use(first + i, &bytes[i * header.block_bytes]);
        }
      }
    }

    void read(std::uint64_t first, std::span<std::byte> out) const {
      const std::size_t row_bytes = header.row_bytes();
      const std::size_t per_block = header.rows_per_block();
      const index_range wanted{first, first + out.size() / row_bytes};
      if (wanted.empty()) return;
      for_blocks({first / per_block, detail::ceil_div(wanted.end, per_block)},
                 [&](std::uint64_t block, const std::byte* bytes) {
                   const index_range rows = wanted.within({block * per_block, (block + 1) * per_block});
                   std::memcpy(&out[(rows.begin - first) * row_bytes], bytes + rows.begin % per_block * row_bytes,
                               rows.size() * row_bytes);
                 });
    }
  };

  std::shared_ptr<const contents> contents_;
};

}  // namespace embshard
