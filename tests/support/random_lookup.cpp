#include "support/random_lookup.hpp"

namespace testing {

using grouping = es::bag_batch::grouping;

reference_table::reference_table(const std::string& precision, std::span<const std::byte> packed, std::size_t rows,
                                 std::size_t width, parser parse)
    : dim(width) {
  for (std::size_t i = 0; i < rows * dim; ++i) {
    const std::byte* row = &packed[i / dim * (packed.size() / rows)];
    terms.push_back(parse != nullptr ? parse(row, dim, i % dim) : parse_term(precision, row, dim, i % dim));
  }
}

floats random_values(dice& random, std::size_t rows, std::size_t dim) {
  floats values(rows * dim);
  for (std::size_t row = 0; row < rows; ++row) {
    const float spread = random.pick({1.0F, 1.0F, 0.02F, 50.0F, 1e-6F, 0.0F});
    const float centre = random.one_in(4) ? 100 * random.real() : 0;
    for (float& value : std::span(values).subspan(row * dim, dim)) value = centre + spread * random.real();
  }
  return values;
}

random_lookup::random_lookup(dice& random, const reference_table& table)
    : table_(table),
      rows_(table.terms.size() / table.dim),
      op_(random.pick({operation::sum, operation::sum, operation::mean, operation::max, operation::gather})),
      is_narrow_(random.one_in(2)),
      output_type_(random.below(4)),
      gap_(random.pick<std::size_t>({0, 0, 1, 8})) {
  draw_rules(random);
  draw_bags(random);
  if ((op_ == operation::sum || op_ == operation::mean) && random.one_in(2)) {
    for (std::size_t i = 0; i < ids_.size(); ++i) weights_.push_back(random.one_in(10) ? 0 : 3 * random.real());
  }
  compute_expectations();
}

void random_lookup::draw_rules(dice& random) {
  using enum es::on_bad_id;
  rules_.bad_ids = random.pick({raise, raise, skip, row_zero});
  if (random.one_in(4)) {
    ids kept;
    ids kept_rows;
    for (std::size_t id = 0; id < 2 * rows_; ++id) {
      mapping_.push_back(random.one_in(3) ? -1 : static_cast<std::int32_t>(random.below(rows_)));
      if (mapping_.back() == -1) continue;
      kept.push_back(static_cast<std::int64_t>(id));
      kept_rows.push_back(mapping_.back());
    }
    rules_.pruning = random.one_in(2) ? es::id_map(mapping_) : es::id_map(hashed_.emplace(kept, kept_rows));
  }
  if (random.one_in(4)) rules_.padding_idx = static_cast<std::int64_t>(random.below(rows_));
  rules_.wraps_negative = !hashed_ && random.one_in(6);
}

std::int64_t random_lookup::draw_id(dice& random) const {
  const std::size_t id_count = mapping_.empty() ? rows_ : mapping_.size();
  if (rules_.padding_idx && random.one_in(4)) return *rules_.padding_idx;
  if (rules_.bad_ids != es::on_bad_id::raise && random.one_in(12)) {
    const std::int64_t far = is_narrow_ ? INT32_MAX : std::int64_t{1} << 32;
    return random.pick<std::int64_t>(
        {-1, -2, static_cast<std::int64_t>(id_count), far, is_narrow_ ? INT32_MIN : INT64_MIN});
  }
  return static_cast<std::int64_t>(random.below(id_count) - (rules_.wraps_negative && random.one_in(2) ? id_count : 0));
}

void random_lookup::draw_bags(dice& random) {
  grouping_ =
      op_ == operation::gather ? grouping::fixed : random.pick({grouping::offsets, grouping::lengths, grouping::fixed});
  const bool is_even = grouping_ == grouping::fixed || random.one_in(4);
  const std::size_t usual = op_ == operation::gather ? 1 : random.pick<std::size_t>({1, 1, 2, 5, 20, 40, 257});
  // Enough bags to cross a block now and then, within a budget of work for the reference.
  const std::size_t bags =
      std::min(random.pick<std::size_t>({0, 1, 3, 17, 70, 300, 1100}), 1 + 60'000 / table_.dim / usual);
  for (std::size_t bag = 0; bag < bags; ++bag) {
    std::size_t length = is_even ? usual : random.below(2 * usual + 1);
    if (!is_even && random.one_in(4 * bags)) length = random.pick<std::size_t>({255, 256, 257, 512, 513, 1300});
    for (std::size_t i = 0; i < length; ++i) ids_.push_back(draw_id(random));
    offsets_.push_back(static_cast<std::int64_t>(ids_.size()));
    bounds_.push_back(static_cast<std::int64_t>(length));
  }
  if (grouping_ == grouping::offsets) bounds_ = offsets_;
  narrow_ids_.assign(ids_.begin(), ids_.end());
  narrow_bounds_.assign(bounds_.begin(), bounds_.end());
}

std::int64_t random_lookup::row_of(std::int64_t id) {
  const auto id_count = static_cast<std::int64_t>(mapping_.empty() ? rows_ : mapping_.size());
  if (rules_.wraps_negative && id < 0 && id >= -id_count) id += id_count;
  if (id >= id_count && hashed_) return entry::skipped;
  if (id < 0 || id >= id_count) {
    if (id == -1 && rules_.bad_ids == es::on_bad_id::row_zero) return entry::skipped;
    ++bad_ids_;
    return rules_.bad_ids == es::on_bad_id::row_zero ? 0 : entry::skipped;
  }
  if (id == rules_.padding_idx && op_ != operation::gather) return entry::padding;
  return mapping_.empty() ? id : mapping_[static_cast<std::size_t>(id)];
}

void random_lookup::compute_expectations() {
  std::vector<entry> entries;
  entries.reserve(ids_.size());
  for (std::size_t i = 0; i < ids_.size(); ++i)
    entries.push_back({row_of(ids_[i]), weights_.empty() ? 1 : weights_[i]});
  for (std::size_t bag = 0; bag + 1 < offsets_.size(); ++bag) {
    const std::span<const entry> positions(entries.begin() + offsets_[bag], entries.begin() + offsets_[bag + 1]);
    for (std::size_t column = 0; column < table_.dim; ++column) {
      expectations_.push_back(expected(table_, positions, op_, column));
    }
  }
}

lookup_call random_lookup::call(es::host_output out) const {
  const es::index_span listed = is_narrow_ ? es::index_span(narrow_ids_) : ids_;
  const es::index_span bounds = is_narrow_ ? es::index_span(narrow_bounds_) : bounds_;
  es::bag_batch bags(listed, bounds, weights_);
  if (grouping_ == grouping::lengths) bags = es::bag_batch::from_lengths(listed, bounds, weights_);
  if (grouping_ == grouping::fixed) {
    bags = es::bag_batch::fixed(listed, ids_.empty() ? 1 : static_cast<std::size_t>(bounds_[0]), weights_);
  }
  if (op_ == operation::gather) return {bags, std::nullopt, out, rules_};
  return {bags, op_ == operation::sum ? es::sum : op_ == operation::mean ? es::mean : es::max, out, rules_};
}

template <class T>
void random_lookup::check_as(const back_end& run, float (*narrowed)(float)) const {
  constexpr float untouched = -768;
  const std::size_t dim = table_.dim;
  const std::size_t stride = dim + gap_;
  const std::size_t size = (offsets_.size() - 1) * stride;
  const std::size_t lead = gap_ == 1 ? 1 : 8;
  std::vector<T> buffer(lead + size + 1, T(untouched));
  BOOST_TEST(run(call({std::span(buffer).subspan(lead, size), gap_ == 0 ? 0 : stride})).bad_ids == bad_ids_);

  floats wanted(buffer.size(), untouched);
  std::size_t far_from_exact = 0;
  for (std::size_t i = 0; i < expectations_.size(); ++i) {
    const expectation& value = expectations_[i];
    wanted[lead + i / dim * stride + i % dim] = narrowed(value.bits);
    if (std::abs(value.bits - value.exact) > value.tolerance) ++far_from_exact;
  }
  floats actual;
  actual.reserve(buffer.size());
  for (const T value : buffer) actual.push_back(static_cast<float>(value));
  CHECK_BITS(actual, wanted);
  BOOST_TEST(far_from_exact == 0U);
}

void random_lookup::check(const back_end& run) const {
  BOOST_TEST_INFO_SCOPE("operation " << static_cast<int>(op_) << ", dim " << table_.dim << ", " << ids_.size()
                                     << " ids in " << offsets_.size() - 1 << " bags");
  if (output_type_ == 0) return check_as<es::float16>(run, as_fp16);
  if (output_type_ == 1) return check_as<es::bfloat16>(run, as_bf16);
  check_as<float>(run, [](float value) { return value; });
}

}  // namespace testing
