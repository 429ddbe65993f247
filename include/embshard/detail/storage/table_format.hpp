// The native table file, as docs/file-format.md specifies it: a header, then blocks of whole rows.
//
// A row is found by arithmetic alone. Each block ends in a checksum that also covers its number and the
// file's random id, so damage, a block in the wrong place and a block of another file are all noticed.
#pragma once

#ifndef XXH_INLINE_ALL
#define XXH_INLINE_ALL
#endif
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "embshard/detail/storage/block_size.hpp"
#include "embshard/detail/storage/stored_rows.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard::detail {

inline constexpr std::string_view table_file_magic = "EMBSHARD";

/// The first page of a table file, and the arithmetic that follows from it.
struct table_header {
  static constexpr std::uint32_t current_version = 1;
  static constexpr std::size_t sector_bytes = 512;
  static constexpr std::size_t page_bytes = 4096;
  static constexpr std::size_t checksum_bytes = block_checksum_bytes;
  static constexpr std::size_t max_row_bytes = std::size_t{1} << 20;
  static constexpr std::uint64_t max_rows = std::uint64_t{1} << 42;

  std::array<char, 8> magic;
  std::uint32_t version;
  std::uint32_t block_bytes;
  std::uint64_t file_id;
  std::uint64_t first_row;
  std::uint64_t rows;
  std::uint32_t first_column;
  std::uint32_t columns;
  std::uint32_t dim;
  std::uint32_t code_bytes;
  std::uint32_t param_bytes;
  std::uint32_t reserved;
  std::array<char, 64> precision;
  std::array<char, 1024> table;
  std::uint64_t table_rows;
  std::array<char, 256> tag;
  std::uint64_t source_print;
  std::uint64_t source_stamp;
  std::array<std::byte, 2656> unused;
  std::uint64_t checksum;

  [[nodiscard]] std::size_t row_bytes() const { return std::size_t{code_bytes} + param_bytes; }
  [[nodiscard]] std::size_t rows_per_block() const { return (block_bytes - checksum_bytes) / row_bytes(); }
  [[nodiscard]] std::uint64_t blocks() const { return ceil_div(rows, rows_per_block()); }
  [[nodiscard]] std::uint64_t offset_of(std::uint64_t block) const { return page_bytes + block * block_bytes; }
  /// Whole pages, so that the last block can be read on a drive with 4096-byte sectors.
  [[nodiscard]] std::uint64_t file_bytes() const { return round_up(offset_of(blocks()), page_bytes); }

  [[nodiscard]] std::uint64_t own_checksum() const { return XXH3_64bits(this, page_bytes - checksum_bytes); }

  [[nodiscard]] std::uint64_t checksum_of(std::uint64_t block, const std::byte* bytes) const {
    return XXH3_64bits_withSeed(bytes, block_bytes - checksum_bytes, file_id + block);
  }

  static bool is_sound(std::span<const std::byte> block, std::uint64_t seed) {
    const std::size_t covered = block.size() - checksum_bytes;
    return XXH3_64bits_withSeed(block.data(), covered, seed) == load_unaligned<std::uint64_t>(&block[covered]);
  }

  /// Where the rows lie in `file`, which has this header. They are numbered from `first`.
  [[nodiscard]] stored_rows rows_in(std::shared_ptr<const system::file> file, std::uint64_t first) const {
    stored_rows stored{{code_bytes, param_bytes}};
    if (rows == 0) return stored;
    stored.runs.push_back({std::move(file),
                           {first, first + rows},
                           page_bytes,
                           row_bytes(),
                           rows_per_block(),
                           block_bytes,
                           is_sound,
                           file_id});
    return stored;
  }

  static std::string text(std::span<const char> field) {
    return {field.begin(), std::find(field.begin(), field.end(), '\0')};
  }

