// Precisions written outside the library give the same bits on every path.
#include "support/every_path.hpp"
#include "support/user_precisions.hpp"
#include "support/vector_storage.hpp"

BOOST_AUTO_TEST_SUITE(precision_user)
using namespace testing;

/// Products that a compiler would fuse with the additions after them, if it could.
struct fusable {
  static constexpr unsigned bits = 8;

  static std::string name() { return "fusable"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return 0; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* /*params*/) {
    for (const float value : row) *codes++ = static_cast<std::byte>(std::clamp(value * 10 + 127, 0.0F, 255.0F));
  }

  static float code(const std::byte* codes, std::size_t column) {
    return (static_cast<float>(codes[column]) * 0.3F - 38.1F) * 0.3333F;
  }
  static es::unscaled params(const std::byte* /*params*/, std::size_t /*column*/) { return {}; }

  static term parse(const std::byte* row, std::size_t /*dim*/, std::size_t column) { return {code(row, column)}; }
};

/// It inherits a vector decoder, and works its bias out with a product that could be fused too.
struct fusable_bias : es::int8 {
  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
  static std::string name() { return "fusable_bias"; }
  static es::affine<float> params(const std::byte* params, std::size_t column) {
    const auto [scale, low] = es::int8::params(params, column);
    return {scale, low - 3.3F * scale};
  }
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)

  static term parse(const std::byte* row, std::size_t dim, std::size_t column) {
    return {code(row, column), params(row + dim, 0).scale, params(row + dim, 0).bias};
  }
};

using unusual_orders = std::tuple<split_nibbles, interleaved_words, scrambled_bytes>;

BOOST_AUTO_TEST_CASE(with_only_the_required_members) { check_every_path<three_bits>(60); }
BOOST_AUTO_TEST_CASE(with_a_vector_decoder) { check_every_path<centred_bytes>(60); }
BOOST_AUTO_TEST_CASE(with_arithmetic_in_the_decoder) { check_every_path<fusable>(20); }
BOOST_AUTO_TEST_CASE(with_arithmetic_in_the_parameters) { check_every_path<fusable_bias>(20); }
BOOST_AUTO_TEST_CASE_TEMPLATE(with_columns_in_any_order, P, unusual_orders) { check_every_path<P>(30); }

BOOST_AUTO_TEST_CASE(nibbles_are_read_by_their_column_in_the_row) {
  bytes row;
  floats wanted(32);
  for (int i = 0; i < 16; ++i) row.push_back(static_cast<std::byte>(i | (15 - i) << 4));
  for (std::size_t i = 0; i < 16; ++i) wanted[i] = wanted[31 - i] = 2 * static_cast<float>(i) - 16;
  const bytes scale = bytes_in(floats{2});
  for (const es::instruction_set set : supported_sets()) {
    const back_end run = on_view(es::table_view<split_nibbles>(row, scale, 32), {.instructions = set});
    CHECK_BITS(result_of(run, 32, {ids{0}, ids{0, 1}}, es::sum), wanted);
  }
}

BOOST_AUTO_TEST_CASE_TEMPLATE(in_column_shards_and_caches, P, unusual_orders) {
  using table = es::table<P, es::plan, es::cpu, es::ssd<vector_storage>, es::cached<es::cpu, es::ssd<vector_storage>>>;
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    dice random(seed);
    const random_table<P> rows(random, 30, dim_for<P>(seed == 0 ? 2500 : random.dim()));
    const es::table_shape shape{30, rows.dim, es::format_of<P>().granule_at(rows.dim), 3};
    const es::plan layout = seed % 2 == 0 ? es::column_wise::even(3).cut(shape) : random_plan(random, shape, {0, 1, 2});
    es::reader reader = table(es::matrix("t", rows.values, rows.dim), layout, {}, {}, {.bytes = 1 << 20}).reader();
    for (const back_end& run : {on_reader(reader), on_reader(reader), on_reader_with_prefetch(reader)})
      random_lookup(random, rows.reference).check(run);
  }
}

