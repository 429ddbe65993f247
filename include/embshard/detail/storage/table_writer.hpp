// Writes a table file as a stream, in bounded memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <vector>

#include "embshard/detail/os/atomic_file.hpp"
#include "embshard/detail/storage/table_format.hpp"

namespace embshard::detail {

class table_writer {
 public:
  table_writer(write_lock lock, const table_header& header)
      : header_(header),
        file_(std::move(lock)),
        blocks_(std::max<std::size_t>(std::min(write_bytes / header_.block_bytes, header_.blocks()), 1) *
                header_.block_bytes) {
    file_.append(std::as_bytes(std::span(&header_, 1)));
  }

  void append(const host_rows& rows) {
    const std::size_t per_block = header_.rows_per_block();
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      std::byte* codes = &blocks_[filled_ + rows_in_block_ * header_.row_bytes()];
      copy_row(rows[row], {header_.code_bytes, header_.param_bytes}, codes, codes + header_.code_bytes);
      if (++rows_in_block_ == per_block) close_block();
    }
  }

  /// Puts the file under its path, and returns it open.
  system::file publish() {
    if (rows_in_block_ != 0) close_block();
    flush();
    const std::vector<std::byte> padding(header_.file_bytes() - header_.offset_of(next_block_));
    file_.append(padding);
    return file_.publish();
  }

 private:
  static constexpr std::size_t write_bytes = std::size_t{1} << 20;

  void close_block() {
    std::byte* block = &blocks_[filled_];
    std::byte* checksum = block + header_.block_bytes - table_header::checksum_bytes;
    std::fill(block + rows_in_block_ * header_.row_bytes(), checksum, std::byte{0});
    store_unaligned(checksum, header_.checksum_of(next_block_++, block));
    rows_in_block_ = 0;
    filled_ += header_.block_bytes;
    if (filled_ == blocks_.size()) flush();
  }

  void flush() {
    file_.append({blocks_.data(), filled_});
    filled_ = 0;
  }

  table_header header_;
  atomic_file file_;
  std::vector<std::byte> blocks_;
  std::size_t filled_ = 0;
  std::size_t rows_in_block_ = 0;
  std::uint64_t next_block_ = 0;
};

}  // namespace embshard::detail
