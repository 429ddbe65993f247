// Stands between the library and the system, in a program that is linked with --wrap for each call.
#pragma once

#include <array>
#include <functional>
#include <string_view>

namespace testing {

struct system_call {
  std::string_view name;  ///< That of libc or, for Linux AIO, of the kernel.
  std::array<long, 6> arguments;
  long (*real)(const system_call&);

  /// Makes the call, with whatever arguments it now has. A failure is the negated error number.
  long operator()() const { return real(*this); }

  template <class T>
  [[nodiscard]] T* pointer(std::size_t index) const {
    return reinterpret_cast<T*>(arguments[index]);  // NOLINT(performance-no-int-to-ptr)
  }
  [[nodiscard]] int descriptor() const { return static_cast<int>(arguments[0]); }
  /// The kernel's number for a call that goes round libc, and otherwise -1.
  [[nodiscard]] long number() const { return arguments[5]; }
};

/// While it lives, `handler` decides what each call does. Calls that the handler makes itself go straight through.
class intercepted {
 public:
  explicit intercepted(std::function<long(system_call&)> handler);
  intercepted(const intercepted&) = delete;
  intercepted& operator=(const intercepted&) = delete;
  ~intercepted();
};

}  // namespace testing
