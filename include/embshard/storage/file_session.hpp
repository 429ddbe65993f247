// The session of every storage of plain files: from rows to reads, and from the bytes read back to rows.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>

#include "embshard/core/id_map.hpp"
#include "embshard/storage/shard_files.hpp"

namespace embshard::detail {

/// Rows that start in the same sector share a read. Reads start in the order in which their rows are needed.
class file_session final : read_job {
 public:
  file_session(const shard_files& files, std::uint64_t rows, read_context& context)
      : files_(files),
        parts_per_row_(files.param_runs.empty() ? 1 : 2),
        reads_(context.memory),
        last_parts_(context.memory),
        parts_(context.memory),
        parts_left_(context.memory),
        read_at_(context.memory) {
    read_context& shared = context.state.shared_queue != nullptr ? *context.state.shared_queue : context;
    if (shared.state.files == nullptr) shared.state.files = std::make_shared<block_reader>(shared);
    shared.state.make_queue = [](read_context& owner) { owner.state.files->prepare(); };
    defers_queue_ = shared.state.defers_queue;
    reader_ = shared.state.files.get();
    reader_->expect(rows * parts_per_row_, files.largest_read, files.alignment, files.is_direct);
  }

  file_session(const file_session&) = delete;
  file_session& operator=(const file_session&) = delete;
  ~file_session() override { cancel(); }

  void reserve(std::size_t requests) {
    if (requests > parts_left_.size()) reader_->expect_in_a_batch((requests - parts_left_.size()) * parts_per_row_);
    if (!defers_queue_) reader_->prepare();
    reads_.reserve(requests * parts_per_row_);
    last_parts_.reserve(requests * parts_per_row_);
    parts_.reserve(requests * parts_per_row_);
    parts_left_.reserve(requests);
    read_at_.reserve(hash_slots_for(requests * parts_per_row_));
  }

  void submit(std::span<row_request> requests) {
    reserve(requests.size());
    requests_ = requests;
    read_count_ = 0;
    hash_slots_ = hash_slots_for(requests.size() * parts_per_row_);
    std::fill_n(read_at_.data(), hash_slots_, none);
    for (std::size_t index = 0; index < requests.size(); ++index) {
      const std::uint64_t row = row_of(index);
      parts_left_[index] = 0;
      plan(run_of(files_.runs, row), index, 0);
      if (parts_per_row_ == 1) continue;
      const open_run& params = run_of(files_.param_runs, row);
      if (params.shared.empty()) plan(params, index, 1);
      std::copy(params.shared.begin(), params.shared.end(), requests[index].destination + files_.size.codes);
    }
    reader_->start(*this, {reads_.data(), read_count_});
  }

  bool advance(deadline limit) { return reader_->advance(*this, limit); }
  void cancel() noexcept { reader_->cancel(*this); }

 private:
  static constexpr std::size_t none = ~std::size_t{0};

  /// A request's row, or its parameters where they lie apart.
  struct part {
    const open_run* run;
    std::size_t previous;  ///< Of the same read.
  };

  [[nodiscard]] std::uint64_t row_of(std::size_t request) const { return files_.first_row + requests_[request].row; }

  void plan(const open_run& run, std::size_t request, std::size_t which) {
    const index_range span = run.span_of({row_of(request), row_of(request) + 1}, run.bytes);
    const std::uint64_t start = span.begin & ~(run.alignment - 1);
    const std::size_t index = read_from(*run.file, start);
    planned_read& read = reads_[index];
    read.needed = std::max(read.needed, static_cast<std::uint32_t>(span.end - start));
    read.bytes = static_cast<std::uint32_t>(round_up(read.needed, run.alignment));
    const std::size_t added = request * parts_per_row_ + which;
    parts_[added] = {&run, std::exchange(last_parts_[index], added)};
    ++parts_left_[request];
  }

  std::size_t read_from(const system::file& file, std::uint64_t start) {
    const std::uint64_t key = start / smallest_sector + (static_cast<std::uint64_t>(file.descriptor()) << 44);
    for (std::size_t slot = hash_slot(key, std::countl_zero(hash_slots_) + 1);; slot = (slot + 1) & (hash_slots_ - 1)) {
      std::size_t& index = read_at_[slot];
      if (index == none) {
        index = read_count_++;
        reads_[index] = {&file, start, 0, 0};
        last_parts_[index] = none;
      }
      if (reads_[index].offset == start && reads_[index].file == &file) return index;
    }
  }

  void deliver(std::size_t read, const std::byte* bytes) override {
    const auto at = [&](std::uint64_t offset) { return bytes + (offset - reads_[read].offset); };
    const row_size size = files_.size;
    std::uint64_t checked = none;
    for (std::size_t index = last_parts_[read]; index != none; index = parts_[index].previous) {
      const open_run& run = *parts_[index].run;
      const std::size_t request = index / parts_per_row_;
      const std::uint64_t row = row_of(request);
      const std::uint64_t block = run.offset_of_block(run.block_of(row));
      if (run.is_sound != nullptr && std::exchange(checked, block) != block) run.check(row, at(block));

      std::byte* destination = requests_[request].destination;
      const std::uint64_t start = run.offset_of_row(row);
      if (index % parts_per_row_ == 0) {
        std::memcpy(destination, at(start + files_.code_offset), size.codes);
        if (parts_per_row_ == 1 && size.params != 0)
          std::memcpy(destination + size.codes, at(start + files_.param_offset), size.params);
      } else {
        std::memcpy(destination + size.codes, at(start), size.params);
      }
      if (--parts_left_[request] == 0) requests_[request].state = row_state::filled;
    }
  }

  [[nodiscard]] std::string place_of(std::size_t read) const override {
    return parts_[last_parts_[read]].run->place_of(row_of(last_parts_[read] / parts_per_row_));
  }

  const shard_files& files_;
  block_reader* reader_;
  bool defers_queue_;
  std::size_t parts_per_row_;
  std::span<row_request> requests_;
  std::size_t read_count_ = 0, hash_slots_ = 0;
  buffer<planned_read> reads_;
  buffer<std::size_t> last_parts_;  ///< By read.
  buffer<part> parts_;
  buffer<std::uint8_t> parts_left_;  ///< By request.
  buffer<std::size_t> read_at_;      ///< A hash table from file and offset.
};

}  // namespace embshard::detail
