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
#include "embshard/detail/os/fork.hpp"
#include "embshard/detail/storage/read_job.hpp"
#include "embshard/detail/storage/read_queue.hpp"

namespace embshard::detail {

class block_reader {
 public:
  explicit block_reader(read_context& context) : context_(context), buffers_(context.memory, largest_sector) {
    const auto check = [](std::size_t depth, std::size_t most) {
      if (depth == 0 || depth > most)
        fail(errc::invalid_argument, "a queue depth is ", depth, ", but must be 1 to ", most);
    };
    check(context.io.queue_depth, io_options::max_depth);
    check(context.io.prefetch_depth, io_options::max_prefetch_depth);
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
    if (shards_ == jobs_.capacity()) jobs_.reserve(2 * shards_ + 1);
    most_reads_ = std::min(most_reads_ + std::min(reads, most_slots), most_slots);
    most_bytes_ = std::max(most_bytes_, bytes);
    alignment_ = std::max(alignment_, alignment);
    ++shards_;
    buffered_shards_ += is_direct ? 0 : 1;
    is_prepared_ = false;
  }

  /// For a shard that is gone, and had announced so many reads in a batch. The queue stays for the next.
  void forget(bool is_direct, std::size_t batch_reads) noexcept {
    --shards_;
    batch_reads_ -= batch_reads;
    buffered_shards_ -= is_direct ? 0 : 1;
    report_path();
  }

  /// Announces that a batch may make `more` reads than so far.
  void expect_in_a_batch(std::size_t more) { batch_reads_ += more; }

