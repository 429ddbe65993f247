// Whether the rows of a source look as a quantizer would have written them. Bytes that are read in a wrong layout
// still decode, so this is the only sign of one.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "embshard/precision/integer.hpp"
#include "embshard/serving/matrix_source.hpp"

namespace embshard::detail {

inline bool has_scale_and_bias(const row_format& format) {
  return format.name == "int8" || format.name == "int8_half" || format.name == "int4" || format.name == "int2";
}

/// A row of a format that `has_scale_and_bias`.
class sampled_row {
 public:
  sampled_row(const matrix_source& source, std::uint64_t row)
      : top_(static_cast<float>((1U << source.format.bits) - 1)), least_code_(top_), values_(source.dim) {
    const row_size size = source.format.size(source.dim);
    std::vector<std::byte> bytes(size.total());
    source.read(row, bytes);
    const std::byte* params = &bytes[size.codes];
    const bool is_half = size.params == sizeof(affine<float16>);
    scale_ = is_half ? static_cast<float>(load_unaligned<float16>(params)) : load_unaligned<float>(params);
    bias_ = is_half ? static_cast<float>(load_unaligned<float16>(params + 2)) : load_unaligned<float>(params + 4);
    for (std::size_t column = 0; column < source.dim; ++column) {
      const std::size_t bit = column * source.format.bits;
      const auto code =
          static_cast<float>(static_cast<unsigned>(bytes[bit / 8]) >> bit % 8 & static_cast<unsigned>(top_));
      least_code_ = std::min(least_code_, code);
      greatest_code_ = std::max(greatest_code_, code);
      values_[column] = std::fma(scale_, code, bias_);
    }
  }

  /// A scale is slightly negative if the bias of a nearly constant row was rounded up past its greatest value.
  [[nodiscard]] bool is_possible() const {
    return is_finite(scale_) && is_finite(bias_) && -scale_ * top_ <= std::abs(bias_) * 0x1p-10F;
  }

  /// How many marks of a quantized embedding it has. Codes that are read as a scale and a bias seldom have them all.
  [[nodiscard]] int marks() const {
    constexpr int all = 6;
    // Quantizers give a constant row the scale 1, and those of 8 bits may give it 0.
    if (greatest_code_ == 0) return scale_ == 1 || (scale_ == 0 && (top_ == 255 || bias_ == 0)) ? all : 0;
    const float range = scale_ * top_, bias = std::abs(bias_);
    if (range == 0) return 0;
    const bool is_centred = bias_ < 0 && bias > range / 8 && bias < range;
    return (least_code_ == 0 ? 1 : 0) + (greatest_code_ == top_ ? 1 : 0) + (is_centred ? 1 : 0) +
           (bias < 8 * range ? 1 : 0) + (bias == 0 || bias > range / 64 ? 1 : 0) +
           (range > 0x1p-14F && range < 64 ? 1 : 0);
  }

  [[nodiscard]] bool has_several_codes() const { return least_code_ != greatest_code_; }
  [[nodiscard]] std::pair<float, float> params() const { return {scale_, bias_}; }

  /// In the columns that both have. The FP16 scale and bias of a row of zeros read as a subnormal FP32 bias.
  [[nodiscard]] bool agrees_with(const sampled_row& other) const {
    for (std::size_t column = 0; column < std::min(values_.size(), other.values_.size()); ++column) {
      if (!(std::abs(values_[column] - other.values_[column]) < std::numeric_limits<float>::min())) return false;
    }
    return true;
  }

 private:
  float top_, least_code_, greatest_code_ = 0, scale_ = 0, bias_ = 0;
  std::vector<float> values_;
};

/// Up to 32 rows, evenly spread.
inline std::vector<std::uint64_t> rows_to_sample(std::uint64_t rows) {
  std::vector<std::uint64_t> chosen(std::min<std::uint64_t>(rows, 32));
  for (std::size_t i = 1; i < chosen.size(); ++i) chosen[i] = (rows - 1) * i / (chosen.size() - 1);
  return chosen;
}

/// The first sampled row whose scale is negative, or whose scale or bias is not finite.
inline std::optional<std::uint64_t> impossible_row(const matrix_source& source) {
  for (const std::uint64_t row : rows_to_sample(source.rows)) {
    if (!sampled_row(source, row).is_possible()) return row;
  }
  return std::nullopt;
}

/// Whether a sampled scale is so small that FP16 holds it only roughly.
inline bool has_a_subnormal_scale(const matrix_source& source) {
  return std::ranges::any_of(rows_to_sample(source.rows), [&](std::uint64_t row) {
    const float scale = sampled_row(source, row).params().first;
    return scale > 0 && scale < 0x1p-14F;
  });
}

/// Whether every sampled scale is 0, though some row has codes to tell apart. The FP32 bias of a table that was BF16,
/// or whose rows start at 0, reads so as an FP16 scale and bias.
inline bool has_only_zero_scales(const matrix_source& source) {
  bool has_codes = false;
  for (const std::uint64_t row : rows_to_sample(source.rows)) {
    const sampled_row sample(source, row);
    if (sample.params().first != 0) return false;
    has_codes = has_codes || sample.has_several_codes();
  }
  return has_codes;
}

/// Up to 32 rows to which two ways of reading the same bytes give different values. A row of zeros has the same in
/// both, so if the sample has only those, the table is searched for others.
inline std::vector<std::uint64_t> telling_rows(const matrix_source& one, const matrix_source& other) {
  std::vector<std::uint64_t> rows = rows_to_sample(one.rows);
  const auto is_same = [&](std::uint64_t row) { return sampled_row(one, row).agrees_with(sampled_row(other, row)); };
  std::erase_if(rows, is_same);
  if (!rows.empty() || one.rows == 0) return rows;
  const std::size_t width = one.format.size(one.dim).total(), step = (1 << 20) / width + 1;
  std::vector<std::byte> usual(width), bytes;
  one.read(0, usual);
  for (std::uint64_t first = 0; first < one.rows && rows.size() < 32; first += step) {
    bytes.resize(std::min<std::uint64_t>(step, one.rows - first) * width);
    one.read(first, bytes);
    for (std::size_t row = 0; row < bytes.size() / width && rows.size() < 32; ++row) {
      if (std::memcmp(&bytes[row * width], usual.data(), width) != 0 && !is_same(first + row))
        rows.push_back(first + row);
    }
  }
  return rows;
}

/// Whether `other`, a second way to read the bytes of `assumed`, gives other values that look at least as likely.
inline bool is_as_likely(const matrix_source& other, const matrix_source& assumed) {
  int their_marks = 0, our_marks = 0;
  std::set<std::pair<float, float>> their_params, our_params;
  for (const std::uint64_t row : telling_rows(other, assumed)) {
    const sampled_row theirs(other, row), ours(assumed, row);
    if (!theirs.is_possible()) return false;
    their_marks += theirs.marks();
    our_marks += ours.marks();
    their_params.insert(theirs.params());
    our_params.insert(ours.params());
  }
  // Rows of one shape, such as ramps, share their codes and differ in their bias.
  if (our_params.size() == 1 && their_params.size() >= 8) return true;
  return their_marks != 0 && their_marks >= our_marks;
}

}  // namespace embshard::detail
