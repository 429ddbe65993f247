// Keeps a reader on the current version of a live model. That of a fixed one pays a test of one pointer.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "embshard/detail/engine/versions.hpp"

namespace embshard::detail {

/// `Reader` is bound to one load of the model, and has `engines()` and `wait()`.
template <class Reader>
class versioned_reader {
 public:
  std::unique_ptr<Reader> bound;
  std::optional<version_pin> pin;
  std::uint64_t version = 0;  ///< Of the last lookup.

  versioned_reader() = default;
  versioned_reader(const versioned_reader&) = delete;
  versioned_reader& operator=(const versioned_reader&) = delete;
  ~versioned_reader() {
    if (pin) pin->leave();
  }

  [[nodiscard]] version_pin* pin_or_null() { return pin ? &*pin : nullptr; }

  /// What the old reader's GPU has found is kept for the next `wait`.
  void rebind(std::unique_ptr<Reader> next) {
    std::vector<const engine*> engines = next->engines();
    try {
      if (bound != nullptr) add_to(carried_, bound->wait());
    } catch (...) {
      if (!fault_) fault_ = std::current_exception();
    }
    pin->watch(std::move(engines));
    bound = std::move(next);
  }

  lookup_result wait() {
    lookup_result total = std::exchange(carried_, {});
    const std::exception_ptr earlier = std::exchange(fault_, nullptr);
    add_to(total, bound->wait());
    if (earlier) std::rethrow_exception(earlier);
    return stamped(total);
  }

  [[nodiscard]] lookup_result stamped(lookup_result result) const {
    result.version = version;
    return result;
  }

 private:
  lookup_result carried_;
  std::exception_ptr fault_;
};

}  // namespace embshard::detail