  /// Makes the queue and the buffers for what has been announced, unless those that it has will do. The queue of a
  /// prefetch grows with its batches.
  void prepare() {
    leave_parents_queue();
    const std::size_t slot_bytes = round_up(most_bytes_, alignment_);
    const std::size_t budget = context_.state.is_for_prefetches ? context_.io.prefetch_bytes : lookup_buffer_bytes;
    const std::size_t for_a_batch = std::bit_ceil(std::min<std::size_t>(batch_reads_, most_slots));
    const std::size_t wanted = std::min(
        {most_reads_, std::max(for_a_batch, context_.io.queue_depth), std::max<std::size_t>(budget / slot_bytes, 1)});
    // Destroying a queue of AIO's takes tens of milliseconds, so longer rows only get new buffers if those fit.
    const bool is_too_deep = slot_bytes != slot_bytes_ && slots_.size() * slot_bytes > budget;
    if (slot_bytes_ == 0 || is_too_deep ||
        (idle_.size() == slots_.size() && std::min(wanted, deepest()) > asked_depth_)) {
      make_queue(wanted, slot_bytes);
    } else if (slot_bytes != slot_bytes_) {
      drain();
      slot_bytes_ = 0;  // Until they are there.
      buffers_.reserve(slots_.size() * slot_bytes);
      slot_bytes_ = slot_bytes;
    }
    if (!std::exchange(is_prepared_, true)) report_path();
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
    job.turn_ = jobs_.size();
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
  static constexpr std::size_t lookup_buffer_bytes = std::size_t{16} << 20;
  static constexpr std::size_t most_slots = io_options::max_prefetch_depth;
  static constexpr unsigned most_attempts = 3;
  /// The reads that a lookup may have in flight, even if others hold all of the pool's descriptors.
  static constexpr std::size_t assured_reads = 8;

  struct slot {
    read_job* job = nullptr;  ///< Null while it is idle, or in flight for a batch that was given up.
    std::size_t read = 0;
    unsigned attempts = 0;
    system::held_descriptor descriptor = system::held_descriptor();
    std::uint32_t fork_steps = 0;  ///< When the read was started.
  };

  [[nodiscard]] std::size_t deepest() const {
    const bool is_deep = context_.state.is_for_prefetches && queue_->backend() == io_backend::io_uring;
    return is_deep ? context_.io.prefetch_depth : context_.io.queue_depth;
  }

  void make_queue(std::size_t depth, std::size_t slot_bytes) {
    drain();
    slot_bytes_ = 0;  // Until all is there.
    queue_ = make_read_queue(context_.io.backend, context_, depth);
    buffers_.reserve(queue_->depth() * slot_bytes);
    starting_.reserve(queue_->depth());
    idle_.reserve(queue_->depth());
    slots_.resize(queue_->depth());
    idle_.clear();
    for (std::size_t tag = slots_.size(); tag-- > 0;) idle_.push_back(tag);
    slot_bytes_ = slot_bytes;
    asked_depth_ = depth;
  }

  /// In the child of a `fork`, the ring is still the parent's, and so are the results of the reads in flight. They are
  /// repeated the plain way, until `prepare` finds the queue idle and makes another.
  void leave_parents_queue() {
    if (!owner_.is_inherited()) [[likely]]
      return;
    if (queue_ != nullptr) {
      auto plain = std::make_unique<pread_queue>(slots_.size(), context_.threads);
      std::vector<bool> is_idle(slots_.size());
      for (const std::size_t tag : idle_) is_idle[tag] = true;
      for (std::size_t tag = 0; tag < slots_.size(); ++tag) {
        if (!is_idle[tag]) plain->finish(tag, -ECANCELED);
      }
      queue_ = std::move(plain);
    }
    asked_depth_ = 0, is_prepared_ = false, owner_ = {};
  }

  /// Before Linux 6.5, a direct read that is in flight at a `fork` may land in the child's copy of its buffer alone.
  [[nodiscard]] bool has_met_fork(slot& held) const {
    const std::uint32_t now = forks_.steps();
    return std::exchange(held.fork_steps, now) != now || now % 2 != 0;
  }

  void report_path() noexcept {
    context_.state.path.reset();
    if (queue_ != nullptr && shards_ != 0) context_.state.path = {queue_->backend(), buffered_shards_ == 0};
  }

  /// For a job whose reads have all started, or are not to.
  void end_turns(const read_job& job) noexcept {
    jobs_.back()->turn_ = job.turn_;
    jobs_[job.turn_] = jobs_.back();
    jobs_.pop_back();
  }

  void disown(read_job& job) noexcept {
    job.left_ = 0;
    if (job.started_ != job.reads_.size()) end_turns(job);
    for (slot& held : slots_) {
      if (held.job != &job) continue;
      held.job = nullptr;
      --wanted_in_flight_;
    }
  }

  [[nodiscard]] queued_read queued(std::size_t tag) const {
    const planned_read& read = slots_[tag].job->reads_[slots_[tag].read];
    return {slots_[tag].descriptor.number(), read.offset, {&buffers_[tag * slot_bytes_], read.bytes}, tag};
  }

  /// Jobs take turns, so that all drives stay busy and the first bags finish first.
  void refill(bool in_background) {
    for (; !idle_.empty() && !jobs_.empty(); idle_.pop_back(), ++wanted_in_flight_) {
      turn_ = turn_ + 1 < jobs_.size() ? turn_ + 1 : 0;
      read_job& job = *jobs_[turn_];
      const bool is_assured = !context_.state.is_for_prefetches && wanted_in_flight_ < assured_reads;
      system::held_descriptor descriptor = job.reads_[job.started_].file->try_hold(is_assured);
      // The reads in flight will give descriptors back.
      if (descriptor.error() == EAGAIN && wanted_in_flight_ != 0) break;
      if (descriptor.error() == 0) {
        slots_[idle_.back()] = {&job, job.started_++, 1, std::move(descriptor), forks_.steps()};
        starting_.push_back(queued(idle_.back()));
      } else {
        // `is_whole` will read it the plain way, or say why it cannot.
        slots_[idle_.back()] = {&job, job.started_++, most_attempts};
        queue_->finish(idle_.back(), -EAGAIN);
      }
      if (job.started_ == job.reads_.size()) end_turns(job);
    }
    start_queued(in_background);
  }

  void start_queued(bool in_background) {
    if (!starting_.empty()) queue_->start(starting_, in_background);
    starting_.clear();
  }

  void reap(std::size_t least, deadline limit) {
    leave_parents_queue();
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
    held.descriptor = system::held_descriptor();
    idle_.push_back(read.tag);
  }

  /// False for a read that is to be queued again. One that stays short or interrupted is finished the plain way.
  bool is_whole(const finished_read& read) {
    slot& held = slots_[read.tag];
    const planned_read& plan = held.job->reads_[held.read];
    const auto refuse = [&](errc code, const std::string& cause) {
      fail(code, "cannot read ", held.job->place_of(held.read), " of '", plan.file->path(), "': ", cause);
    };
    // io_uring cancels the reads of a thread that ends, or finds that it has no memory left to copy them to.
    const auto is_passing = [](std::int64_t result) {
      return result == -EAGAIN || result == -EINTR || result == -ECANCELED || result == -EFAULT;
    };
    std::int64_t result = has_met_fork(held) ? -ECANCELED : read.result;
    if (result >= plan.needed) return true;
    if ((result >= 0 || is_passing(result)) && held.attempts++ < most_attempts) return false;
    for (std::size_t done = 0, misses = 0; result > 0 || (is_passing(result) && misses++ < 100);) {
      result = plan.file->try_read(plan.offset + done, queued(read.tag).into.subspan(done));
      done += static_cast<std::size_t>(std::max<std::int64_t>(result, 0));
      if (done >= plan.needed) return true;
      if (result != -system::file_has_changed && plan.file->size() < plan.offset + plan.needed) result = 0;
    }
    if (result == 0) refuse(errc::bad_file, concat("the file is truncated to ", plan.file->size(), " bytes"));
    if (result == -system::file_is_gone || result == -system::file_has_changed)
      system::fail_with(static_cast<int>(-result), "read", plan.file->path());
    refuse(errc::io, std::generic_category().message(static_cast<int>(-result)));
    return false;
  }

  void drain() {
    while (idle_.size() != slots_.size()) reap(1, no_deadline);
  }

  read_context& context_;
  const system::fork_gate& forks_ = system::fork_gate::of_process();
  system::process_mark owner_;
  std::size_t shards_ = 0, buffered_shards_ = 0, most_reads_ = 0, batch_reads_ = 0, most_bytes_ = 1, alignment_ = 64;
  bool is_prepared_ = false;

  std::size_t slot_bytes_ = 0;
  std::size_t asked_depth_ = 0;  ///< The queue may have less.
  std::size_t wanted_in_flight_ = 0;
  std::vector<slot> slots_;
  std::vector<std::size_t> idle_;
  std::vector<read_job*> jobs_;  ///< Those with reads yet to start.
  std::size_t turn_ = 0;
  std::vector<queued_read> starting_;
  buffer<std::byte> buffers_;
  std::unique_ptr<read_queue> queue_;
};

}  // namespace embshard::detail
