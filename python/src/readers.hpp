// An open model, and the readers through which any number of Python threads call it.
#pragma once

#include <sys/resource.h>

#include <atomic>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "arrays.hpp"
#include "embshard/core/thread_pool.hpp"
#include "embshard/open.hpp"
#include "embshard/serving/statistics.hpp"

namespace embshard::python {

/// A model with all that its readers refer to.
struct served_model {
  explicit served_model(std::size_t thread_count) : threads(thread_count) {}

  thread_pool threads;
  std::optional<statistics> counts;
  std::optional<model> opened;

  reader_options options_for(int device) {
    reader_options options{.cpu = {threads}, .stats = counts ? &*counts : nullptr, .device = device};
    if (threads.concurrency() > 1) options.prefetch_threads = threads;
    return options;
  }
};

/// Python's handle of it.
struct model_handle {
  std::shared_ptr<served_model> served;
};

/// With io_uring a reader has a file descriptor, and a model may have more tables than the process may open files. So
/// only so many such readers are kept, in all models together. Any other is made for one call.
class descriptor_share {
 public:
  explicit descriptor_share(std::optional<read_path> path) : has_one_(path && path->backend == io_backend::io_uring) {
    rlimit files{};
    if (has_one_) may_be_kept_ = ++held() <= (getrlimit(RLIMIT_NOFILE, &files) == 0 ? files.rlim_cur / 8 : 0);
  }
  descriptor_share(const descriptor_share&) = delete;
  descriptor_share& operator=(const descriptor_share&) = delete;
  ~descriptor_share() { held() -= has_one_ ? 1 : 0; }

  [[nodiscard]] bool may_be_kept() const { return may_be_kept_; }

 private:
  static std::atomic<std::size_t>& held() {
    static std::atomic<std::size_t> count = 0;
    return count;
  }

  bool has_one_, may_be_kept_ = true;
};

/// Keeps the readers that no call is using. The GIL guards it, so the child of `os.fork` finds it in order, and without
/// the readers that other threads had.
template <class Reader>
class reader_pool {
  struct slot {
    slot(Reader made, int on) : reader(std::move(made)), device(on), descriptor(reader.path()) {}

    Reader reader;
    int device;
    descriptor_share descriptor;
  };

 public:
  reader_pool() = default;
  reader_pool(const reader_pool&) = delete;
  reader_pool& operator=(const reader_pool&) = delete;

  class loan {
   public:
    loan(reader_pool& pool, std::unique_ptr<slot> taken) : pool_(pool), slot_(std::move(taken)) {
      pool_.idle_.reserve(pool_.idle_.size() + pool_.lent_ + 1);  // So that giving it back cannot fail.
      ++pool_.lent_;
    }
    loan(const loan&) = delete;
    loan& operator=(const loan&) = delete;
    ~loan() {
      --pool_.lent_;
      if (slot_->descriptor.may_be_kept()) pool_.idle_.push_back(std::move(slot_));
    }

    Reader& operator*() const { return slot_->reader; }
    Reader* operator->() const { return &slot_->reader; }

   private:
    reader_pool& pool_;
    std::unique_ptr<slot> slot_;
  };

  /// `make` gives a new reader for `device`, if none is idle.
  template <class Make>
  loan borrow(int device, Make make) {
    for (std::size_t i = idle_.size(); i-- != 0;) {
      if (idle_[i]->device != device) continue;
      std::swap(idle_[i], idle_.back());
      std::unique_ptr<slot> taken = std::move(idle_.back());
      idle_.pop_back();
      return {*this, std::move(taken)};
    }
    std::unique_ptr<slot> made;
    {
      const released_gil released;
      made = std::make_unique<slot>(make(), device);
    }
    return {*this, std::move(made)};
  }

 private:
  std::vector<std::unique_ptr<slot>> idle_;
  std::size_t lent_ = 0;
};

/// Runs a lookup into device memory, and waits for it, since a bad id shows only then. The reader is left with no fault
/// and no stream for its next caller.
template <class Reader, class Work>
void finish_on(Reader& reader, cuda_stream stream, Work work) {
  std::exception_ptr failure;
  reader.on(stream);
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  try {
    reader.wait();
  } catch (...) {
    if (!failure) failure = std::current_exception();
  }
  reader.on(nullptr);
  if (failure) std::rethrow_exception(failure);
}

/// A batch that is being read, and what its lookup needs to make the result.
struct pending_batch {
  std::shared_ptr<served_model> served;
  prefetched batch;
  nb::object like;
  python::shape rows;      ///< The shape of a table's result, without the dim.
  bool is_matrix = false;  ///< Whether it is pooled, into one row for each bag or sample.

  void check_is_there() const {
    if (!batch) fail(errc::invalid_argument, "this prefetch was already used, or another thread is waiting for it");
  }

  /// Under the GIL, so that only one thread gets it.
  prefetched take() {
    check_is_there();
    return std::move(batch);
  }
};

}  // namespace embshard::python
