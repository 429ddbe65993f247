#include "embshard/embshard.hpp"
#include "support/random_model.hpp"

namespace testing {
namespace {

constexpr std::size_t longest_bag = 300;

es::any_sharding random_sharding(dice& random, const model_table& table, std::size_t places) {
  const std::size_t per_host = places % 2 == 0 ? 2 : 1, host = random.below(places / per_host);
  const std::size_t width = random.pick<std::size_t>({4, 16, 128});
  std::vector<double> capacities(places);
  for (double& capacity : capacities) capacity = static_cast<double>(random.below(4));
  capacities[random.below(places)] += 1;
  switch (random.below(10)) {
    case 0: return es::table_wise{random.below(places)};
    case 1: return es::row_wise();
    case 2: return es::row_wise::by_capacity(capacities);
    case 3: return es::column_wise::by_width(width);
    case 4: return es::table_row_wise{host, per_host};
    case 5: return es::table_column_wise{host, per_host, width};
    case 6: return es::grid{per_host, width};
    case 7: return es::replicated{{random.below(places), random.below(places)}};
    case 8: return es::column_wise();
    default: break;
  }
  const std::uint64_t units = table.bucket_counts.empty() ? table.rows : table.bucket_counts.size(),
                      first = random.below(units + 1);
  const std::uint64_t size = table.bucket_counts.empty() ? 1 : table.id_count / units;
  return es::row_wise::by_size({first * size, (units - first) * size})
      .on_tiers({random.below(places), random.below(places)});
}

void make_virtual(dice& random, model_table& table) {
  const std::size_t buckets = random.pick<std::size_t>({1, 3, 8});
  const std::uint64_t size = random.pick<std::uint64_t>({1000, std::uint64_t{1} << 60});
  table.id_count = buckets * size;
  table.bucket_counts.assign(buckets, 0);
  for (std::size_t row = 0; row < table.rows; ++row) ++table.bucket_counts[random.below(1 + random.below(buckets))];
  for (std::uint64_t bucket = 0; bucket < buckets; ++bucket) {
    for (std::int64_t i = 0; i < table.bucket_counts[bucket]; ++i)
      table.row_ids.push_back(static_cast<std::int64_t>((bucket + 1) * size - 1) - i * 7);
  }
  table.config.source = es::virtual_matrix(table.config.source, table.row_ids, table.bucket_counts, table.id_count);
  if (random.one_in(2))
    table.config.use.default_row.assign(table.values.end() - static_cast<std::ptrdiff_t>(table.dim),
                                        table.values.end());
}

}  // namespace

random_model::random_model(dice& random, std::size_t places, std::size_t most_tables) {
  for (std::size_t count = 1 + random.below(most_tables); count != 0; --count) add_table(random);
  for (model_table& table : tables_) table.config.sharding = random_sharding(random, table, places);
}

void random_model::add_table(dice& random) {
  const std::string name = "t" + std::to_string(tables_.size());
  model_table& table = tables_.emplace_back();
  table.id_count = table.rows = random.pick<std::size_t>({1, 3, 50, 50});
  table.dim = random.pick<std::size_t>({3, 16, 24, 32, 70, 256});
  table.values.resize((table.rows + 1) * table.dim);
  for (float& value : table.values) value = random.real();
  table.config = {es::matrix(name, std::span(table.values).first(table.rows * table.dim), table.dim),
                  random.pick({"int4", "int8", "fp16", "fp32"}),
                  {random.pick({es::sum, es::sum, es::mean, es::mean, es::max}), {name + "_a"}}};
  if (random.one_in(3)) make_virtual(random, table);
  if (random.one_in(3))
    table.config.use.rules.padding_idx =
        table.row_ids.empty() ? 0 : table.row_ids[0] - static_cast<std::int64_t>(random.below(2));
  if (random.one_in(3)) table.config.use.features.push_back(name + "_b");
  for (const std::string& key : table.config.use.features) table_of_key_[key] = &table;
  // A key that another table reads too has ids that this one may lack.
  if (tables_.size() > 1 && random.one_in(3)) {
    table.config.use.features.emplace_back("t0_a");
    table.config.use.rules.bad_ids = es::on_bad_id::skip;
  }
  es::table_use& use = table.config.use;
  use.is_sequence = random.one_in(4);
  if (random.one_in(2)) use.is_weighted = !use.is_sequence && use.mode != es::max && random.one_in(2);
  needs_weights_ |= use.is_weighted == true;
  if (!use.is_sequence && use.mode != es::max && random.one_in(4)) {
    floats& weights = use.position_weights[use.features.back()] = floats(longest_bag);
    for (float& weight : weights) weight = random.real();
  }
  es::with_precision(table.config.precision, [&]<class P>(P /*precision*/) {
    table.packed.resize(es::encoded_bytes<P>(table.rows + 1, table.dim));
    es::quantize<P>(table.values, table.dim, table.packed);
  });
}

std::vector<es::table_config> random_model::tables() const {
  std::vector<es::table_config> configs(tables_.size());
  std::transform(tables_.begin(), tables_.end(), configs.begin(),
                 [](const model_table& table) { return table.config; });
  return configs;
}

void random_model::reshard(dice& random, std::size_t places, std::vector<es::table_config>& tables) const {
  for (std::size_t i = 0; i < tables.size(); ++i) tables[i].sharding = random_sharding(random, tables_[i], places);
}

model_batch random_model::batch(dice& random, std::size_t most_samples) const {
  model_batch made{{"unused"}, {}, {}, {0}, {}, {}, {}, random.one_in(2)};
  for (const auto& [key, table] : table_of_key_)
    made.keys.insert(made.keys.begin() + static_cast<std::ptrdiff_t>(random.below(made.keys.size() + 1)), key);
  const std::size_t samples = made.samples = random.pick<std::size_t>({0, 1, 5, most_samples / 4, most_samples});
  const bool is_variable = random.one_in(3), is_expanded = is_variable && random.one_in(2);
  const bool shares = !is_variable && random.one_in(2);
  for (const std::string& key : made.keys) {
    const model_table& table = key == "unused" ? tables_[0] : *table_of_key_.at(key);
    const bool is_shared = shares && key != "unused" && random.one_in(2);
    if (is_shared) made.shared.push_back(key);
    const std::size_t bags = is_variable ? random.below(6) + (is_expanded ? 1 : 0) : is_shared ? 1 : samples;
    made.first_bags.push_back(made.first_bags.back() + bags);
    const std::size_t longest = random.pick<std::size_t>({0, 1, 6, 6, longest_bag});
    const bool is_even = random.one_in(3);
    if (is_variable) made.batch_sizes.push_back(static_cast<std::int64_t>(bags));
    for (std::size_t sample = 0; is_expanded && sample < samples; ++sample)
      made.inverse.push_back(static_cast<std::int64_t>(random.below(bags)));
    for (std::size_t bag = 0; bag < bags; ++bag) {
      made.lengths.push_back(static_cast<std::int64_t>(is_even ? longest : random.below(longest + 1)));
      made.offsets.push_back(made.offsets.back() + made.lengths.back());
    }
    while (std::ssize(made.values) < made.offsets.back()) {
      const std::size_t row = random.below(table.rows);
      made.values.push_back(table.row_ids.empty() ? static_cast<std::int64_t>(row)
                                                  : table.row_ids[row] - (random.one_in(4) ? 1 : 0));
    }
  }
  if (needs_weights_ || random.one_in(2)) made.weights.resize(made.values.size());
  for (float& weight : made.weights) weight = random.real();
  return made;
}

/// Ids become rows of the packed table by hand: -1 to be skipped, and one past the default row for padding.
floats random_model::look_up(const model_table& table, const model_batch& batch, std::size_t key, bool is_pooled,
                             std::size_t& missing) const {
  const std::size_t first_bag = batch.first_bags[key], bags = batch.first_bags[key + 1] - first_bag;
  const auto first = static_cast<std::size_t>(batch.offsets[first_bag]),
             count = static_cast<std::size_t>(batch.offsets[first_bag + bags]) - first;
  const es::table_use& use = table.config.use;
  const auto rows = static_cast<std::int64_t>(table.rows);
  ids listed, mapping(table.rows + 2);
  std::iota(mapping.begin(), mapping.end(), 0);
  for (const std::int64_t id : std::span(batch.values).subspan(first, count)) {
    const std::int64_t row =
        table.row_ids.empty() ? id : std::find(table.row_ids.begin(), table.row_ids.end(), id) - table.row_ids.begin();
    const bool is_padding = is_pooled && id == use.rules.padding_idx,
               is_bad = static_cast<std::uint64_t>(id) >= table.id_count;
    const bool is_missing = !is_padding && !is_bad && row == rows;
    missing += is_missing ? 1 : 0;
    listed.push_back(is_padding ? rows + 1 : is_bad || (is_missing && use.default_row.empty()) ? -1 : row);
  }
  floats out((is_pooled ? bags : count) * table.dim), weights;
  if (const auto own = use.position_weights.find(batch.keys[key]); own != use.position_weights.end()) {
    for (const std::int64_t length : std::span(batch.lengths).subspan(first_bag, bags))
      weights.insert(weights.end(), own->second.begin(), own->second.begin() + length);
  } else if (!batch.weights.empty() && use.mode != es::max && use.is_weighted.value_or(true)) {
    weights.assign(batch.weights.data() + first, batch.weights.data() + first + count);
  }
  es::with_precision(table.config.precision, [&]<class P>(P /*precision*/) {
    const es::table_view<P> view(table.packed, table.dim);
    const es::id_rules rules{rows + 1, es::on_bad_id::skip, mapping};
    is_pooled
        ? es::pool(view,
                   es::bag_batch::from_lengths(listed, std::span(batch.lengths).subspan(first_bag, bags), weights),
                   use.mode, out, rules)
        : es::gather(view, listed, out, rules);
  });
  return out;
}

model_result random_model::expected(const model_batch& batch, bool is_pooled, bool is_by_kind) const {
  const bool is_matrix = is_pooled && (batch.batch_sizes.empty() || !batch.inverse.empty());
  const std::size_t samples = batch.samples;
  model_result result;
  std::vector<floats> by_sample(samples);
  for (const model_table& table : tables_) {
    if (is_by_kind && table.config.use.is_sequence == is_pooled) continue;
    for (const std::string& name : table.config.use.features) {
      const auto key =
          static_cast<std::size_t>(std::find(batch.keys.begin(), batch.keys.end(), name) - batch.keys.begin());
      const floats own = look_up(table, batch, key, is_pooled, result.missing);
      if (!is_matrix) result.values.insert(result.values.end(), own.begin(), own.end());
      for (std::size_t sample = 0; is_matrix && sample < samples; ++sample) {
        const float* row =
            &own[(std::count(batch.shared.begin(), batch.shared.end(), name) != 0 ? 0
                  : batch.inverse.empty() ? sample
                                          : static_cast<std::size_t>(batch.inverse[key * samples + sample])) *
                 table.dim];
        by_sample[sample].insert(by_sample[sample].end(), row, row + table.dim);
      }
    }
  }
  for (const floats& row : by_sample) result.values.insert(result.values.end(), row.begin(), row.end());
  return result;
}

void random_model::check(const model_batch& batch, const lookup& run, bool is_exact) const {
  const bool is_mixed = std::any_of(tables_.begin(), tables_.end(), [this](const model_table& table) {
    return table.config.use.is_sequence != tables_[0].config.use.is_sequence;
  });
  for (const bool is_pooled : {true, false}) {
    BOOST_TEST_INFO_SCOPE((is_pooled ? "pooled" : "sequences"));
    const model_result wanted = expected(batch, is_pooled, is_mixed);
    floats out(wanted.values.size(), NAN), again = out;
    BOOST_TEST(run(batch.view(), is_pooled, out).missing == wanted.missing);
    if (is_exact || !is_pooled) {
      CHECK_BITS(out, wanted.values);
      continue;
    }
    // Each of two sums of n terms, whose parts add up to less than 3, rounds n times by 2^-24 of at most 3n.
    const auto n = static_cast<float>(std::accumulate(batch.lengths.begin(), batch.lengths.end(), std::int64_t{1},
                                                      [](std::int64_t a, std::int64_t b) { return std::max(a, b); }));
    float worst = 0;
    for (std::size_t i = 0; i < out.size(); ++i) {
      const float difference = std::abs(out[i] - wanted.values[i]);
      worst = std::isnan(difference) ? INFINITY : std::max(worst, difference);
    }
    BOOST_TEST(worst <= 2 * n * 3 * n * 0x1p-24F);
    run(batch.view(), true, again);
    CHECK_BITS(again, out);
  }
}

void random_model::check_whole(const model_batch& batch, const whole_lookup& run) const {
  const model_result pooled = expected(batch, true, true), sequences = expected(batch, false, true);
  floats pooled_out(pooled.values.size(), NAN), sequence_out(sequences.values.size(), NAN);
  BOOST_TEST(run(batch.view(), pooled_out, sequence_out).missing == pooled.missing + sequences.missing);
  CHECK_BITS(pooled_out, pooled.values);
  CHECK_BITS(sequence_out, sequences.values);
}

}  // namespace testing
