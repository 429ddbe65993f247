// Many reads in flight at once: through io_uring, Linux AIO, or one after another.
#pragma once

#ifdef EMBSHARD_WITH_LIBURING
#include <liburing.h>
#endif

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "embshard/core/system.hpp"

namespace embshard {

/// The system interface that reads go through. `automatic` takes the first of the others that works:
/// io_uring needs `EMBSHARD_WITH_LIBURING`, and containers often forbid it.
enum class io_backend : std::uint8_t { automatic, io_uring, linux_aio, pread };

constexpr std::string_view name_of(io_backend backend) {
  constexpr std::string_view names[] = {"automatic", "io_uring", "linux_aio", "pread"};
  return names[static_cast<std::size_t>(backend)];
}

namespace detail {

struct queued_read {
  const system::file* file;
  std::uint64_t offset;
  std::span<std::byte> into;
  std::size_t tag;  ///< Below the queue's depth, and different for all reads in flight.
};

struct finished_read {
  std::size_t tag;
  std::int64_t result;  ///< The bytes read, or a negated error number.
};

/// Every read that is started comes back from `reap` exactly once. One that the system would not take
/// comes back as failed, so callers have one way of retrying.
class read_queue {
 public:
  read_queue() = default;
  read_queue(const read_queue&) = delete;
  read_queue& operator=(const read_queue&) = delete;
  virtual ~read_queue() = default;

  [[nodiscard]] virtual io_backend backend() const = 0;
  virtual void start(std::span<const queued_read> reads) = 0;
  /// Waits for at least one read. `finished` has room for the queue's depth.
  virtual std::size_t reap(finished_read* finished) = 0;
};

class pread_queue final : public read_queue {
 public:
  explicit pread_queue(std::size_t depth) { waiting_.reserve(depth); }

  [[nodiscard]] io_backend backend() const override { return io_backend::pread; }
  void start(std::span<const queued_read> reads) override {
    waiting_.insert(waiting_.end(), reads.begin(), reads.end());
  }

  std::size_t reap(finished_read* finished) override {
    const std::size_t count = waiting_.size();
    for (const queued_read& read : waiting_) *finished++ = {read.tag, read.file->try_read(read.offset, read.into)};
    waiting_.clear();
    return count;
  }

 private:
  std::vector<queued_read> waiting_;
};

#ifdef __linux__
class aio_queue final : public read_queue {
 public:
  explicit aio_queue(std::size_t depth) : blocks_(depth), batch_(depth), events_(depth) {
    refused_.reserve(depth);
    const long result = system::aio_setup(static_cast<unsigned>(depth), context_);
    if (result < 0) system::fail_with(static_cast<int>(-result), "set up", "linux_aio");
  }
  ~aio_queue() override { system::aio_destroy(context_); }

  [[nodiscard]] io_backend backend() const override { return io_backend::linux_aio; }

  void start(std::span<const queued_read> reads) override {
    for (std::size_t i = 0; i < reads.size(); ++i) {
      iocb& block = blocks_[i] = {};
      block.aio_data = reads[i].tag;
      block.aio_lio_opcode = IOCB_CMD_PREAD;
      block.aio_fildes = static_cast<std::uint32_t>(reads[i].file->descriptor());
      block.aio_buf = reinterpret_cast<std::uintptr_t>(reads[i].into.data());
      block.aio_nbytes = reads[i].into.size();
      block.aio_offset = static_cast<std::int64_t>(reads[i].offset);
      batch_[i] = &block;
    }
    for (std::size_t next = 0; next < reads.size();) {
      const long taken = system::aio_submit(context_, {&batch_[next], reads.size() - next});
      if (taken <= 0) refused_.push_back({reads[next].tag, taken});
      next += static_cast<std::size_t>(std::max(taken, 1L));
    }
  }

  std::size_t reap(finished_read* finished) override {
    if (const std::size_t count = refused_.size(); count != 0) {
      std::copy(refused_.begin(), refused_.end(), finished);
      refused_.clear();
      return count;
    }
    const long count = system::aio_wait(context_, events_);
    if (count < 0) system::fail_with(static_cast<int>(-count), "wait for", "linux_aio");
    for (const io_event& event : std::span(events_.data(), static_cast<std::size_t>(count)))
      *finished++ = {event.data, event.res};
    return static_cast<std::size_t>(count);
  }

 private:
  aio_context_t context_ = 0;
  std::vector<iocb> blocks_;
  std::vector<iocb*> batch_;
  std::vector<io_event> events_;
  std::vector<finished_read> refused_;
};
#endif

#ifdef EMBSHARD_WITH_LIBURING
class uring_queue final : public read_queue {
 public:
  explicit uring_queue(std::size_t depth) {
    const int result = io_uring_queue_init(static_cast<unsigned>(depth), &ring_, 0);
    if (result < 0) system::fail_with(-result, "set up", "io_uring");
  }
  ~uring_queue() override { io_uring_queue_exit(&ring_); }

  [[nodiscard]] io_backend backend() const override { return io_backend::io_uring; }

  void start(std::span<const queued_read> reads) override {
    for (const queued_read& read : reads) {
      io_uring_sqe* entry = io_uring_get_sqe(&ring_);  // Never full: it is as deep as there are tags.
      io_uring_prep_read(entry, read.file->descriptor(), read.into.data(), static_cast<unsigned>(read.into.size()),
                         read.offset);
      entry->user_data = read.tag;
    }
    io_uring_submit(&ring_);  // What this leaves in the ring, `reap` submits.
  }

  std::size_t reap(finished_read* finished) override {
    std::size_t count = 0;
    while (true) {
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring_, &done) == 0; io_uring_cqe_seen(&ring_, done)) {
        finished[count++] = {done->user_data, done->res};
      }
      if (count != 0) return count;
      const int result = io_uring_submit_and_wait(&ring_, 1);
      if (result < 0 && result != -EINTR && result != -EAGAIN && result != -EBUSY) {
        system::fail_with(-result, "wait for", "io_uring");
      }
    }
  }

 private:
  io_uring ring_{};
};
#endif

inline std::unique_ptr<read_queue> make_read_queue(io_backend backend, std::size_t depth) {
  if (backend == io_backend::automatic) {
    for (const io_backend candidate : {io_backend::io_uring, io_backend::linux_aio}) {
      try {
        return make_read_queue(candidate, depth);
      } catch (const error&) {
        continue;
      }
    }
    backend = io_backend::pread;
  }
  if (backend == io_backend::pread) return std::make_unique<pread_queue>(depth);
#ifdef __linux__
  if (backend == io_backend::linux_aio) return std::make_unique<aio_queue>(depth);
#endif
#ifdef EMBSHARD_WITH_LIBURING
  if (backend == io_backend::io_uring) return std::make_unique<uring_queue>(depth);
#endif
  fail(errc::unsupported, "this build has no ", name_of(backend));
}

}  // namespace detail
}  // namespace embshard
