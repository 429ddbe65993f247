// The ways of running a `lookup_call`.
#pragma once

#include <tuple>
#include <vector>

#include "embshard/embshard.hpp"
#include "support/random_lookup.hpp"

namespace testing {

using standard_precisions = std::tuple<es::fp32, es::fp16, es::bf16, es::int8, es::int4, es::int2>;
using tight_precisions = std::tuple<es::int4_tight, es::int8_tight>;

inline std::vector<es::instruction_set> supported_sets() {
  using enum es::instruction_set;
  std::vector<es::instruction_set> sets = {portable, avx2, avx512, neon};
  std::erase_if(sets, [](es::instruction_set set) { return !es::is_supported(set); });
  return sets;
}

template <class P>
back_end on_view(es::table_view<P> view, es::cpu_options options = {}) {
  return [=](const lookup_call& call) {
    return call.mode ? es::pool(view, call.bags, *call.mode, call.out, call.rules, options)
                     : es::gather(view, call.bags.ids(), call.out, call.rules, options);
  };
}

inline back_end on_reader(es::reader& reader) {
  return [&reader](const lookup_call& call) {
    return call.mode ? reader.pool(call.bags, *call.mode, call.out, call.rules)
                     : reader.gather(call.bags.ids(), call.out, call.rules);
  };
}

inline back_end on_reader_with_prefetch(es::reader& reader) {
  return [&reader](const lookup_call& call) {
    return call.mode ? reader.pool(reader.prefetch(call.bags, call.rules), *call.mode, call.out)
                     : reader.gather(reader.prefetch(call.bags.ids(), call.rules), call.out);
  };
}

/// The FP32 result of a lookup. The output starts as NaN, and has a guard after it.
inline floats result_of(const back_end& run, std::size_t dim, const es::bag_batch& bags,
                        std::optional<es::pooling> mode, const es::id_rules& rules = {}) {
  floats out(bags.size() * dim + 1, NAN);
  out.back() = 12345;
  run({bags, mode, std::span(out).first(out.size() - 1), rules});
  BOOST_TEST(out.back() == 12345);
  out.pop_back();
  return out;
}

inline es::row_layout random_layout(dice& random) {
  using enum es::params_place;
  return {random.pick({after, before, apart}), random.pick<std::size_t>({1, 1, 3, 16, 64})};
}

/// Rectangles that do not line up: bands of columns, each with its own cuts and tiers.
inline es::plan random_plan(dice& random, const es::table_shape& shape, std::initializer_list<std::size_t> tiers) {
  es::plan layout;
  for (std::size_t column = 0; column < shape.dim;) {
    const std::size_t width = random.one_in(2) ? shape.dim : (1 + random.below(shape.dim)) * shape.granule;
    const es::index_range columns{column, std::min(shape.dim, column + width)};
    for (std::uint64_t row = 0; row < shape.rows;) {
      const es::index_range rows{row, std::min<std::uint64_t>(shape.rows, row + random.below(shape.rows + 1))};
      layout.shards.push_back({rows, columns, random.pick(tiers)});
      row = rows.end;
    }
    column = columns.end;
  }
  return layout;
}

}  // namespace testing
