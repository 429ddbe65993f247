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

/// Each stray byte, and each control character but a line feed, becomes `%XX`.
inline std::string as_utf8(std::string_view text) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  std::string valid;
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t length = lead < 0x20 && lead != '\n' ? 0 : utf8_length(text);
    if (length == 0) valid += {'%', digits[lead / 16], digits[lead % 16]};
    valid += text.substr(0, length);
    text.remove_prefix(length == 0 ? 1 : length);
  }
  return valid;
}

}  // namespace embshard::detail
