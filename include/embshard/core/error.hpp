// The one exception type of the library.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include "embshard/core/config.hpp"

// The missing file stops the compiler, as in config.hpp.
#if !defined(__cpp_exceptions) && !defined(__CUDA_ARCH__)
#error "embshard needs exceptions: compile this file with -fexceptions, as examples/no_exceptions shows"
#include <stopping here, see the message above>
#endif

namespace embshard {

/// What went wrong, for callers that react to some failures and not to others.
enum class errc {
  invalid_argument,  ///< The call contradicts itself or passes a stated limit.
  bad_id,            ///< An id names no row.
  bad_offsets,       ///< Offsets or lengths do not describe the ids.
  size_mismatch,     ///< A buffer has another size than the call needs.
  bad_value,         ///< A row cannot be stored in the chosen precision.
  bad_plan,          ///< Shards leave a gap, overlap, or name a tier that is not there.
  not_found,         ///< A file, a tensor or a key is missing.
  bad_file,          ///< A file is foreign, truncated or damaged.
  unsupported,       ///< The input is valid, but this version or machine cannot serve it.
  io,                ///< The operating system refused a file operation.
  busy,              ///< Another writer has the file's lock.
  timed_out,         ///< A deadline passed before rows were read, or before readers made room.
  out_of_memory,     ///< A memory resource refused an allocation.
  device,            ///< There is no GPU, or a CUDA call failed.
};

/// Returns the name of an error code, such as "bad_id".
constexpr std::string_view name_of(errc code) {
  constexpr std::string_view names[] = {
      "invalid_argument", "bad_id",      "bad_offsets", "size_mismatch", "bad_value", "bad_plan",      "not_found",
      "bad_file",         "unsupported", "io",          "busy",          "timed_out", "out_of_memory", "device"};
  return names[static_cast<std::size_t>(code)];
}

/// Thrown by every failing call. The object that threw stays usable.
class error : public std::runtime_error {
 public:
  /// A storage or a precision of your own throws these too. A NUL in `message` becomes `\\x00`, so `what()` is whole.
  error(errc code, const std::string& message) : std::runtime_error(without_nuls(message)), code_(code) {}

  /// The kind of failure. `what()` names its cause.
  [[nodiscard]] errc code() const noexcept { return code_; }

 private:
  [[gnu::cold]] static std::string without_nuls(std::string_view message) {
    std::string text;
    for (const char& letter : message) text += letter == '\0' ? "\\x00" : std::string_view(&letter, 1);
    return text;
  }

  errc code_;
};

namespace detail {

inline constexpr std::size_t errc_count = static_cast<std::size_t>(errc::device) + 1;

/// The code that stands for the exception being handled.
inline errc current_errc() noexcept {
  try {
    throw;
  } catch (const error& cause) {
    return cause.code();
  } catch (const std::bad_alloc&) {
    return errc::out_of_memory;
  } catch (...) {
    return errc::io;
  }
}

/// A string or an integer in a message. One type for all, so that messages share their code.
struct text_part {
  text_part(const char* words) : text(words) {}
  text_part(std::string_view words) : text(words) {}
  text_part(const std::string& words) : text(words) {}
  template <std::integral T>
  text_part(T value) : number(static_cast<std::uint64_t>(value)), is_number(true), is_signed(std::signed_integral<T>) {}

  std::string_view text;
  std::uint64_t number = 0;
  bool is_number = false;
  bool is_signed = false;
};

[[gnu::cold]] std::string joined(std::initializer_list<text_part> parts);

[[noreturn, gnu::cold]] void throw_error(errc code, std::initializer_list<text_part> parts);

/// Joins strings and integers.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return joined({parts...});
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(errc code, const Parts&... parts) {
  throw_error(code, {parts...});
}

/// Runs `work`, and puts the table's name in front of any error from it.
template <class Work>
decltype(auto) naming_table(std::string_view name, Work&& work) {
  try {
    return work();
  } catch (const error& cause) {
    const error start(cause.code(), concat("table '", name, "': "));
    fail(cause.code(), std::string_view(cause.what()).starts_with(start.what()) ? "" : start.what(), cause.what());
  }
}

}  // namespace detail
}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/core/error.ipp"
#endif
