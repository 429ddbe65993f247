// Keeps one queue full with the reads of several shards, and owns the buffers that the kernel writes to.
//
// A buffer is reused, or freed, only after its read has come back. So a batch can be given up at any moment.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/memory.hpp"
#include "embshard/detail/storage/read_job.hpp"
#include "embshard/detail/storage/read_queue.hpp"

namespace embshard::detail {

class block_reader {
 public:
  explicit block_reader(read_context& context) : context_(context), buffers_(context.memory, largest_sector) {
    for (const std::size_t depth : {context.io.queue_depth, context.io.prefetch_depth}) {
      if (depth == 0 || depth > io_options::max_depth)
        fail(errc::invalid_argument, "a queue depth is ", depth, ", but must be 1 to ", io_options::max_depth);
    }
  }

  block_reader(const block_reader&) = delete;
  block_reader& operator=(const block_reader&) = delete;
  ~block_reader() {
    try {
      drain();
    } catch (...) {
      buffers_.leak();
    }
  }

  /// Announces a shard that makes up to `reads` reads of up to `bytes`.
  void expect(std::uint64_t reads, std::size_t bytes, std::size_t alignment, bool is_direct) {
    most_reads_ = std::min(most_reads_ + std::min(reads, io_options::max_depth), io_options::max_depth);
    most_bytes_ = std::max(most_bytes_, bytes);
    alignment_ = std::max(alignment_, alignment);
    is_direct_ &= is_direct;
    jobs_.reserve(++shards_);
    is_prepared_ = false;
  }

  /// Announces that a batch may make `more` reads than so far.
  void expect_in_a_batch(std::size_t more) { batch_reads_ += more; }

  /// Makes the queue and the buffers for what has been announced. That of a prefetch grows with its batches.
  void prepare() {
    const std::size_t wanted = std::min({most_reads_, std::max(std::bit_ceil(batch_reads_), context_.io.queue_depth),
                                         ceil_div(most_buffer_bytes, round_up(most_bytes_, alignment_))});
    const bool can_grow = is_prepared_ && context_.state.is_for_prefetches &&
                          queue_->backend() == io_backend::io_uring && idle_.size() == slots_.size();
    if (is_prepared_ && !(can_grow && std::min(wanted, context_.io.prefetch_depth) > slots_.size())) return;
    is_prepared_ = false;
    drain();
    slot_bytes_ = round_up(most_bytes_, alignment_);
    queue_ = make_read_queue(context_.io.backend, context_, wanted);
    buffers_.reserve(queue_->depth() * slot_bytes_);
    starting_.reserve(queue_->depth());
    idle_.reserve(queue_->depth());
    slots_.assign(queue_->depth(), {});
    idle_.clear();
    for (std::size_t tag = slots_.size(); tag-- > 0;) idle_.push_back(tag);
    context_.state.path = {queue_->backend(), is_direct_};
    is_prepared_ = true;
  }

  /// `reads` stay valid until the job is done or cancelled.
  void start(read_job& job, std::span<const planned_read> reads) {
    // Reads that were given up keep their slots until they are reaped.
    if (idle_.size() + wanted_in_flight_ != slots_.size()) reap(0, at_once);
    prepare();
    job.reads_ = reads;
    job.started_ = 0;
    job.left_ = reads.size();
    job.failure_ = nullptr;
    if (!reads.empty()) jobs_.push_back(&job);
    refill(context_.state.is_for_prefetches);
  }

  /// Moves all jobs on. Returns whether this one is done, and throws what it has met.
  bool advance(read_job& job, deadline limit) {
    if (job.left_ != 0) {
      // Waiting for several at once spares system calls, and leaves the drive enough to do.
      const std::size_t least = std::max<std::size_t>(std::min(wanted_in_flight_, context_.io.queue_depth) / 4, 1);
      try {
        reap(limit == at_once ? 0 : least, limit);
      } catch (...) {
        cancel(job);
        throw;
      }
      if (limit == at_once || !has_passed(limit)) refill(context_.state.is_for_prefetches && limit == at_once);
    }
    if (job.failure_) std::rethrow_exception(std::exchange(job.failure_, nullptr));
    return job.left_ == 0;
  }

  /// Waits for nothing.
  void cancel(read_job& job) noexcept {
    if (job.left_ == 0) return;
    disown(job);
    queue_->withdraw([&, this](std::size_t tag) { return slots_[tag].job == nullptr; });
  }

 private:
  static constexpr std::size_t most_buffer_bytes = std::size_t{16} << 20;
  static constexpr unsigned most_attempts = 3;

