// Users' names, made fit for formats that must be UTF-8.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace embshard::detail {

/// The bytes of the character that `text` starts with, or 0 if they are not UTF-8.
inline std::size_t utf8_length(std::string_view text) {
  const auto byte = [&](std::size_t i) -> unsigned {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0;
  };
  const unsigned lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  // These bounds leave out overlong forms, surrogates and what lies past U+10FFFF.
  const unsigned least = lead == 0xe0   ? 0xa0
                         : lead == 0xf0 ? 0x90
                                        : 0x80,
                 most = lead == 0xed   ? 0x9f
                        : lead == 0xf4 ? 0x8f
                                       : 0xbf;
  if (byte(1) < least || byte(1) > most) return 0;
  const std::size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  for (std::size_t i = 2; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
  }
  return length;
}

/// Each stray byte, each control character but a line feed, and each of `reserved` becomes `%XX`. So does a percent
/// sign that could be taken for one of those, which keeps different texts different.
inline std::string as_utf8(std::string_view text, std::string_view reserved = {}) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string valid;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const bool looks_escaped = lead == '%' && text.size() >= 3 && text.substr(1, 2).find_first_not_of(digits) > 1;
    const bool is_escaped = looks_escaped || (lead < 0x20 && lead != '\n') || reserved.find(text[0]) < reserved.size();
    const std::size_t length = is_escaped ? 0 : utf8_length(text);
    if (length == 0) valid += {'%', digits[lead / 16], digits[lead % 16]};
    valid += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return valid;
}

}  // namespace embshard::detail
