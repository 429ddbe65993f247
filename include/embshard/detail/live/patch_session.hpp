// Reads updated rows from the store's files, through the reader's queue and the page cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "embshard/detail/base/on_failure.hpp"
#include "embshard/detail/live/table_patch.hpp"
#include "embshard/detail/storage/any_session.hpp"
#include "embshard/detail/storage/block_reader.hpp"
#include "embshard/detail/storage/session_scratch.hpp"

namespace embshard::detail {

/// Its requests have the row numbers of the table. It keeps their files from `submit` until they have been read.
class patch_session final : public any_session, read_job {
 public:
  /// For a shard of `rows` rows of `size`, whose codes begin at `first_code` of the table's.
  patch_session(const table_patch& patch, std::uint64_t rows, std::size_t first_code, row_size size,
                read_context& context)
      : patch_(patch),
        first_code_(first_code),
        size_(size),
        reading_(patch.readers()),
        scratch_(context, bytes_per_request) {
    read_context& shared = context.state.shared_queue != nullptr ? *context.state.shared_queue : context;
    if (shared.state.files == nullptr) shared.state.files = std::make_shared<block_reader>(shared);
    shared.state.make_queue = [](read_context& owner) { owner.state.files->prepare(); };
    defers_queue_ = shared.state.defers_queue;
    reader_ = shared.state.files.get();
    // Called direct, since a reader's `path()` speaks of the table's own files.
    reader_->expect(rows, patch.slot_bytes(), smallest_sector, true);
  }

  patch_session(const patch_session&) = delete;
  patch_session& operator=(const patch_session&) = delete;
  ~patch_session() override {
    reader_->cancel(*this);
    reader_->forget(true, most_requests_);
  }

  void reserve(std::size_t requests) override {
    if (requests > most_requests_) reader_->expect_in_a_batch(requests - std::exchange(most_requests_, requests));
    if (!defers_queue_) reader_->prepare();
  }

  void submit(std::span<row_request> requests) override {
    unpinning_on_failure([&, this] { start(requests); });
  }

  bool advance(deadline limit) override {
    bool is_done = false;
    unpinning_on_failure([&, this] { is_done = reader_->advance(*this, limit); });
    if (is_done) reading_.unpin();
    return is_done;
  }

  void cancel() override {
    reader_->cancel(*this);
    reading_.unpin();
  }

 private:
  struct wanted_slot {
    row_request* request;
    table_patch::found_slot slot;
  };

  static constexpr std::size_t bytes_per_request = sizeof(planned_read) + sizeof(wanted_slot);

  void unpinning_on_failure(function_ref<void()> work) {
    clean_up_on_failure(work, [this] { cancel(); });
  }

  void start(std::span<row_request> requests) {
    reserve(requests.size());
    scratch_arena& memory = scratch_.with_room_for(requests.size() * bytes_per_request + session_scratch::overhead);
    auto* reads = memory.take<planned_read>(requests.size());
    wanted_ = memory.take<wanted_slot>(requests.size());
    const auto bytes = static_cast<std::uint32_t>(patch_.slot_bytes());
    std::size_t count = 0;
    reading_.pin();
    for (row_request& request : requests) {
      const table_patch::found_slot slot = patch_.find(request.row);
      if (slot.file == nullptr) {
        // It has just become vacant, so this is a scan of all rows, to which its bytes mean nothing.
        std::memset(request.destination, 0, size_.total());
        request.state = row_state::filled;
      } else if (slot.file->file == nullptr) {
        fill({&request, slot}, &slot.file->held[slot.offset]);
      } else {
        wanted_[count] = {&request, slot};
        reads[count++] = {slot.file->file.get(), slot.offset, bytes, bytes};
      }
    }
    reader_->start(*this, {reads, count});
  }

  void fill(const wanted_slot& wanted, const std::byte* bytes) const {
    patch_.check(wanted.request->row, wanted.slot, bytes);
    std::memcpy(wanted.request->destination, bytes + first_code_, size_.codes);
    std::memcpy(wanted.request->destination + size_.codes, bytes + patch_.shape().size.codes, size_.params);
    wanted.request->state = row_state::filled;
  }

  void deliver(std::size_t read, const std::byte* bytes) override { fill(wanted_[read], bytes); }

  [[nodiscard]] std::string place_of(std::size_t read) const override {
    return concat("row ", wanted_[read].request->row, " at byte ", wanted_[read].slot.offset);
  }

  const table_patch& patch_;
  std::size_t first_code_;
  row_size size_;
  epochs::reader reading_;
  session_scratch scratch_;
  block_reader* reader_;
  bool defers_queue_;
  std::size_t most_requests_ = 0;
  wanted_slot* wanted_ = nullptr;  ///< By read.
};

}  // namespace embshard::detail