  [[nodiscard]] shard_info shard() const {
    return {text(table),
            text(precision),
            dim,
            {first_row, first_row + rows},
            {first_column, std::uint64_t{first_column} + columns},
            {code_bytes, param_bytes},
            table_rows};
  }

  [[nodiscard]] bool is_sane() const {
    return rows <= max_rows && rows <= table_rows && first_row <= table_rows - rows && dim <= max_dim && columns >= 1 &&
           columns <= dim && first_column <= dim - columns && code_bytes >= 1 && row_bytes() <= max_row_bytes &&
           block_bytes % sector_bytes == 0 && block_bytes >= row_bytes() + checksum_bytes &&
           block_bytes <= max_row_bytes + page_bytes;
  }
};

static_assert(sizeof(table_header) == table_header::page_bytes);

inline table_header make_header(const shard_info& shard, std::string_view tag) {
  table_header header{};
  const auto put = [](std::span<char> field, std::string_view text, const char* what) {
    if (text.size() > field.size() || text.find('\0') != std::string_view::npos)
      fail(errc::invalid_argument, "a table file holds a ", what, " of up to ", field.size(),
           " bytes, none of them zero");
    text.copy(field.data(), field.size());
  };
  put(header.table, shard.table, "table name");
  put(header.precision, shard.precision, "precision name");
  put(header.tag, tag, "tag");
  if (shard.rows.size() > table_header::max_rows || shard.size.total() > table_header::max_row_bytes) {
    fail(errc::invalid_argument, "a table file holds up to 2^42 rows of up to 1 MiB");
  }
  table_file_magic.copy(header.magic.data(), header.magic.size());
  header.version = table_header::current_version;
  header.block_bytes = static_cast<std::uint32_t>(block_bytes_for(shard.size.total()));
  header.file_id = system::random_word();
  header.first_row = shard.rows.begin;
  header.rows = shard.rows.size();
  header.table_rows = shard.table_rows;
  header.first_column = static_cast<std::uint32_t>(shard.columns.begin);
  header.columns = static_cast<std::uint32_t>(shard.columns.size());
  header.dim = static_cast<std::uint32_t>(shard.dim);
  header.code_bytes = static_cast<std::uint32_t>(shard.size.codes);
  header.param_bytes = static_cast<std::uint32_t>(shard.size.params);
  if (const std::vector<std::byte> sample = tag.empty() || !shard.sample ? std::vector<std::byte>() : shard.sample();
      !sample.empty())
    header.source_print = XXH3_64bits(sample.data(), sample.size());
  header.checksum = header.own_checksum();
  return header;
}

/// Tells a foreign file from a newer one from a damaged one.
inline table_header read_header(const system::file& file) {
  table_header header{};
  const auto bytes = std::as_writable_bytes(std::span(&header, 1));
  const std::uint64_t size = file.size();
  file.read(0, bytes.first(std::min(size, bytes.size())));
  const std::string name = concat("'", file.path(), "'");
  if (std::string_view(header.magic.data(), header.magic.size()) != table_file_magic) {
    fail(errc::bad_file, name, " is not an embshard table file");
  }
  if (size < sizeof(header)) fail(errc::bad_file, name, " is truncated: its ", size, " bytes end inside the header");
  if (header.checksum != header.own_checksum())
    fail(errc::bad_file, name, " is damaged: the header fails its checksum");
  if (header.version != table_header::current_version) {
    fail(errc::unsupported, name, " has format version ", header.version, ", and this library reads version ",
         table_header::current_version);
  }
  if (!header.is_sane()) fail(errc::bad_file, name, " is damaged: the sizes in its header are impossible");
  if (size < header.file_bytes()) {
    const std::uint64_t block = (size - table_header::page_bytes) / header.block_bytes;
    fail(errc::bad_file, name, " is truncated ",
         block < header.blocks() ? concat("in block ", block) : "after its last block", ": it has ", size, " of its ",
         header.file_bytes(), " bytes");
  }
  return header;
}

}  // namespace embshard::detail
