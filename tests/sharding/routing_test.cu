#include <numeric>
#include <set>

#include "embshard/sharding/routing.cuh"
#include "support/gpu_back_ends.cuh"

BOOST_AUTO_TEST_SUITE(sharding_routing)
using namespace testing;

using index_types = std::tuple<std::int32_t, std::int64_t>;

template <class Index>
struct routing {
  using list = std::vector<Index>;

  own_stream own;
  es::checked_stream stream{0, own};
  es::device_router<Index> router{stream, 7000};

  list offsets_of(const list& lengths) {
    const device_array<Index> input(lengths), offsets(list(lengths.size() + 1, -7));
    router.lengths_to_offsets(input.span(), offsets.span());
    stream.wait();
    return offsets.values();
  }
};

BOOST_AUTO_TEST_CASE_TEMPLATE(lengths_become_offsets, Index, index_types) {
  using list = std::vector<Index>;
  routing<Index> gpu;
  BOOST_TEST(gpu.offsets_of({}) == list{0});
  BOOST_TEST(gpu.offsets_of({2, 0, 5}) == (list{0, 2, 2, 7}));
  BOOST_TEST(gpu.offsets_of(list(7000, 3)).back() == 21'000);
  CHECK_FAILS(gpu.offsets_of({2, -1, 5}), bad_offsets, "lengths[1] is -1");
  CHECK_FAILS(gpu.offsets_of({2, INT32_MAX, 5}), bad_offsets, "lengths[1] is 2147483647");
  CHECK_FAILS(gpu.offsets_of(list(7001)), invalid_argument, "room for 7000");
}

BOOST_AUTO_TEST_CASE_TEMPLATE(bucketizing_keeps_the_order_within_a_shard, Index, index_types) {
  using list = std::vector<Index>;
  routing<Index> gpu;
  dice random(1);
  for (const auto& [bags, starts] :
       {std::pair<std::size_t, ids>{1500, {0, 10, 10, 55, 56, 100}}, {7, {0, 100}}, {0, {0, 50, 100}}}) {
    list listed, offsets = {0};
    for (std::size_t bag = 0; bag < bags; ++bag) {
      for (std::size_t left = random.below(9); left != 0; --left)
        listed.push_back(static_cast<Index>(random.below(100)));
      offsets.push_back(static_cast<Index>(listed.size()));
    }
    const floats weights = random_values(random, 1, listed.size());
    list local, lengths, inverse(listed.size());
    floats moved;
    for (std::size_t shard = 0; shard + 1 < starts.size(); ++shard) {
      for (std::size_t bag = 0; bag < bags; ++bag) {
        lengths.push_back(0);
        for (auto i = static_cast<std::size_t>(offsets[bag]); i < static_cast<std::size_t>(offsets[bag + 1]); ++i) {
          if (listed[i] < starts[shard] || listed[i] >= starts[shard + 1]) continue;
          inverse[i] = static_cast<Index>(local.size());
          local.push_back(static_cast<Index>(listed[i] - starts[shard]));
          moved.push_back(weights[i]);
          ++lengths.back();
        }
      }
    }

    const device_array<Index> in_ids(listed), in_offsets(offsets), out_ids(list(local.size(), -7)),
        out_lengths(list(lengths.size(), -7)), out_inverse(list(local.size(), -7));
    const device_array<float> in_weights(weights), out_weights(floats(weights.size(), NAN));
    const device_array<std::int64_t> bounds(starts);
    const captured_graph graph(gpu.own, [&] {
      gpu.router.bucketize({in_ids.span(), in_offsets.span(), in_weights.span()}, bounds.span(),
                           {out_ids.span(), out_lengths.span(), out_inverse.span(), out_weights.span()});
    });
    graph.launch(gpu.own);
    gpu.stream.wait();
    BOOST_TEST(out_ids.values() == local);
    BOOST_TEST(out_lengths.values() == lengths);
    BOOST_TEST(out_inverse.values() == inverse);
    CHECK_BITS(out_weights.values(), moved);
  }
}

BOOST_FIXTURE_TEST_CASE(an_id_in_no_shard_is_a_fault, routing<std::int64_t>) {
  const device_array<std::int64_t> listed(ids{7, 10, 2, 5}), starts(ids{0, 5, 10}), out(ids(4)), lengths(ids(4));
  router.bucketize(es::device_bag_batch::fixed(listed.span(), 2), starts.span(), {out.span(), lengths.span()});
  CHECK_FAILS(stream.wait(), bad_id, "id 10 at position 1");
  BOOST_TEST(out.values() == (ids{-1, 2, 2, 0}));
  BOOST_TEST(lengths.values() == (ids{1, 1, 1, 1}));
  CHECK_FAILS(
      router.bucketize(es::device_bag_batch::fixed(listed.span(), 1), starts.span(), {out.span(), lengths.span()}),
      size_mismatch, "'lengths'", "needs 8");
}

BOOST_AUTO_TEST_CASE_TEMPLATE(deduplicating_can_be_undone, Index, index_types) {
  using list = std::vector<Index>;
  routing<Index> gpu;
  dice random(2);
  for (const std::size_t size : {0U, 1U, 6000U}) {
    list listed(size);
    for (Index& id : listed) id = static_cast<Index>(random.below(700) << (8 * sizeof(Index) - 11));
    const std::set<Index> distinct(listed.begin(), listed.end());
    const device_array<Index> input(listed), unique(list(size, -7)), inverse(list(size, -7)), count(list{-7});
    gpu.router.deduplicate(input.span(), unique.span(), inverse.span(), count.span());
    gpu.stream.wait();
    list found = unique.values(), restored;
    found.resize(static_cast<std::size_t>(count.values()[0]));
    BOOST_TEST(found == list(distinct.begin(), distinct.end()));
    for (const Index place : inverse.values()) restored.push_back(found.at(static_cast<std::size_t>(place)));
    BOOST_TEST(restored == listed);
  }
}

BOOST_AUTO_TEST_SUITE_END()
