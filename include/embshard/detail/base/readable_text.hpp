// Sizes, times and names as people read them.
#pragma once

#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>

namespace embshard::detail {

/// Three digits, and the unit that suits them.
inline std::string in_units(double value, double step, std::initializer_list<const char*> units) {
  const char* const* unit = units.begin();
  for (; value >= 999.5 && unit + 1 != units.end(); ++unit) value /= step;
  char text[48];
  std::snprintf(text, sizeof(text), "%.3g %s", value, *unit);
  return text;
}

inline std::string bytes_text(std::uint64_t bytes) {
  return in_units(static_cast<double>(bytes), 1024, {"B", "KiB", "MiB", "GiB", "TiB", "PiB"});
}
inline std::string time_text(double nanoseconds) { return in_units(nanoseconds, 1000, {"ns", "us", "ms", "s"}); }

/// `text` with its control characters spelled out, so that a name from a file cannot break a line.
inline std::string printable(const std::string& text) {
  std::string shown;
  for (const char letter : text) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte >= ' ' && byte != 0x7f) {
      shown += letter;
    } else {
      shown += {'\\', 'x', "0123456789abcdef"[byte / 16], "0123456789abcdef"[byte % 16]};
    }
  }
  return shown;
}

}  // namespace embshard::detail
