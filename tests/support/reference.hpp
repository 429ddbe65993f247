// Lookups done the slow way, with none of the library's code: once in float64, and once in the documented
// order of FP32 operations.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace testing {

/// The value of a sign, an exponent and a mantissa, with subnormals but no infinity or NaN.
inline float small_float(unsigned bits, int exponent_bits, int mantissa_bits, int bias) {
  const auto mantissa = static_cast<int>(bits % (1U << mantissa_bits));
  const auto exponent = static_cast<int>((bits >> mantissa_bits) % (1U << exponent_bits));
  const double magnitude = exponent == 0 ? std::ldexp(mantissa, 1 - bias - mantissa_bits)
                                         : std::ldexp(mantissa + (1 << mantissa_bits), exponent - bias - mantissa_bits);
  return static_cast<float>((bits >> (exponent_bits + mantissa_bits)) % 2 != 0 ? -magnitude : magnitude);
}

/// `value` rounded to nearest even in a format of `digits` significant bits.
inline float rounded_to(float value, int digits, int least_exponent, float largest) {
  if (!std::isfinite(value) || value == 0) return value;
  const int unit = std::max(std::ilogb(value), least_exponent) - digits + 1;
  const double nearest = std::ldexp(std::nearbyint(std::ldexp(double{value}, -unit)), unit);
  return std::abs(nearest) > largest ? std::copysign(INFINITY, value) : static_cast<float>(nearest);
}

inline float as_fp16(float value) { return rounded_to(value, 11, -14, 65504); }
inline float as_bf16(float value) { return rounded_to(value, 8, -126, 0x1.fep127F); }

/// One stored value: `scale * code`, plus `bias` in formats that have one.
struct term {
  float code;
  float scale = 1;
  std::optional<float> bias = {};
};

inline float stored_float(const std::string& type, const std::byte* at, std::size_t index) {
  const std::size_t size = type == "fp32" ? 4 : type == "ue8m0" ? 1 : 2;
  unsigned bits = 0;
  std::memcpy(&bits, at + index * size, size);
  if (type == "ue8m0") return std::ldexp(1.0F, static_cast<int>(bits) - 127);
  return type == "fp16" ? small_float(bits, 5, 10, 15) : small_float(bits, 8, type == "fp32" ? 23 : 7, 127);
}

/// The name is fp8_fbgemm_EXPONENTBITS_BIAS, or fp8_e4m3_SCALETYPE with _BLOCK if there are blocks.
inline term parse_fp8(const std::string& name, const std::byte* row, std::size_t dim, std::size_t column) {
  const auto code = static_cast<unsigned>(row[column]);
  if (name.starts_with("fp8_fbgemm"))
    return {small_float(code, name[11] - '0', '7' - name[11], std::stoi(name.substr(13)))};
  const std::size_t end = name.find('_', 9);
  const std::size_t block = end == std::string::npos ? dim : std::stoul(name.substr(end + 1));
  return {small_float(code, 4, 3, 7), stored_float(name.substr(9, end - 9), row + dim, column / block)};
}

/// As docs/file-format.md specifies it, one code at a time.
inline term parse_tight(std::size_t bits, const std::byte* row, std::size_t dim, std::size_t column) {
  const auto code = [&](std::size_t at) {
    return (static_cast<unsigned>(row[at * bits / 8]) >> (at * bits % 8)) % (1U << bits);
  };
  unsigned word = 0;
  for (std::size_t at = column / 128 * 128; at < dim && at / 128 == column / 128; ++at) word ^= code(at) % 2 << at % 16;
  const float scale = std::ldexp(static_cast<float>(16 + word / 64 % 16), static_cast<int>(word / 1024) - 51);
  const auto point = static_cast<float>(word % 64);
  const float zero = bits == 8 ? 4 * point : (point < 62 ? point : point - 64) / 4;
  return {static_cast<float>(code(column)), scale, -zero * scale};
}

