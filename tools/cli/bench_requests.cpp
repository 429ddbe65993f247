#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "cli/bench_requests.hpp"

namespace embshard::tools {
namespace {

constexpr std::uint64_t most_generated_ids = std::uint64_t{1} << 27;

/// In rising order, for a virtual or pruned table.
std::vector<std::int64_t> ids_with_rows(const table_config& table) {
  std::vector<std::int64_t> ids;
  if (table.source.ids != nullptr) {
    table.source.ids->for_each({0, table.source.rows},
                               [&](std::int64_t id, std::uint64_t /*row*/) { ids.push_back(id); });
  } else {
    table.use.rules.pruning.for_each([&](std::int64_t id, std::int64_t row) {
      if (row >= 0) ids.push_back(id);
    });
  }
  std::ranges::sort(ids);
  return ids;
}

double unit_interval(std::mt19937_64& random) { return static_cast<double>(random() >> 11) * 0x1p-53; }

}  // namespace

zipf_ids::zipf_ids(const std::vector<const table_config*>& tables, double skew) : skew_(skew) {
  bool is_listed = false;
  for (const table_config* table : tables) {
    const matrix_source& source = table->source;
    const id_rules& rules = table->use.rules;
    const std::uint64_t ids = rules.pruning.id_count(detail::id_count_of(source));
    count_ = std::min(count_, ids);
    if (rules.padding_idx) padding_.push_back(detail::padding_id(*rules.padding_idx, ids));
    if (source.ids == nullptr && rules.pruning.is_identity()) continue;
    std::vector<std::int64_t> own = ids_with_rows(*table);
    if (is_listed) std::erase_if(own, [&, this](std::int64_t id) { return !std::ranges::binary_search(listed_, id); });
    listed_ = std::move(own);
    is_listed = true;
  }
  std::ranges::sort(padding_);
  padding_.erase(std::unique(padding_.begin(), padding_.end()), padding_.end());
  std::erase_if(padding_, [this](std::uint64_t id) { return id >= count_; });
  std::erase_if(listed_, [this](std::int64_t id) {
    return static_cast<std::uint64_t>(id) >= count_ ||
           std::ranges::binary_search(padding_, static_cast<std::uint64_t>(id));
  });
  count_ = is_listed ? listed_.size() : count_ - padding_.size();
  if (count_ == 0) return;

  // Steps of the golden section visit each place once, and keep the first ones far apart.
  step_ = static_cast<std::uint64_t>(0.6180339887498949 * static_cast<double>(count_));
  while (std::gcd(step_, count_) != 1) ++step_;
  const double logarithm = std::log(static_cast<double>(count_));
  area_ = skew == 1 ? logarithm : std::expm1((1 - skew) * logarithm) / (1 - skew);
}

// Rejection under a curve that is 1 up to 1 and then x^-skew, with `area_` under that second part.
std::uint64_t zipf_ids::rank(std::mt19937_64& random) const {
  while (true) {
    const double area = unit_interval(random) * (1 + area_) - 1;
    if (area < 0) return 0;
    const double x = std::exp(skew_ == 1 ? area : std::log1p((1 - skew_) * area) / (1 - skew_));
    const double below = std::floor(x);
    if (below < static_cast<double>(count_) && unit_interval(random) < std::pow(x / (below + 1), skew_))
      return static_cast<std::uint64_t>(below);
  }
}

std::int64_t zipf_ids::operator()(std::mt19937_64& random) const {
  auto place = static_cast<std::uint64_t>(static_cast<__uint128_t>(rank(random) + 1) * step_ % count_);
  if (!listed_.empty()) return listed_[place];
  for (const std::uint64_t padding : padding_) place += place >= padding ? 1 : 0;
  return static_cast<std::int64_t>(place);
}

bench_requests::bench_requests(const std::vector<table_config>& tables, const detail::request_log& log,
                               std::size_t batch_size, const generator_arguments& generator)
    : batch_size_(batch_size), logged_batches_(log.samples / batch_size), random_(generator.seed) {
  std::map<std::string, std::vector<const table_config*>> readers;
  for (const table_config& table : tables) {
    has_weights_ = has_weights_ || table.use.is_weighted == true;
    for (const std::string& key : detail::keys_of(table)) {
      if (!readers.contains(key)) keys_.push_back(key);
      readers[key].push_back(&table);
    }
  }
  std::uint64_t generated_ids = 0;
  for (const std::string& key : keys_) {
    feature& made = features_.emplace_back();
    if (const auto found = log.features.find(key); found != log.features.end()) {
      made.logged = &found->second;
      has_weights_ = has_weights_ || !made.logged->weights.empty();
      continue;
    }
    made.bag_size = made.generated.emplace(readers[key], generator.skew).empty() ? 0 : generator.ids_per_bag;
    for (const table_config* table : readers[key]) {
      if (const auto found = table->use.position_weights.find(key); found != table->use.position_weights.end())
        made.bag_size = std::min(made.bag_size, found->second.size());
    }
    if (made.bag_size != generator.ids_per_bag) shortened_.push_back(key);
    generated_ids += std::max<std::size_t>(made.bag_size, 1) * batch_size;
    if (generated_ids > most_generated_ids)
      throw usage_error("a batch would have more than 2^27 ids: give a smaller --batch-size or --ids-per-bag");
  }
}

void bench_requests::fill(bench_batch& batch, std::uint64_t number) {
  batch.ids.clear();
  batch.lengths.clear();
  batch.weights.clear();
  for (const feature& each : features_) {
    if (each.generated) {
      batch.lengths.insert(batch.lengths.end(), batch_size_, static_cast<std::int64_t>(each.bag_size));
      for (std::size_t i = 0; i < batch_size_ * each.bag_size; ++i) batch.ids.push_back((*each.generated)(random_));
    } else {
      const auto& [ids, offsets, weights] = *each.logged;
      const std::size_t first = number % logged_batches_ * batch_size_, begin = offsets[first],
                        end = offsets[first + batch_size_];
      for (std::size_t sample = first; sample < first + batch_size_; ++sample)
        batch.lengths.push_back(static_cast<std::int64_t>(offsets[sample + 1] - offsets[sample]));
      batch.ids.insert(batch.ids.end(), ids.data() + begin, ids.data() + end);
      if (!weights.empty()) batch.weights.insert(batch.weights.end(), weights.data() + begin, weights.data() + end);
    }
    if (has_weights_) batch.weights.resize(batch.ids.size(), 1);
  }
}

}  // namespace embshard::tools
