// The requests that a cache or a patch passes on to the session behind it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "embshard/core/memory.hpp"
#include "embshard/detail/storage/any_session.hpp"

namespace embshard::detail {

/// Keeps copies of the requests side by side, as a session needs them, and carries their states back.
class forwarded_requests {
 public:
  forwarded_requests(std::unique_ptr<any_session> session, std::pmr::memory_resource* memory)
      : copies_(memory), originals_(memory), session_(std::move(session)) {}

  [[nodiscard]] any_session& session() const { return *session_; }
  [[nodiscard]] std::span<const row_request> requests() const { return {copies_.data(), count_}; }

  void reserve(std::size_t requests) {
    copies_.reserve(requests);
    originals_.reserve(requests);
    session_->reserve(requests);
  }

  void clear() { count_ = reported_ = 0; }

  /// Returns the copy.
  row_request& add(row_request& request) {
    originals_[count_] = &request;
    return copies_[count_++] = request;
  }

  void submit() {
    if (count_ != 0) ending_on_failure([&, this] { session_->submit({copies_.data(), count_}); });
  }

  bool advance(deadline limit) {
    bool is_done = count_ == 0;
    if (!is_done) ending_on_failure([&, this] { is_done = session_->advance(limit); });
    for (; reported_ < count_ && copies_[reported_].state != row_state::pending; ++reported_) report(reported_);
    return is_done;
  }

  void cancel() {
    if (count_ != 0) ending_on_failure([&, this] { session_->cancel(); });
    for (; reported_ < count_; ++reported_) report(reported_);
  }

 private:
  void report(std::size_t index) { originals_[index]->state = copies_[index].state; }

  /// No row of a batch that failed is trusted.
  void ending_on_failure(function_ref<void()> work) {
    try {
      work();
    } catch (...) {
      clear();
      throw;
    }
  }

  buffer<row_request> copies_;
  buffer<row_request*> originals_;
  std::size_t count_ = 0, reported_ = 0;
  std::unique_ptr<any_session> session_;
};

}  // namespace embshard::detail
