// Seeded random MoE operations, for any device of moe_calls.hpp. Their bits must be those of reference.hpp.
#pragma once

#include <map>

#include "support/moe_calls.hpp"

namespace testing {

template <class T>
float rounded_as(float value) {
  return std::same_as<T, float> ? value : std::same_as<T, es::float16> ? as_fp16(value) : as_bf16(value);
}

/// `scale * sum + addend` for each list, in `T`.
template <class T>
floats expected_sums(const reference_table& table, const std::vector<std::vector<entry>>& lists, float scale = 1,
                     const floats& addend = {}) {
  floats sums;
  for (const std::vector<entry>& list : lists) {
    for (std::size_t column = 0; column < table.dim; ++column)
      sums.push_back(rounded_as<T>(
          std::fma(scale, expected_sum(table, list, column).bits, addend.empty() ? -0.0F : addend[sums.size()])));
  }
  return sums;
}

inline float expected_dot(const reference_table& a, std::int64_t a_row, const reference_table& b, std::int64_t b_row) {
  floats partials(32);
  for (std::size_t column = 0; column < a.dim; ++column)
    partials[column % 32] = std::fma(a.at(a_row, column).code, b.at(b_row, column).code, partials[column % 32]);
  for (; partials.size() > 1; partials.resize(partials.size() / 2)) {
    for (std::size_t i = 0; i < partials.size() / 2; ++i) partials[i] += partials[i + partials.size() / 2];
  }
  return partials[0];
}

template <class T>
floats random_reals(dice& random, std::size_t count) {
  floats values(count);
  for (float& value : values) value = rounded_as<T>(random.real());
  return values;
}

/// Slots with repeats, -1 and zero weights, in either order and width.
template <class T, class Device>
struct random_slots {
  std::size_t tokens, top_k;
  ids rows, stored;
  floats weights;
  typename Device::slots slots;

  random_slots(Device& on, dice& random, std::size_t token_count, std::size_t k, std::size_t row_count)
      : tokens(token_count),
        top_k(k),
        rows(tokens * k),
        stored(rows),
        weights(random_reals<T>(random, rows.size())),
        slots{{}, k, random.pick({es::slot_order::by_token, es::slot_order::by_slot})} {
    const std::size_t drop_rate = random.pick<std::size_t>({5, 1000});
    for (std::size_t i = 0; i < rows.size(); ++i) {
      rows[i] = random.one_in(drop_rate) ? -1 : static_cast<std::int64_t>(random.below(row_count));
      stored[slots.order == es::slot_order::by_slot ? i % k * tokens + i / k : i] = rows[i];
      if (random.one_in(drop_rate)) weights[i] = 0;
    }
    random.one_in(2) ? slots.indices = on.put(stored)
                     : slots.indices = on.put(std::vector<int>(stored.begin(), stored.end()));
  }

