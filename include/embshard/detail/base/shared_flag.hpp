// A flag that several threads may raise.
#pragma once

namespace embshard::detail {

/// It orders nothing. Unlike a `std::atomic`, it can be copied while no other thread uses it.
class shared_flag {
 public:
  [[nodiscard]] bool is_raised() const { return __atomic_load_n(&is_raised_, __ATOMIC_RELAXED); }
  /// Returns true to the one caller who raised it.
  bool raise() { return !is_raised() && !__atomic_exchange_n(&is_raised_, true, __ATOMIC_RELAXED); }

 private:
  bool is_raised_ = false;
};

}  // namespace embshard::detail
