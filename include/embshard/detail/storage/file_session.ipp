// The definitions for file_session.hpp.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "embshard/detail/storage/block_reader.hpp"
#include "embshard/detail/storage/file_session.hpp"

namespace embshard::detail {

EMBSHARD_INLINE file_session::file_session(const shard_files& files, std::uint64_t rows, read_context& context)
    : files_(files),
      parts_per_row_(files.param_runs.empty() ? 1 : 2),
      scratch_(context, parts_per_row_ * bytes_per_part) {
  read_context& shared = context.state.shared_queue != nullptr ? *context.state.shared_queue : context;
  if (shared.state.files == nullptr) shared.state.files = std::make_shared<block_reader>(shared);
  shared.state.make_queue = [](read_context& owner) { owner.state.files->prepare(); };
  defers_queue_ = shared.state.defers_queue;
  reader_ = shared.state.files.get();
  reader_->expect(rows * parts_per_row_, files.largest_read, files.alignment, files.is_direct);
}

EMBSHARD_INLINE file_session::~file_session() {
  cancel();
  reader_->forget(files_.is_direct, most_requests_ * parts_per_row_);
}

EMBSHARD_INLINE void file_session::reserve(std::size_t requests) {
  if (requests > most_requests_)
    reader_->expect_in_a_batch((requests - std::exchange(most_requests_, requests)) * parts_per_row_);
  if (!defers_queue_) reader_->prepare();
}

EMBSHARD_INLINE void file_session::submit(std::span<row_request> requests) {
  reserve(requests.size());
  const std::size_t parts = requests.size() * parts_per_row_;
  scratch_arena& memory = scratch_.with_room_for(parts * bytes_per_part + session_scratch::overhead);
  requests_ = requests;
  read_count_ = 0;
  hash_slots_ = hash_slots_for(parts);
  reads_ = memory.take<planned_read>(parts);
  last_parts_ = memory.take<std::size_t>(parts);
  parts_ = memory.take<part>(parts);
  parts_left_ = memory.take<std::uint8_t>(requests.size());
  read_at_ = memory.take<std::size_t>(hash_slots_);
  std::fill_n(read_at_, hash_slots_, none);
  for (std::size_t index = 0; index < requests.size(); ++index) {
    const std::uint64_t row = row_of(index);
    parts_left_[index] = 0;
    plan(run_of(files_.runs, row), index, 0);
    if (files_.held != nullptr)
      std::memcpy(requests[index].destination + files_.size.codes, files_.held->at(row), files_.size.params);
    if (parts_per_row_ == 1) continue;
    const open_run& params = run_of(files_.param_runs, row);
    if (params.held == nullptr) {
      plan(params, index, 1);
    } else {
      params.copy_entry(params.held_entry(row), files_.size.params, requests[index].destination + files_.size.codes);
    }
  }
  reader_->start(*this, {reads_, read_count_});
}

EMBSHARD_INLINE bool file_session::advance(deadline limit) { return reader_->advance(*this, limit); }

EMBSHARD_INLINE void file_session::cancel() noexcept { reader_->cancel(*this); }

EMBSHARD_INLINE std::uint64_t file_session::row_of(std::size_t request) const {
  return files_.first_row + requests_[request].row;
}

EMBSHARD_INLINE void file_session::plan(const open_run& run, std::size_t request, std::size_t which) {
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

EMBSHARD_INLINE std::size_t file_session::read_from(const system::file& file, std::uint64_t start) {
  const std::uint64_t key = start / smallest_sector + (std::uint64_t{reinterpret_cast<std::uintptr_t>(&file)} << 28);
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

EMBSHARD_INLINE void file_session::deliver(std::size_t read, const std::byte* bytes) {
  const auto at = [&, this](std::uint64_t offset) { return bytes + (offset - reads_[read].offset); };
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
      if (files_.has_own_params) std::memcpy(destination + size.codes, at(start + files_.param_offset), size.params);
    } else {
      run.copy_entry(at(start), size.params, destination + size.codes);
    }
    if (--parts_left_[request] == 0) requests_[request].state = row_state::filled;
  }
}

EMBSHARD_INLINE std::string file_session::place_of(std::size_t read) const {
  return parts_[last_parts_[read]].run->place_of(row_of(last_parts_[read] / parts_per_row_));
}

}  // namespace embshard::detail
