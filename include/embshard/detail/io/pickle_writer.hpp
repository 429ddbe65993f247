// Writes the part of Python's pickle protocol 2 that is plain data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "embshard/detail/base/function_ref.hpp"
#include "embshard/detail/base/text.hpp"

namespace embshard::detail {

class pickle_writer {
 public:
  void value(std::uint64_t number) {
    // LONG1 is signed, and readers that are not Python know BININT better.
    if (number >> 31 == 0) return little_endian("J", number, 4);
    little_endian(number >> 63 == 0 ? "\x8a\x08" : "\x8a\x09", number, 8);
    if (number >> 63 != 0) bytes_ += '\0';
  }

  void value(std::string_view text) {
    const std::string valid = as_utf8(text);
    little_endian("X", valid.size(), 4);
    bytes_ += valid;
  }

  void list(function_ref<void()> items) { enclosed("](", items, 'e'); }
  void tuple(function_ref<void()> items) { enclosed("(", items, 't'); }
  /// `entries` writes keys and values in turn.
  void dictionary(function_ref<void()> entries) { enclosed("}(", entries, 'u'); }

  template <class T>
  void entry(std::string_view key, const T& item) {
    value(key);
    value(item);
  }

  void list_entry(std::string_view key, function_ref<void()> items) {
    value(key);
    list(items);
  }

  [[nodiscard]] std::string finished() const { return bytes_ + '.'; }

 private:
  void little_endian(std::string_view opcode, std::uint64_t number, std::size_t bytes) {
    bytes_ += opcode;
    for (std::size_t i = 0; i < bytes; ++i) bytes_ += static_cast<char>(number >> 8 * i);
  }

  void enclosed(std::string_view start, function_ref<void()> inside, char end) {
    bytes_ += start;
    inside();
    bytes_ += end;
  }

  std::string bytes_ = "\x80\x02";
};

}  // namespace embshard::detail
