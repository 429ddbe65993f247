// Compiled with -ffast-math, which may cost the last bits of a result but must not spoil an encoder's rounding.
#include <cmath>
#include <vector>

#include "embshard/precision/row_format.hpp"
#include "embshard/precision/tight.hpp"

int main() try {
  const embshard::row_format format = embshard::format_of<embshard::int4_tight>();
  std::vector<float> row(128), decoded(128);
  for (std::size_t i = 0; i < row.size(); ++i) row[i] = std::sin(static_cast<float>(i));
  std::vector<std::byte> codes(64);
  format.encode(row, codes.data(), nullptr);
  format.decode({codes.data(), nullptr}, decoded);
  for (std::size_t i = 0; i < row.size(); ++i) {
    if (std::abs(decoded[i] - row[i]) > 0.2F) return 1;
  }
} catch (...) {
  return 1;
}