BOOST_AUTO_TEST_CASE(as_the_experts_of_a_combine) {
  dice random(1);
  const random_table<split_nibbles> rows(random, 8, 1120);
  for (const std::size_t top_k : {std::size_t{2}, std::size_t{300}}) {
    ids listed;
    floats weights, wanted, out(rows.dim);
    std::vector<entry> bag;
    for (std::size_t slot = 0; slot < top_k; ++slot) {
      listed.push_back(static_cast<std::int64_t>(random.below(8)));
      bag.push_back({listed.back(), weights.emplace_back(2 + random.real())});
    }
    for (std::size_t column = 0; column < rows.dim; ++column)
      wanted.push_back(expected_sum(rows.reference, bag, column).bits);
    for (const es::instruction_set set : supported_sets()) {
      es::combine(rows.view, {listed, top_k}, weights, out, {}, {.instructions = set});
      CHECK_BITS(out, wanted);
    }
  }
}

BOOST_AUTO_TEST_CASE(as_the_source_of_another_precision) {
  dice random(2);
  const random_table<split_nibbles> rows(random, 1, 96);
  floats wanted;
  for (const term& stored : rows.reference.terms) wanted.push_back(product(stored.scale, stored.code));
  es::reader reader = es::table<es::fp32, es::table_wise, es::cpu>(es::matrix("t", rows.view)).reader();
  CHECK_BITS(result_of(on_reader(reader), 96, {ids{0}, ids{0, 1}}, std::nullopt), wanted);
}

/// A large value takes its neighbour's byte too, which then holds an escape.
struct outlier_pairs {
  static constexpr unsigned bits = 8;
  static constexpr std::byte escape{255};

  static std::string name() { return "outlier_pairs"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return 0; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* /*params*/) {
    const auto code_of = [](float value) { return static_cast<std::byte>(std::clamp(value, 0.0F, 254.0F)); };
    for (std::size_t i = 0; i + 1 < row.size(); i += 2) {
      const bool is_large = row[i] > 254;
      codes[i] = code_of(is_large ? row[i] / 16 : row[i]);
      codes[i + 1] = is_large ? escape : code_of(row[i + 1]);
    }
  }

  static float code(const std::byte* codes, std::size_t column) {
    if (codes[column] == escape) return 0;
    return static_cast<float>(codes[column]) * (codes[column ^ 1] == escape ? 16.0F : 1.0F);
  }

  static es::unscaled params(const std::byte* /*params*/, std::size_t /*column*/) { return {}; }
};

BOOST_AUTO_TEST_CASE(a_row_is_never_cut_between_a_code_and_its_escape) {
  const floats rows = {1, 2, 320, 0, 5, 6, 640, 0, 9, 10, 11, 12};
  using table = es::table<outlier_pairs, es::column_wise, es::cpu>;
  floats out(rows.size());
  table(es::matrix("t", rows, 6), es::column_wise::even(2)).reader().gather(ids{0, 1}, out);
  CHECK_BITS(out, rows);
}

BOOST_AUTO_TEST_CASE(a_row_is_never_cut_inside_a_word_of_interleaved_columns) {
  BOOST_TEST(es::format_of<interleaved_words>().granule_at(24) == 8U);
  BOOST_TEST(es::format_of<split_nibbles>().granule_at(96) == 32U);
  BOOST_TEST(es::format_of<scrambled_bytes>().granule_at(300) == 1U);
  dice random(3);
  const random_table<interleaved_words> rows(random, 5, 24);
  using table = es::table<interleaved_words, es::column_wise, es::cpu>;
  es::reader reader = table(es::matrix("t", rows.view), es::column_wise::even(2)).reader();
  random_lookup(random, rows.reference).check(on_reader(reader));
  CHECK_FAILS(table(es::matrix("t", rows.view), es::column_wise::by_size({12, 12})), bad_plan, "no multiple of 8");
}

