// Small lookups with known results, each a kind of fault that other libraries have had. Every back end runs them.
#pragma once

#include "support/back_ends.hpp"

namespace testing {

inline const floats small_table = {1, 10, 2, 20, 3, 30, 4, 40};

/// `run` must look up `small_table`.
inline void check_worked_cases(const back_end& run) {
  const auto pooled = [&](const ids& listed, const ids& offsets, es::pooling mode, const es::id_rules& rules = {},
                          const floats& weights = {}) {
    return result_of(run, 2, {listed, offsets, weights}, mode, rules);
  };
  const auto gathered = [&](const ids& listed, const es::id_rules& rules = {}) {
    return result_of(run, 2, es::bag_batch::fixed(listed, 1), std::nullopt, rules);
  };
  CHECK_BITS(pooled({0, 1, 2}, {0, 1, 1, 3, 3}, es::mean), {1, 10, 0, 0, 2.5, 25, 0, 0});
  CHECK_BITS(pooled({0, 1, 2, 3}, {0, 4}, es::mean), {2.5, 25});
  CHECK_BITS(pooled({0, 3}, {0, 2}, es::sum), {5, 50});
  CHECK_BITS(pooled({0, 3, 1}, {0, 3, 3}, es::max), {4, 40, 0, 0});
  CHECK_BITS(pooled({0, 3}, {0, 2}, es::sum, {}, {2, -0.25}), {1, 10});
  CHECK_BITS(pooled({}, {0, 0}, es::sum), {0, 0});
  CHECK_BITS(pooled({}, {0}, es::sum), {});
  CHECK_BITS(gathered({3, 1, 3}), {4, 40, 2, 20, 4, 40});

  // A mean leaves padding out, and counts what was skipped.
  CHECK_BITS(pooled({0, 3, 2, 3}, {0, 3, 4}, es::mean, {.padding_idx = -1}), {2, 20, 0, 0});
  CHECK_BITS(gathered({3}, {.padding_idx = 3}), {4, 40});
  CHECK_BITS(pooled({0, -1, 2}, {0, 3}, es::sum, {.bad_ids = es::on_bad_id::skip}), {4, 40});
  CHECK_BITS(pooled({3, -1}, {0, 2}, es::mean, {.bad_ids = es::on_bad_id::skip}), {2, 20});
  CHECK_BITS(gathered({1, 99}, {.bad_ids = es::on_bad_id::skip}), {2, 20, 0, 0});
  CHECK_BITS(gathered({99, -1}, {.bad_ids = es::on_bad_id::row_zero}), {1, 10, 0, 0});
  const ids mapping = {3, -1, 0, 7};
  CHECK_BITS(pooled({0, 1, 2}, {0, 3}, es::sum, {.pruning = mapping}), {5, 50});

  const es::id_hash_map hashed(ids{500}, ids{1});
  CHECK_BITS(pooled({500, 7}, {0, 2}, es::mean, {.pruning = hashed}), {1, 10});

  CHECK_FAILS(pooled({500}, {0, 1}, es::sum, {.padding_idx = -1, .pruning = hashed}), invalid_argument, "hash map");
  CHECK_FAILS(pooled({0, 4, 9}, {0, 3}, es::sum), bad_id, "id 4 at position 1", "[0, 4)");
  CHECK_FAILS(gathered({0, 1, -1}), bad_id, "id -1 at position 2");
  CHECK_FAILS(gathered({3}, {.pruning = mapping}), bad_id, "id 3 at position 0", "row 7");
  CHECK_FAILS(pooled({0, 1, 3}, {0, 1, 2}, es::sum), bad_offsets, "offsets[2] is 2", "3");
  CHECK_FAILS(pooled({0, 1, 3}, {0, 2, 1, 3}, es::sum), bad_offsets, "offsets[2] is 1");
  CHECK_FAILS(pooled({0, 1}, {1, 2}, es::sum), bad_offsets, "offsets[0] is 1");
  CHECK_FAILS(pooled({0, 1}, {0, 2}, es::sum, {}, {1}), size_mismatch, "1 weights for 2 ids");
  CHECK_FAILS(pooled({0}, {0, 1}, es::max, {}, {1}), invalid_argument, "max");
  CHECK_FAILS(pooled({0}, {0, 1}, es::sum, {.padding_idx = 4}), invalid_argument, "padding_idx 4");
  CHECK_FAILS(result_of(run, 2, es::bag_batch::from_lengths(ids{0, 1}, ids{3, -1}), es::sum), bad_offsets,
              "lengths[0]");
  CHECK_FAILS(result_of(run, 3, {ids{0}, ids{0, 1}}, es::sum), size_mismatch, "holds 3 values", "need 2");
  CHECK_BITS(pooled({1, 2}, {0, 2}, es::sum), {5, 50});
}

}  // namespace testing
