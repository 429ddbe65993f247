// Tells the child of a `fork` whether another thread was in the middle of changing a live model.
#pragma once

#include <cstddef>
#include <mutex>

#include "embshard/core/error.hpp"
#include "embshard/detail/os/fork.hpp"

namespace embshard::detail {

/// Such a call may take minutes, so a fork cannot wait for it. In the child it never ends, and holds its locks for
/// good.
class call_count {
 public:
  /// Counts a call for as long as it lasts. Throws if another was cut off.
  class call {
   public:
    explicit call(call_count& count) : count_(count) {
      const std::scoped_lock lock(count_.mutex_);
      if (count_.has_orphans())
        fail(errc::unsupported,
             "another thread was changing the live collection at the fork, so the child can only look it up");
      count_.caller_ = {};
      ++count_.calls_;
    }
    call(const call&) = delete;
    call& operator=(const call&) = delete;
    ~call() {
      const std::scoped_lock lock(count_.mutex_);
      --count_.calls_;
    }

   private:
    call_count& count_;
  };

  /// For when no thread of this process can begin a call.
  [[nodiscard]] bool has_orphans() const { return calls_ != 0 && caller_.is_inherited(); }

 private:
  system::fork_safe_mutex mutex_;
  system::process_mark caller_;
  std::size_t calls_ = 0;
};

}  // namespace embshard::detail
