#include "embshard/kernel/cpu/conformance.hpp"
#include "support/back_ends.hpp"
#include "support/user_precisions.hpp"

BOOST_AUTO_TEST_SUITE(precision_conformance)
using namespace testing;

enum class fault : std::uint8_t {
  none,
  borrows_a_name,
  writes_past_the_row,
  encodes_differently_each_time,
  encodes_backwards,
  divides_by_zero,
  refuses_every_row,
  reads_the_next_code,
  reads_past_the_parameters,
  scales_by_column,
  unpacks_wrongly,
  decodes_vectors_wrongly,
  fast_encoder_differs,
  fast_encoder_takes_nan,
};

/// Bytes that count from 128, negated in the odd columns. It has every optional member, and the fault of the moment.
struct alternating {
  static inline fault now = fault::none;
  static constexpr unsigned bits = 8;

  static std::string name() { return now == fault::borrows_a_name ? "int8_half" : "alternating"; }
  static std::size_t param_bytes(std::size_t /*dim*/) { return 4; }

  static void encode(std::span<const float> row, std::byte* codes, std::byte* params) {
    static unsigned calls = 0;
    if (now == fault::refuses_every_row) throw es::error(es::errc::bad_value, "it is too large");
    const auto [low, high] = std::ranges::minmax(row);
    const float scale = std::max({-low, high, 1e-9F}) / 127;
    es::store_unaligned(params, now == fault::divides_by_zero && low == high ? INFINITY : scale);
    for (std::size_t i = 0; i < row.size(); ++i) {
      const float value = row[now == fault::encodes_backwards ? row.size() - 1 - i : i];
      codes[i] |= static_cast<std::byte>(128 + std::lround((i % 2 == 0 ? value : -value) / scale));
    }
    if (now == fault::writes_past_the_row) codes[row.size()] = {};
    if (now == fault::encodes_differently_each_time) codes[0] = static_cast<std::byte>(++calls);
  }

  static float code(const std::byte* codes, std::size_t column) {
    const float level = static_cast<float>(codes[now == fault::reads_the_next_code ? column + 1 : column]) - 128;
    return column % 2 == 0 ? level : -level;
  }

  static es::scaled<float> params(const std::byte* params, std::size_t column) {
    const auto scale = es::load_unaligned<float>(params + (now == fault::reads_past_the_parameters ? 2 : 0));
    return {now == fault::scales_by_column && column >= 100 ? -scale : scale};
  }

  static void unpack_word(std::uint32_t word, float* codes) {
    for (std::size_t i = 0; i < 4; ++i) codes[i] = code(reinterpret_cast<const std::byte*>(&word), i);
    if (now == fault::unpacks_wrongly) std::swap(codes[1], codes[2]);
  }

  template <class V>
  struct vector_decoder {
    static constexpr std::size_t vectors = 1;

    static void load(const std::byte* codes, typename V::floats* out) {
      float values[V::lanes];
      for (std::size_t i = 0; i < V::lanes; ++i) values[i] = code(codes, i);
      if (now == fault::decodes_vectors_wrongly) std::swap(values[2], values[3]);
      out[0] = V::template load<float>(values);
    }
  };

  template <class V>
  static bool try_encode(const es::plain_block& rows, const es::row_slots& out) {
    for (std::size_t row = 0; row < rows.rows; ++row) {
      if (!std::ranges::all_of(rows[row], [](float value) { return std::isfinite(value); }))
        return now == fault::fast_encoder_takes_nan;
      encode(rows[row], out.codes_of(row), out.params_of(row));
      if (now == fault::fast_encoder_differs) out.codes_of(row)[0] ^= std::byte{1};
    }
    return true;
  }
};

void check_with(fault wanted) {
  struct reset {
    ~reset() { alternating::now = fault::none; }
  } const afterwards;
  alternating::now = wanted;
  es::check_precision<alternating>({1, 7, 37, 128});
}

using sound = std::tuple<es::int4, es::fp8_e4m3<>, three_bits, centred_bytes, split_nibbles, interleaved_words,
                         scrambled_bytes, alternating>;

BOOST_AUTO_TEST_CASE_TEMPLATE(sound_precisions_pass, P, sound) { BOOST_CHECK_NO_THROW(es::check_precision<P>()); }

BOOST_AUTO_TEST_CASE(each_breach_is_named) {
  CHECK_FAILS(check_with(fault::borrows_a_name), invalid_argument, "name of a standard precision");
  CHECK_FAILS(check_with(fault::writes_past_the_row), invalid_argument, "'alternating'", "writes outside");
  CHECK_FAILS(check_with(fault::encodes_differently_each_time), invalid_argument, "other bytes for the same row");
  CHECK_FAILS(check_with(fault::encodes_backwards), invalid_argument, "dim 7", "do not give back");
  CHECK_FAILS(check_with(fault::divides_by_zero), invalid_argument, "as NaN or an infinity");
  CHECK_FAILS(check_with(fault::refuses_every_row), invalid_argument, "none of the dims", "it is too large");
  CHECK_FAILS(check_with(fault::reads_the_next_code), invalid_argument, "none of the dims", "reads past the row");
  CHECK_FAILS(check_with(fault::reads_past_the_parameters), invalid_argument, "reads past the 4 bytes");
  CHECK_FAILS(check_with(fault::scales_by_column), invalid_argument, "columns 0 and 100");
  CHECK_FAILS(check_with(fault::unpacks_wrongly), invalid_argument, "unpack_word() differs from code() in column 1");
  CHECK_FAILS(es::check_precision<split_nibbles>({48}), invalid_argument, "at dim 48, code() reads past the row");
  if (es::best_instruction_set() == es::instruction_set::portable) return;
  CHECK_FAILS(check_with(fault::decodes_vectors_wrongly), invalid_argument, "column 2", "vector_decoder");
  CHECK_FAILS(check_with(fault::fast_encoder_differs), invalid_argument, "try_encode() differs");
  CHECK_FAILS(check_with(fault::fast_encoder_takes_nan), invalid_argument, "try_encode() takes NaN");
}

BOOST_AUTO_TEST_CASE(a_decoder_that_is_not_told_its_column_starts_only_where_the_row_repeats) {
  BOOST_TEST(es::format_of<alternating>().granule_at(37) == 2U);
}

BOOST_AUTO_TEST_SUITE_END()
