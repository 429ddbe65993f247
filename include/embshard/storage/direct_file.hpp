// The standard storage: one table file for each shard, read round the page cache with many reads in flight.
//
// A file appears under its name whole or not at all, and every block is checked each time it is read.
// Needs xxHash's header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <exception>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "embshard/core/memory.hpp"
#include "embshard/storage/read_queue.hpp"
#include "embshard/storage/table_writer.hpp"

namespace embshard {

class direct_file {
 public:
  struct options {
    /// The directory for the files, made if it is missing. Each is named after its table, precision, rows and columns,
    /// replaces an older one of that name, and stays when the table is gone.
    std::string path = {};
    io_backend backend = io_backend::automatic;
    std::size_t queue_depth = 256;                ///< Reads in flight for each reader and shard, up to 4096.
    std::pmr::memory_resource* memory = nullptr;  ///< For read buffers.
  };

  class session;

  direct_file(const options& settings, const shard_info& shard) : options_(settings) {
    if (settings.path.empty()) detail::fail(errc::invalid_argument, "direct_file needs the path of a directory");
    if (settings.queue_depth == 0 || settings.queue_depth > 4096) {
      detail::fail(errc::invalid_argument, "the queue depth is ", settings.queue_depth, ", but must be 1 to 4096");
    }
    detail::system::make_directories(settings.path);
    writer_.emplace(detail::concat(settings.path, "/", file_name(shard)), shard);
    header_ = writer_->header();
  }

  void append(const host_rows& rows) { writer_->append(rows); }

  void seal() {
    file_.emplace(writer_->publish());
    writer_.reset();
    alignment_ = go_direct(*file_);
  }

  [[nodiscard]] session open() const;

 private:
  /// Bytes that could be trouble in a file name are written as %XX, so different tables get different files.
  static std::string file_name(const shard_info& shard) {
    std::string name;
    for (const char letter : detail::concat(shard.table, ".", shard.precision)) {
      const auto byte = static_cast<unsigned char>(letter);
      if (byte > ' ' && letter != '/' && letter != '%' && (letter != '.' || !name.empty())) {
        name += letter;
      } else {
        name += {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
      }
    }
    return detail::concat(name, ".r", shard.rows.begin, "-", shard.rows.end, ".c", shard.columns.begin, "-",
                          shard.columns.end, ".embshard");
  }

  /// Turns direct reads on where the file system has them, and finds what they must be aligned to.
  static std::size_t go_direct(const detail::system::file& file) {
    using detail::table_header;
    alignas(table_header::page_bytes) std::byte page[table_header::page_bytes];
    if (!file.set_direct(true)) return table_header::sector_bytes;
    for (const std::size_t sector : {table_header::sector_bytes, table_header::page_bytes}) {
      if (file.try_read(0, {page, sector}) >= 0) return sector;
    }
    static_cast<void>(file.set_direct(false));
    return table_header::sector_bytes;
  }

  options options_;
  detail::table_header header_;
  std::optional<detail::table_writer> writer_;
  std::optional<detail::system::file> file_;
  std::size_t alignment_ = 0;
};

/// One reader's queue and buffers. Rows that share a block share a read.
class direct_file::session {
 public:
  explicit session(const direct_file& storage)
      : header_(storage.header_),
        file_(*storage.file_),
        alignment_(storage.alignment_),
        slot_bytes_(
            detail::round_up(header_.block_bytes + alignment_ - detail::table_header::sector_bytes, alignment_)),
        slots_(std::min<std::uint64_t>(storage.options_.queue_depth, header_.blocks())),
        finished_(slots_.size()),
        buffers_(storage.options_.memory, detail::table_header::page_bytes),
        queue_(detail::make_read_queue(storage.options_.backend, slots_.size())) {
    buffers_.reserve(slots_.size() * slot_bytes_);
    starting_.reserve(slots_.size());
    for (std::size_t tag = 0; tag < slots_.size(); ++tag) idle_.push_back(tag);
  }

  [[nodiscard]] io_backend backend() const { return queue_->backend(); }

  void submit(std::span<const row_request> requests) {
    waiting_ = requests;
    start_reads();
  }

  /// After a failure it starts no more reads, but still waits for those in flight.
  void wait() {
    std::exception_ptr failure;
    while (idle_.size() != slots_.size()) {
      for (const detail::finished_read& read : std::span(finished_.data(), queue_->reap(finished_.data()))) {
        idle_.push_back(read.tag);
        try {
          if (!failure) deliver(slots_[read.tag], read.result);
        } catch (...) {
          failure = std::current_exception();
          waiting_ = {};
        }
      }
      start_reads();
    }
    if (failure) std::rethrow_exception(failure);
  }

 private:
  struct slot {
    std::uint64_t block;
    std::span<const row_request> requests;
    detail::queued_read read;
  };

  void start_reads() {
    const std::size_t per_block = header_.rows_per_block();
    starting_.clear();
    while (!waiting_.empty() && !idle_.empty()) {
      const std::uint64_t block = waiting_.front().row / per_block;
      std::size_t count = 1;
      while (count < waiting_.size() && waiting_[count].row < (block + 1) * per_block) ++count;

      const std::size_t tag = idle_.back();
      const std::uint64_t begin = header_.offset_of(block) / alignment_ * alignment_;
      const std::uint64_t end = detail::round_up(header_.offset_of(block + 1), alignment_);
      slots_[tag] = {block, waiting_.first(count), {&file_, begin, {&buffers_[tag * slot_bytes_], end - begin}, tag}};
      starting_.push_back(slots_[tag].read);
      idle_.pop_back();
      waiting_ = waiting_.subspan(count);
    }
    if (!starting_.empty()) queue_->start(starting_);
  }

  void deliver(const slot& done, std::int64_t result) const {
    // A short or failed read is tried once more, the plain way, which also words the error.
    if (result != static_cast<std::int64_t>(done.read.into.size())) file_.read(done.read.offset, done.read.into);
    const std::byte* block = &done.read.into[header_.offset_of(done.block) - done.read.offset];
    header_.check_block(done.block, block, file_.path());
    const std::uint64_t first_row = done.block * header_.rows_per_block();
    for (const row_request& request : done.requests) {
      std::memcpy(request.destination, block + (request.row - first_row) * header_.row_bytes(), header_.row_bytes());
    }
  }

  const detail::table_header& header_;
  const detail::system::file& file_;
  std::size_t alignment_, slot_bytes_;
  std::span<const row_request> waiting_;
  std::vector<slot> slots_;
  std::vector<std::size_t> idle_;
  std::vector<detail::queued_read> starting_;
  std::vector<detail::finished_read> finished_;
  detail::buffer<std::byte> buffers_;
  std::unique_ptr<detail::read_queue> queue_;
};

inline direct_file::session direct_file::open() const { return session(*this); }

}  // namespace embshard
