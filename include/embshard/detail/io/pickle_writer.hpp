// Writes the part of Python's pickle protocol 2 that is plain data.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "embshard/detail/base/function_ref.hpp"

namespace embshard::detail {

class pickle_writer {
 public:
  void value(std::uint64_t number) {
    count_item();
    // LONG1 is signed, and readers that are not Python know BININT better.
    if (number >> 31 == 0) return little_endian("J", number, 4);
    little_endian(number >> 63 == 0 ? "\x8a\x08" : "\x8a\x09", number, 8);
    if (number >> 63 != 0) bytes_ += '\0';
  }

  /// `text` must be UTF-8.
  void value(std::string_view text) {
    count_item();
    little_endian("X", text.size(), 4);
    bytes_ += text;
  }

  void list(function_ref<void()> items) { enclosed("](", items, {'e', batch_size}); }
  void tuple(function_ref<void()> items) { enclosed("(", items, {'t'}); }
  /// `entries` writes keys and values in turn.
  void dictionary(function_ref<void()> entries) { enclosed("}(", entries, {'u', 2 * batch_size}); }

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
  /// As Python's own pickler has it. The viewer's JavaScript passes a batch as the arguments of one call.
  static constexpr std::size_t batch_size = 1000;

  struct batch {
    char end = 0;  ///< The opcode that takes the items since the last mark.
    std::size_t room = SIZE_MAX;
    std::size_t items = 0;
  };

  /// Starts another batch if the open one is full.
  void count_item() {
    if (open_.items == open_.room) {
      bytes_ += {open_.end, '('};
      open_.items = 0;
    }
    ++open_.items;
  }

  void little_endian(std::string_view opcode, std::uint64_t number, std::size_t bytes) {
    bytes_ += opcode;
    for (std::size_t i = 0; i < bytes; ++i) bytes_ += static_cast<char>(number >> 8 * i);
  }

  void enclosed(std::string_view start, function_ref<void()> inside, batch first) {
    count_item();
    const batch outer = std::exchange(open_, first);
    bytes_ += start;
    inside();
    bytes_ += std::exchange(open_, outer).end;
  }

  std::string bytes_ = "\x80\x02";
  batch open_;
};

}  // namespace embshard::detail