  /// With an `epsilon`, weights are a mask.
  [[nodiscard]] entry at(std::size_t position, std::optional<float> epsilon) const {
    return {std::abs(weights[position]) <= epsilon.value_or(0) ? -1 : rows[position], epsilon ? 1 : weights[position]};
  }
};

template <class P, class T, class Device>
void check_random_combine(Device& on, dice& random, std::size_t top_k, std::size_t hidden) {
  BOOST_TEST_INFO_SCOPE(P::name() << ", top " << top_k << ", hidden " << hidden);
  const random_table<P> experts(random, 1 + random.below(20), hidden);
  const random_slots<T, Device> named(on, random, 1 + random.below(5), top_k, experts.rows);
  const auto view = on.template view<P>(experts.packed, hidden);
  const auto weights = on.put(narrowed<T>(named.weights));
  for (const std::optional<float> epsilon : {std::optional<float>(), {0.25F}}) {
    const floats addend = random_reals<T>(random, random.one_in(2) ? named.tokens * hidden : 0);
    const auto out = on.put(narrowed<T>(addend.empty() ? floats(named.tokens * hidden, NAN) : addend));
    typename Device::options options{.scale = random.pick({1.0F, -2.3F})};
    if (!addend.empty()) options.addend = random.one_in(2) ? typename Device::input(out) : on.put(addend);
    epsilon ? on.combine_no_weight(view, named.slots, {weights, *epsilon}, out, options)
            : on.combine(view, named.slots, weights, out, options);
    std::vector<std::vector<entry>> lists(named.tokens);
    for (std::size_t i = 0; i < named.rows.size(); ++i) lists[i / top_k].push_back(named.at(i, epsilon));
    CHECK_BITS(widened(on.get(out)), expected_sums<T>(experts.reference, lists, options.scale, addend));
  }
}

template <class P, class G, class Device>
void check_random_backward(Device& on, dice& random, std::size_t tokens, std::size_t top_k, std::size_t rows,
                           std::size_t hidden) {
  using T = typename P::value_type;
  BOOST_TEST_INFO_SCOPE("backward of " << P::name() << ", top " << top_k << ", hidden " << hidden);
  const random_table<P> experts(random, rows, hidden);
  const random_table<G> gradient(random, tokens, hidden);
  const random_slots<T, Device> named(on, random, tokens, top_k, rows);
  const auto grad_out = on.template view<G>(gradient.packed, hidden);
  const auto weights = on.put(narrowed<T>(named.weights));
  const float scale = random.pick({1.0F, -2.3F});
  const auto expected_rows = [&](std::optional<float> epsilon) {
    std::vector<std::vector<entry>> lists(rows);
    for (std::size_t i = 0; i < named.rows.size(); ++i) {
      if (const entry slot = named.at(i, epsilon); slot.row >= 0)
        lists[static_cast<std::size_t>(slot.row)].push_back({static_cast<std::int64_t>(i / top_k), slot.weight});
    }
    return expected_sums<T>(gradient.reference, lists, scale);
  };
  floats dots(named.rows.size());
  for (std::size_t i = 0; i < dots.size(); ++i) {
    if (named.rows[i] >= 0)
      dots[i] = scale * expected_dot(gradient.reference, static_cast<std::int64_t>(i / top_k), experts.reference,
                                     named.rows[i]);
  }

  for (const bool wants_weights : {true, false}) {
    const auto grad_experts = on.put(narrowed<T>(floats(rows * hidden, NAN)));
    const auto grad_weights = on.put(floats(dots.size(), NAN));
    on.backward(on.template view<P>(experts.packed, hidden), named.slots, weights, grad_out, grad_experts,
                wants_weights ? std::optional<typename Device::output>(grad_weights) : std::nullopt, {.scale = scale});
    CHECK_BITS(widened(on.get(grad_experts)), expected_rows({}));
    if (wants_weights) CHECK_BITS(on.get(grad_weights), dots);
    if (wants_weights) continue;
    on.no_weight_backward(named.slots, {weights, 0.25F}, grad_out, rows, grad_experts, {.scale = scale});
    CHECK_BITS(widened(on.get(grad_experts)), expected_rows(0.25F));
  }
}

template <class P, class Device>
void check_random_dispatch(Device& on, dice& random) {
  using T = typename P::value_type;
  es::dispatch_options options{random.pick<std::size_t>({1, 5, 70})};
  if (!random.one_in(3)) options.capacity = random.below(12), options.is_padded = random.one_in(2);
  const random_table<P> tokens(random, 1 + random.below(30), random.pick<std::size_t>({3, 16, 264}));
  const random_slots<float, Device> chosen(on, random, tokens.rows, 1 + random.below(8), options.experts);
  const std::size_t count = chosen.stored.size(), dim = tokens.dim;
  floats rows(options.rows_for(count) * dim);
  ids index(count, -1), offsets = {0};
  for (std::size_t expert = 0; expert < options.experts; ++expert) {
    std::size_t kept = 0;
    for (std::size_t i = 0; i < count && kept < options.capacity.value_or(count); ++i) {
      if (chosen.stored[i] != static_cast<std::int64_t>(expert)) continue;
      const std::size_t row = kept++ + (options.is_padded ? expert * options.capacity.value_or(0)
                                                          : static_cast<std::size_t>(offsets.back()));
      const std::size_t token = chosen.slots.order == es::slot_order::by_slot ? i % tokens.rows : i / chosen.top_k;
      for (std::size_t column = 0; column < dim; ++column)
        rows[row * dim + column] = tokens.reference.terms[token * dim + column].code;
      index[i] = static_cast<std::int64_t>(row);
    }
    offsets.push_back(offsets.back() + static_cast<std::int64_t>(kept));
  }
  const auto out = on.put(narrowed<T>(floats(rows.size(), NAN)));
  const auto out_index = on.put(ids(count, 77)), out_offsets = on.put(ids(offsets.size(), 77));
  on.dispatch(on.template view<P>(tokens.packed, dim), chosen.slots, options, {out, out_index, out_offsets});
  CHECK_BITS(widened(on.get(out)), rows);
  BOOST_TEST(on.get(out_index) == index);
  BOOST_TEST(on.get(out_offsets) == offsets);
}

template <class P, class Device>
void check_random_scatter(Device& on, dice& random, es::scatter_mode mode) {
  using T = typename P::value_type;
  const std::size_t count = random.pick<std::size_t>({1, 20, 600}), rows = random.pick<std::size_t>({2, 40});
  const random_table<P> updates(random, count, random.pick<std::size_t>({1, 24, 67}));
  const std::size_t dim = updates.dim, stride = dim + random.below(3);
  ids listed(count);
  std::vector<std::vector<entry>> lists(rows);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t row = random.below(rows);
    listed[i] = static_cast<std::int64_t>(row) - static_cast<std::int64_t>(random.one_in(3) ? rows : 0);
    lists[row].push_back({static_cast<std::int64_t>(i)});
  }
  floats wanted = random_reals<T>(random, (rows - 1) * stride + dim);
  const auto target = on.put(narrowed<T>(wanted));
  on.scatter(on.template view<P>(updates.packed, dim), on.put(listed), mode, rows, {target, stride},
             {.wraps_negative = true});
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < dim && !lists[row].empty(); ++column) {
      float& value = wanted[row * stride + column];
      const float sum = expected_sum(updates.reference, lists[row], column).bits;
      value =
          rounded_as<T>(mode == es::scatter_mode::overwrite ? updates.reference.at(lists[row].back().row, column).code
                        : mode == es::scatter_mode::add     ? value + sum
                                                            : sum);
    }
  }
  CHECK_BITS(widened(on.get(target)), wanted);
}