  struct slot {
    read_job* job = nullptr;  ///< Null while it is idle, or in flight for a batch that was given up.
    std::size_t read = 0;
    unsigned attempts = 0;
  };

  void disown(read_job& job) noexcept {
    job.left_ = 0;
    std::erase(jobs_, &job);
    for (slot& held : slots_) {
      if (held.job != &job) continue;
      held.job = nullptr;
      --wanted_in_flight_;
    }
  }

  [[nodiscard]] queued_read queued(std::size_t tag) const {
    const planned_read& read = slots_[tag].job->reads_[slots_[tag].read];
    return {read.file, read.offset, {&buffers_[tag * slot_bytes_], read.bytes}, tag};
  }

  /// The job that is least far along goes next, so that all drives stay busy and the first bags finish first.
  void refill(bool in_background) {
    const auto is_behind = [](const read_job* a, const read_job* b) {
      return a->started_ * b->reads_.size() < b->started_ * a->reads_.size();
    };
    for (; !idle_.empty() && !jobs_.empty(); idle_.pop_back(), ++wanted_in_flight_) {
      const auto next = std::min_element(jobs_.begin(), jobs_.end(), is_behind);
      read_job& job = **next;
      slots_[idle_.back()] = {&job, job.started_++, 1};
      starting_.push_back(queued(idle_.back()));
      if (job.started_ == job.reads_.size()) jobs_.erase(next);
    }
    start_queued(in_background);
  }

  void start_queued(bool in_background) {
    if (!starting_.empty()) queue_->start(starting_, in_background);
    starting_.clear();
  }

  void reap(std::size_t least, deadline limit) {
    queue_->reap(idle_.size() == slots_.size() ? 0 : least, limit,
                 [&, this](const finished_read& read) { take(read); });
    start_queued(false);
  }

  void take(const finished_read& read) {
    slot& held = slots_[read.tag];
    if (read_job* job = held.job) {
      try {
        if (!is_whole(read)) return starting_.push_back(queued(read.tag));
        job->deliver(held.read, &buffers_[read.tag * slot_bytes_]);
        --job->left_;
        --wanted_in_flight_;
        held.job = nullptr;
      } catch (...) {
        job->failure_ = std::current_exception();
        disown(*job);
      }
    }
    idle_.push_back(read.tag);
  }

  /// False for a read that is to be queued again. One that stays short or interrupted is finished the plain way.
  bool is_whole(const finished_read& read) {
    slot& held = slots_[read.tag];
    const planned_read& plan = held.job->reads_[held.read];
    const auto refuse = [&](errc code, const std::string& cause) {
      fail(code, "cannot read ", held.job->place_of(held.read), " of '", plan.file->path(), "': ", cause);
    };
    // io_uring cancels the reads of a thread that ends.
    const auto is_passing = [](std::int64_t result) {
      return result == -EAGAIN || result == -EINTR || result == -ECANCELED;
    };
    std::int64_t result = read.result;
    if (result >= plan.needed) return true;
    if ((result >= 0 || is_passing(result)) && held.attempts++ < most_attempts) return false;
    for (std::size_t done = 0, misses = 0; result > 0 || (is_passing(result) && misses++ < 100);) {
      result = plan.file->try_read(plan.offset + done, queued(read.tag).into.subspan(done));
      done += static_cast<std::size_t>(std::max<std::int64_t>(result, 0));
      if (done >= plan.needed) return true;
      if (plan.file->size() < plan.offset + plan.needed) result = 0;
    }
    if (result == 0) refuse(errc::bad_file, concat("the file is truncated to ", plan.file->size(), " bytes"));
    refuse(errc::io, std::generic_category().message(static_cast<int>(-result)));
    return false;
  }

  void drain() {
    while (idle_.size() != slots_.size()) reap(1, no_deadline);
  }

  read_context& context_;
  std::size_t shards_ = 0, most_reads_ = 0, batch_reads_ = 0, most_bytes_ = 1, alignment_ = 64;
  bool is_direct_ = true;
  bool is_prepared_ = false;

  std::size_t slot_bytes_ = 0;
  std::size_t wanted_in_flight_ = 0;
  std::vector<slot> slots_;
  std::vector<std::size_t> idle_;
  std::vector<read_job*> jobs_;  ///< Those with reads yet to start.
  std::vector<queued_read> starting_;
  buffer<std::byte> buffers_;
  std::unique_ptr<read_queue> queue_;
};

}  // namespace embshard::detail
