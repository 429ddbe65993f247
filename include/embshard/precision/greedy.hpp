// A slower encoder for INT4 and INT2 that clips outliers, as PyTorch's `optimized_qparams=True` does.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <span>

#include "embshard/precision/integer.hpp"

namespace embshard {

/// The rows of `P`, which is `int4` or `int2`, over the range that a greedy search finds to lose least.
/// The bytes are PyTorch's wherever its search ends; this one ends on every row.
template <class P>
struct greedy : P {
  static_assert(std::same_as<P, int4> || std::same_as<P, int2>, "the greedy search is for int4 and int2");

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    P::encode_over(best_range(row), row, codes, params);
  }

 private:
  /// The range is cut into `bins` steps, and narrowed by a step at either end until `least_bins` are left.
  static constexpr float bins = 200;
  static constexpr float least_bins = 168;

  static detail::value_range best_range(std::span<const float> row) {
    // Of tied zeros, this search of PyTorch's takes the first.
    detail::value_range range{*std::min_element(row.begin(), row.end()), *std::max_element(row.begin(), row.end())};
    const float step = (range.high - range.low) / bins;
    const float least_width = detail::rounded(least_bins * step);
    float loss = loss_over(range, row);
    detail::value_range best = range;
    float best_loss = loss;
    while (range.low + least_width < range.high) {
      const detail::value_range raised{range.low + step, range.high};
      const detail::value_range lowered{range.low, range.high - step};
      const float raised_loss = loss_over(raised, row);
      const float lowered_loss = loss_over(lowered, row);
      if (loss < raised_loss && loss < lowered_loss && loss < best_loss) {
        best = range;
        best_loss = loss;
      }
      const bool raises = raised_loss < lowered_loss;
      // A step below the spacing of floats moves nothing, and would be tried for ever.
      if (raises ? raised.low == range.low : lowered.high == range.high) break;
      range = raises ? raised : lowered;
      loss = raises ? raised_loss : lowered_loss;
    }
    return best;
  }

  /// The root of the squared errors, rounded step by step as PyTorch rounds them.
  static float loss_over(detail::value_range range, std::span<const float> row) {
    const auto bias = static_cast<float>(float16(range.low));
    const float scale = range.high == bias ? 1 : static_cast<float>(float16((range.high - bias) / P::top_code));
    const typename P::grid steps{{}, bias, scale == 0 ? 1 : 1 / scale};
    float squares = 0;
    for (const float value : row) {
      const float miss = value - (detail::rounded(steps.code_of(value) * scale) + bias);
      squares += detail::rounded(miss * miss);
    }
    return std::sqrt(squares);
  }
};

template <class P>
struct detail::read_as<greedy<P>> {
  using type = P;
};

}  // namespace embshard