BOOST_AUTO_TEST_CASE(a_dim_whose_codes_would_lie_past_the_row_is_refused) {
  const floats values(48, 1);
  bytes row(24 + 8);
  const char* said = "split_nibbles rows cannot have dim 48";
  CHECK_FAILS(es::quantize<split_nibbles>(values, 48, row), invalid_argument, said);
  CHECK_FAILS(es::table_view<split_nibbles>(row, 48), invalid_argument, said);
  CHECK_FAILS(es::table_view<split_nibbles>(es::host_rows{}, 48), invalid_argument, said);
  CHECK_FAILS((es::table<split_nibbles, es::table_wise, es::cpu>(es::matrix("t", values, 48))), invalid_argument, said);
}

BOOST_AUTO_TEST_CASE(so_is_one_whose_signs_would_lie_past_the_row) {
  /// Each 64 columns are 8 bytes of magnitudes, and then 8 of signs.
  struct two_planes : es::int2 {
    static float code(const std::byte* codes, std::size_t column) {  // NOLINT(bugprone-derived-method-*)
      const std::byte* place = codes + column / 64 * 16 + column % 64 / 8;
      const auto bit = [&](std::byte byte) { return static_cast<int>(byte) >> column % 8 & 1; };
      return static_cast<float>(bit(place[0]) * (1 - 2 * bit(place[8])));
    }
  };
  BOOST_TEST(es::encoded_bytes<two_planes>(1, 128) == 36U);
  CHECK_FAILS(es::encoded_bytes<two_planes>(1, 96), invalid_argument, "cannot have dim 96");
}

/// It keeps the name of `Base`, and reads the codes `Factor` times as large.
template <class Base, int Factor>
struct magnified : Base {
  static float code(const std::byte* codes, std::size_t column) {  // NOLINT(bugprone-derived-method-*)
    return Factor * Base::code(codes, column);
  }
};

BOOST_AUTO_TEST_CASE(an_inherited_name_is_refused_if_the_rows_read_otherwise) {
  const floats values = {1, 10};
  const bytes stored = bytes_in(values);
  const es::table_view<magnified<es::fp32, 2>> doubled(stored, 2);
  CHECK_BITS(result_of(on_view(doubled), 2, {ids{0}, ids{0, 1}}, es::sum), {2, 20});
  CHECK_FAILS((es::table<es::fp16, es::table_wise, es::cpu>(es::matrix("t", doubled))), invalid_argument,
              "derives from 'fp32'", "name() of its own");
  const es::matrix_source source = es::matrix("t", values, 2);
  es::reader same = es::table<magnified<es::fp32, 1>, es::table_wise, es::cpu>(source).reader();
  CHECK_BITS(result_of(on_reader(same), 2, {ids{0}, ids{0, 1}}, es::sum), values);
  using other_int4 = magnified<es::int4, 2>;
  CHECK_FAILS(es::format_of<other_int4>().granule_at(2), invalid_argument, "derives from 'int4'");
}

BOOST_AUTO_TEST_CASE(parameters_that_change_within_a_block_are_refused) {
  struct without_block : three_bits {
    enum : std::uint8_t { scale_block = 0 };
  };
  BOOST_TEST(es::encoded_bytes<without_block>(1, 32) == 20U);
  CHECK_FAILS(es::encoded_bytes<without_block>(1, 64), invalid_argument, "columns 0 and 32", "set scale_block");
}

BOOST_AUTO_TEST_CASE(two_sizes_of_one_name_are_refused) {
  struct named_alike : es::int4 {
    static std::string name() { return es::int8::name(); }  // NOLINT(bugprone-derived-method-shadowing-base-method)
  };
  const bytes row(8);
  CHECK_FAILS((es::table<es::int8, es::table_wise, es::cpu>(es::matrix("t", es::table_view<named_alike>(row, 8)))),
              invalid_argument, "two precisions are named 'int8'");
}

BOOST_AUTO_TEST_SUITE_END()
