// Cases of the MoE operations that were worked out by hand, for any device of moe_calls.hpp.
#pragma once

#include "support/moe_calls.hpp"

namespace testing {

template <class Device>
void check_worked_combines(Device& on) {
  const auto experts = es::rows_of(on.put(floats{1, 2, 10, 20, 100, 200}), 2),
             ones = es::rows_of(on.put(floats(4, 1)), 2);
  const auto weights = on.put(floats{0.5, 0.25, 1, 0});
  const auto out = on.put(floats(4, NAN)), grad_experts = on.put(floats(6, NAN)), grad_weights = on.put(floats(4, NAN));
  for (const typename Device::slots& slots : {typename Device::slots{on.put(std::vector{1, 2, 0, 0}), 2},
                                              {on.put(ids{1, 0, 2, 0}), 2, es::slot_order::by_slot}}) {
    on.combine(experts, slots, weights, out);
    CHECK_BITS(on.get(out), {30, 60, 1, 2});
    on.backward(experts, slots, weights, ones, grad_experts, grad_weights);
    CHECK_BITS(on.get(grad_experts), {1, 1, 0.5, 0.5, 0.25, 0.25});
    CHECK_BITS(on.get(grad_weights), {30, 300, 3, 3});
    on.combine_no_weight(experts, slots, {weights, 1e-15F}, out);
    CHECK_BITS(on.get(out), {110, 220, 1, 2});
    on.no_weight_backward(slots, {weights, 1e-15F}, ones, 3, grad_experts);
    CHECK_BITS(on.get(grad_experts), floats(6, 1));
    on.combine_no_weight(experts, slots, {}, out);
    CHECK_BITS(on.get(out), {110, 220, 2, 4});
    on.no_weight_backward(slots, {}, ones, 3, grad_experts);
    CHECK_BITS(on.get(grad_experts), {2, 2, 1, 1, 1, 1});
    // A negative weight and a NaN count, and one of exactly epsilon does not.
    on.combine_no_weight(experts, slots, {on.put(floats{-1, 0.5, NAN, -0.5}), 0.5}, out, {.scale = 2, .addend = out});
    CHECK_BITS(on.get(out), {130, 260, 4, 8});
  }

  const auto one = on.put(floats(1)), two = on.put(floats(2));
  const auto narrow = on.put(narrowed<es::bfloat16>({0}));
  on.combine(es::rows_of(on.put(narrowed<es::bfloat16>({256, 1, 1, 1, 1, 1, 1, 2})), 1),
             {on.put(ids{0, 1, 2, 3, 4, 5, 6, 7}), 8}, on.put(floats(8, 1)), narrow);
  CHECK_BITS(widened(on.get(narrow)), {264});
  for (const std::int64_t dropped : {-1, 1, 99}) {
    on.combine(es::rows_of(on.put(floats{2, 4, NAN, NAN}), 2), {on.put(ids{0, dropped}), 2}, on.put(floats{0.5, 0}),
               two);
    CHECK_BITS(on.get(two), {1, 2});
  }
  // A subnormal weight is not 0.
  on.combine(es::rows_of(on.put(floats{0x1p100F}), 1), {on.put(ids{0}), 1}, on.put(floats{0x1p-140F}), one);
  CHECK_BITS(on.get(one), {0x1p-40F});
}

template <class Device>
void check_worked_dispatches(Device& on) {
  const auto tokens = es::rows_of(on.put(floats{1, -0.0F, 3}), 1);
  const auto check = [&](const ids& chosen, es::slot_order order, const es::dispatch_options& options,
                         const floats& rows, const std::vector<int>& scatter_index, const ids& offsets) {
    const auto out = on.put(floats(options.rows_for(6), NAN));
    const auto index = on.put(std::vector<int>(6, 77));
    const auto starts = on.put(ids(4, 77));
    on.dispatch(tokens, {on.put(chosen), 2, order}, options, {out, index, starts});
    CHECK_BITS(on.get(out), rows);
    BOOST_TEST(on.get(index) == scatter_index);
    BOOST_TEST(on.get(starts) == offsets);
  };
  using enum es::slot_order;
  check({2, 0, 0, -1, 0, 2}, by_token, {3}, {1, -0.0F, 3, 1, 3, 0}, {3, 0, 1, -1, 2, 4}, {0, 3, 3, 5});
  check({2, 0, 0, -1, 0, 2}, by_token, {3, 2}, {1, -0.0F, 1, 3, 0, 0}, {2, 0, 1, -1, -1, 3}, {0, 2, 2, 4});
  // The same choices, and now token 0's second one is dropped.
  check({2, 0, 0, 0, -1, 2}, by_slot, {3, 2, true}, {-0.0F, 3, 0, 0, 1, 3}, {4, 0, 1, -1, -1, 5}, {0, 2, 2, 4});
  check({9, 0, 9, 9, 9, 9}, by_token, {3, 1, false, es::on_bad_id::row_zero}, {1, 0, 0}, {-1, 0, -1, -1, -1, -1},
        {0, 1, 1, 1});
  check({2, 0, 0, -1, 0, 2}, by_token, {3, 0, true}, {}, std::vector(6, -1), {0, 0, 0, 0});
}

template <class Device>
void check_worked_scatters(Device& on) {
  const auto scattered = [&](const ids& listed, es::scatter_mode mode, const typename Device::rules& rules = {}) {
    const auto target = on.put(floats{1, 1, 1});
    on.scatter(es::rows_of(on.put(floats{5, 6, 7}), 1), on.put(listed), mode, 3, target, rules);
    return on.get(target);
  };
  using enum es::scatter_mode;
  CHECK_BITS(scattered({2, 0, 2}, overwrite), {6, 1, 7});
  CHECK_BITS(scattered({2, 0, 2}, zero_then_add), {6, 1, 12});
  CHECK_BITS(scattered({2, 0, 2}, add), {7, 1, 13});
  CHECK_BITS(scattered({2, -3, -1}, add, {.wraps_negative = true}), {7, 1, 13});
  CHECK_BITS(scattered({2, 0, 3}, add, {.padding_idx = 0, .bad_ids = es::on_bad_id::skip}), {1, 1, 6});
  CHECK_BITS(scattered({0, 2, 9}, overwrite, {.bad_ids = es::on_bad_id::row_zero}), {5, 1, 6});
  CHECK_BITS(scattered({}, zero_then_add), {1, 1, 1});
  CHECK_FAILS(scattered({2, -1, 0}, add), bad_id, "id -1 at position 1");
  CHECK_FAILS(scattered({2, -4, 0}, add, {.wraps_negative = true}), bad_id, "id -4 at position 1");
  CHECK_FAILS(scattered({2, 0}, add), size_mismatch, "3 rows of updates", "must be 2");

  const auto out = on.put(floats(3));
  on.gather(es::rows_of(on.put(floats{5, 6, 7}), 1), on.put(ids{-1, 1, -3}), out, {.wraps_negative = true});
  CHECK_BITS(on.get(out), {7, 6, 5});
}

template <class Device>
void check_nothing_is_valid(Device& on) {
  const auto nothing = on.put(floats{});
  const auto no_ids = on.put(ids{});
  const auto no_rows = es::rows_of(nothing, 2), two_rows = es::rows_of(on.put(floats{1, 2, 3, 4}), 2);
  const auto filled = [&](const auto& operation) {
    const auto out = on.put(floats{9, 9, 9, 9, 9});
    operation(typename Device::output(out, 3));
    return on.get(out);
  };
  const floats zeros = {0, 0, 9, 0, 0};
  on.combine(two_rows, {no_ids, 2}, nothing, nothing);
  on.combine_no_weight(no_rows, {no_ids, 2}, {}, nothing);
  on.gather(no_rows, no_ids, nothing);
  on.scatter(no_rows, no_ids, es::scatter_mode::add, 0, nothing);
  CHECK_BITS(filled([&](auto out) { on.combine_no_weight(no_rows, {on.put(ids{-1, -1}), 1}, {}, out); }), zeros);
  CHECK_BITS(filled([&](auto out) { on.backward(two_rows, {no_ids, 2}, nothing, no_rows, out, nothing); }), zeros);
  CHECK_BITS(filled([&](auto out) { on.no_weight_backward({no_ids, 2}, {}, no_rows, 2, out); }), zeros);
  CHECK_BITS(filled([&](auto out) { on.scatter(two_rows, no_ids, es::scatter_mode::zero_then_add, 2, out); }),
             floats(5, 9));
  CHECK_BITS(filled([&](auto out) {
               on.backward(no_rows, {on.put(ids(4, -1)), 2}, on.put(floats(4, 1)), two_rows, nothing, out);
             }),
             zeros);
  const auto offsets = on.put(ids{9, 9, 9});
  CHECK_BITS(filled([&](auto out) { on.dispatch(no_rows, {no_ids, 2}, {2, 1, true}, {out, no_ids, offsets}); }), zeros);
  BOOST_TEST(on.get(offsets) == ids(3, 0));
  BOOST_TEST(on.lookup_backward(two_rows, {no_ids, on.put(ids{0, 0, 0})}, es::mean, 5, {no_ids, nothing}).rows == 0U);
}

template <class Device>
void check_mistakes_are_explained(Device& on) {
  const auto rows = es::rows_of(on.put(floats{1, 2}), 1);
  const auto four = on.put(ids{0, 1, 1, 0}), three = on.put(ids(3)), two = on.put(ids(2));
  const auto weights = on.put(floats(4, 1)), out = on.put(floats{9, 9}), wide = on.put(floats(4));
  CHECK_FAILS(on.combine(rows, {four, 2}, on.put(floats(3, 1)), out), size_mismatch, "3 weights", "must be 4");
  const auto unsized = on.put(floats{});
  CHECK_FAILS(on.combine_no_weight(rows, {four, 2}, {unsized}, out), size_mismatch, "0 weights");
  CHECK_FAILS(on.combine(rows, {four, 2}, weights, out, {.scale = INFINITY}), invalid_argument, "scale");
  CHECK_FAILS(on.scatter(rows, two, es::scatter_mode::add, 2, wide), size_mismatch, "target", "4 values");
  CHECK_FAILS(on.combine(rows, {four, 3}, weights, out), size_mismatch, "4 indices", "3 slots");
  CHECK_FAILS(on.combine(rows, {four, 0}, weights, out), size_mismatch, "0 slots");
  CHECK_FAILS(on.combine(rows, {four, 1}, weights, out), size_mismatch, "holds 2 values");
  CHECK_FAILS(on.combine(rows, {four, 2}, weights, out, {.addend = unsized}), size_mismatch, "addend");
  CHECK_FAILS(on.combine_no_weight(rows, {four, 2}, {weights, NAN}, out), invalid_argument, "epsilon");
  CHECK_FAILS(on.backward(rows, {four, 1}, weights, rows, out, {}), size_mismatch, "2 rows in the output's gradient");
  CHECK_FAILS(on.backward(rows, {four, 2}, weights, es::rows_of(wide, 2), out, {}), size_mismatch, "2 columns");
  CHECK_FAILS(on.backward(rows, {four, 2}, weights, rows, out, unsized), size_mismatch, "grad_weights",
              "holds 0 values");
  CHECK_FAILS(on.dispatch(rows, {four, 2}, {2, {}, true}, {wide, on.put(ids(4)), three}), invalid_argument, "capacity");
  CHECK_FAILS(on.dispatch(rows, {four, 2}, {2}, {wide, on.put(ids(4)), two}), size_mismatch, "2 expert offsets");
  CHECK_FAILS(on.lookup_backward(rows, {four, on.put(ids{0, 1, 4})}, es::max, 2, {two, out}), unsupported, "max");
  CHECK_FAILS(on.lookup_backward(rows, {four, on.put(ids{0, 1, 4})}, es::sum, 3, {two, out}), size_mismatch,
              "must be 3");
  CHECK_BITS(on.get(out), {9, 9});

  const typename Device::slots bad{on.put(ids{0, 2, -2, 1}), 2, es::slot_order::by_slot};
  CHECK_FAILS(on.combine(rows, bad, weights, out), bad_id, "id 2 at position 1", "[0, 2)");
  CHECK_FAILS(on.backward(rows, bad, on.put(floats(4, 0)), rows, out, wide), bad_id, "id 2 at position 1");
  CHECK_FAILS(on.dispatch(rows, bad, {2}, {wide, on.put(ids(4)), three}), bad_id, "id 2 at position 1");
  CHECK_FAILS(on.lookup_backward(rows, {four, on.put(ids{0, 5, 4})}, es::sum, 2, {two, out}), bad_offsets, "offsets[");
  BOOST_TEST(on.combine(rows, bad, weights, out, {.bad_ids = es::on_bad_id::skip}) == 2U);
  CHECK_BITS(on.get(out), {1, 2});
  BOOST_TEST(on.combine(rows, bad, weights, out, {.bad_ids = es::on_bad_id::row_zero}) == 2U);
  CHECK_BITS(on.get(out), {2, 3});
}

template <class Device>
void check_worked_moe_cases(Device& on) {
  check_worked_combines(on);
  check_worked_dispatches(on);
  check_worked_scatters(on);
  check_nothing_is_valid(on);
  check_mistakes_are_explained(on);
}

}  // namespace testing