template <class G, class Device>
void check_random_lookup_backward(Device& on, dice& random, std::optional<es::pooling> mode) {
  const std::uint64_t rows = random.pick<std::uint64_t>({3, 50, 100'000, std::uint64_t{1} << 62});
  const random_table<G> gradient(random, random.pick<std::size_t>({1, 10, 300}), random.pick<std::size_t>({5, 32}));
  ids listed, offsets = {0};
  for (std::size_t bag = 0; bag < gradient.rows; ++bag) {
    for (std::size_t left = mode ? random.below(8) : 1; left != 0; --left)
      listed.push_back(random.one_in(20) ? -5 : static_cast<std::int64_t>(random.below(random.one_in(2) ? 3 : rows)));
    offsets.push_back(std::ssize(listed));
  }
  const floats weights = random_reals<float>(random, mode && random.one_in(2) ? listed.size() : 0);
  std::map<std::int64_t, std::vector<entry>> by_id;
  for (std::size_t bag = 0, i = 0; bag < gradient.rows; ++bag) {
    const auto count = std::count_if(listed.begin() + offsets[bag], listed.begin() + offsets[bag + 1],
                                     [](std::int64_t id) { return id != 1; });
    for (; std::cmp_less(i, offsets[bag + 1]); ++i) {
      if (listed[i] < 0 || listed[i] == 1) continue;
      by_id[listed[i]].push_back(
          {static_cast<std::int64_t>(bag),
           (weights.empty() ? 1 : weights[i]) / (mode == es::mean ? static_cast<float>(count) : 1)});
    }
  }
  ids distinct(std::min<std::uint64_t>(rows, listed.size()), -1);
  std::vector<std::vector<entry>> lists(distinct.size());
  for (std::size_t i = 0; const auto& [id, list] : by_id) distinct[i] = id, lists[i++] = list;

  const auto out_ids = on.put(ids(distinct.size(), 77));
  const auto out = on.put(floats(distinct.size() * gradient.dim, NAN));
  const es::gradient_result result = on.lookup_backward(
      on.template view<G>(gradient.packed, gradient.dim), {on.put(listed), on.put(offsets), on.put(weights)}, mode,
      rows, {out_ids, out}, {.padding_idx = 1, .bad_ids = es::on_bad_id::skip});
  BOOST_TEST(result.rows == by_id.size());
  BOOST_TEST(std::cmp_equal(result.bad_ids, std::count(listed.begin(), listed.end(), -5)));
  BOOST_TEST(on.get(out_ids) == distinct);
  CHECK_BITS(on.get(out), expected_sums<float>(gradient.reference, lists));
}

/// Every top-k from 1 to 17, on hidden sizes that are odd, and that take the aligned kernels.
template <class P, class T, class Device>
void check_random_combines(Device& on) {
  dice random(1);
  for (std::size_t top_k = 1; top_k <= 17; ++top_k) {
    check_random_combine<P, T>(on, random, top_k, random.dim() | 1);
    check_random_combine<P, T>(on, random, top_k, random.pick<std::size_t>({32, 288, 1056}));
  }
  check_random_combine<P, T>(on, random, 33, 64);
  check_random_combine<P, T>(on, random, 530, 1031);
}

/// All that sorts. `G` is the type of the output's gradient.
template <class P, class G, class Device>
void check_random_sorted_operations(Device& on) {
  dice random(2);
  for (std::size_t top_k = 1; top_k <= 17; ++top_k)
    check_random_backward<P, G>(on, random, 1 + random.below(6), top_k, 1 + random.below(40),
                                top_k % 2 == 0 ? 8 * top_k : random.below(150) | 1);
  check_random_backward<P, G>(on, random, 200, 6, 2, 37);
  for (int round = 0; round < 12; ++round) {
    BOOST_TEST_INFO_SCOPE("round " << round);
    check_random_dispatch<P>(on, random);
    check_random_scatter<P>(on, random, static_cast<es::scatter_mode>(round % 3));
    check_random_lookup_backward<P>(on, random,
                                    round % 3 == 0 ? std::nullopt : std::optional(round % 3 == 1 ? es::sum : es::mean));
  }
}

}  // namespace testing