/// Reads a column of a row that has its parameters after its codes.
inline term parse_term(const std::string& precision, const std::byte* row, std::size_t dim, std::size_t column) {
  if (precision.starts_with("fp8_")) return parse_fp8(precision, row, dim, column);
  if (!precision.starts_with("int")) return {stored_float(precision, row, column)};
  const auto bits = static_cast<std::size_t>(precision[3] - '0');
  if (precision.ends_with("_tight")) return parse_tight(bits, row, dim, column);
  const auto code = (static_cast<unsigned>(row[column * bits / 8]) >> (column * bits % 8)) % (1U << bits);
  const std::byte* params = row + (dim * bits + 7) / 8;
  const std::string type = precision == "int8" ? "fp32" : "fp16";
  return {static_cast<float>(code), stored_float(type, params, 0), stored_float(type, params, 1)};
}

struct reference_table {
  std::size_t dim;
  std::vector<term> terms;

  using parser = term (*)(const std::byte* row, std::size_t dim, std::size_t column);

  /// `parse` is for a precision that `parse_term` does not know.
  reference_table(const std::string& precision, std::span<const std::byte> packed, std::size_t rows, std::size_t width,
                  parser parse = nullptr);

  [[nodiscard]] const term& at(std::int64_t row, std::size_t column) const {
    return terms[static_cast<std::size_t>(row) * dim + column];
  }
};

enum class operation : std::uint8_t { sum, mean, max, gather };

/// A position of a bag, after the id rules.
struct entry {
  static constexpr std::int64_t skipped = -1;
  static constexpr std::int64_t padding = -2;

  std::int64_t row;
  float weight = 1;
};

/// One output value.
struct expectation {
  float bits = 0;
  double exact = 0;
  double tolerance = 0;  ///< How far from `exact` any order of FP32 operations can be.
};

inline float product(float a, float b) { return static_cast<float>(double{a} * b); }

inline expectation expected_max(const reference_table& table, std::span<const entry> bag, std::size_t column) {
  expectation best;
  bool is_started = false;
  for (const entry& position : bag) {
    if (position.row < 0) continue;
    const term& stored = table.at(position.row, column);
    const float value =
        stored.bias ? std::fma(stored.scale, stored.code, *stored.bias) : product(stored.scale, stored.code);
    const double exact = double{stored.scale} * stored.code + stored.bias.value_or(0);
    if (!is_started || value > best.bits) best = {value, exact, std::abs(exact) * 0x1p-23 + 0x1p-149};
    is_started = true;
  }
  return best;
}

inline expectation expected_sum(const reference_table& table, std::span<const entry> bag, std::size_t column) {
  expectation total;
  for (std::size_t start = 0; start < bag.size(); start += 256) {
    float sum = 0;
    std::optional<float> bias;
    for (const entry& position : bag.subspan(start, std::min<std::size_t>(256, bag.size() - start))) {
      if (position.row < 0) continue;
      const term& stored = table.at(position.row, column);
      sum = std::fma(product(position.weight, stored.scale), stored.code, sum);
      if (stored.bias) bias = std::fma(position.weight, *stored.bias, bias.value_or(0));
      const double scaled = double{stored.scale} * stored.code;
      total.exact += position.weight * (scaled + stored.bias.value_or(0));
      total.tolerance += std::abs(position.weight) * (std::abs(scaled) + std::abs(stored.bias.value_or(0))) + 0x1p-126;
    }
    if (bias) sum += *bias;
    total.bits = start == 0 ? sum : total.bits + sum;
  }
  total.tolerance *= static_cast<double>(bag.size() + 2) * 0x1p-23;
  return total;
}

inline expectation expected(const reference_table& table, std::span<const entry> bag, operation op,
                            std::size_t column) {
  if (op == operation::max || op == operation::gather) return expected_max(table, bag, column);
  const expectation total = expected_sum(table, bag, column);
  float count = 0;
  for (const entry& position : bag) count += position.row != entry::padding ? 1 : 0;
  if (op == operation::sum || count == 0) return total;
  return {total.bits / count, total.exact / count, total.tolerance / count};
}

}  // namespace testing
