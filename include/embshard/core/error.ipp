// The definitions for error.hpp.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>

#include "embshard/core/error.hpp"

namespace embshard::detail {

[[gnu::cold, gnu::noinline]] EMBSHARD_INLINE std::string joined(std::initializer_list<text_part> parts) {
  std::string text;
  for (const text_part& part : parts) {
    text += part.text;
    if (part.is_number)
      text += part.is_signed ? std::to_string(static_cast<std::int64_t>(part.number)) : std::to_string(part.number);
  }
  return text;
}

[[gnu::cold, gnu::noinline]] EMBSHARD_INLINE void throw_error(errc code, std::initializer_list<text_part> parts) {
  throw error(code, joined(parts));
}

}  // namespace embshard::detail
