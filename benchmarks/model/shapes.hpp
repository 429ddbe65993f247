// The models that are timed, and their batches.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "dlrm.hpp"
#include "support/tables.hpp"

namespace bench {

struct feature_shape {
  std::uint64_t rows;
  std::size_t dim, bag;
};

using model_shape = std::vector<feature_shape>;

inline model_shape dlrm_shape(std::uint64_t row_limit) {
  model_shape shape;
  for (std::size_t table = 0; table < dlrm::tables; ++table)
    shape.push_back({dlrm::rows_of(table, row_limit), dlrm::dim, dlrm::bag_sizes[table]});
  return shape;
}

/// A ranker of 400 narrow features, most of which have one id.
inline model_shape narrow_shape() {
  constexpr std::array<std::uint64_t, 5> rows = {100, 3'000, 20'000, 100'000, 500'000};
  constexpr std::array<std::size_t, 7> bags = {1, 1, 1, 1, 2, 4, 10};
  model_shape shape;
  for (std::size_t table = 0; table < 400; ++table)
    shape.push_back({rows[table % 5], std::size_t{16} << table % 3, bags[table % 7]});
  return shape;
}

/// Already encoded.
template <class P>
std::vector<es::table_config> tables_of(const model_shape& shape) {
  std::vector<es::table_config> tables;
  for (const feature_shape& each : shape) {
    es::matrix_source source = generated_rows<P>(1, each.dim);
    source.name = dlrm::name_of(tables.size());
    source.rows = each.rows;
    tables.push_back({std::move(source)});
  }
  return tables;
}

/// Zipf's law, with the popular rows strewn over the table.
inline std::uint64_t skewed_row(std::uint64_t rows, std::mt19937_64& random) {
  const double rank = std::pow(static_cast<double>(rows + 1), std::uniform_real_distribution<double>()(random));
  return static_cast<std::uint64_t>(rank) * 104'729 % rows;
}

/// With `ragged`, a bag has anything from no ids to twice its usual number.
enum class traffic : std::uint8_t { uniform, skewed, ragged };

class model_batch {
 public:
  model_batch(const model_shape& shape, std::size_t samples, traffic kind = traffic::uniform, std::uint64_t seed = 1)
      : shape_(shape), samples_(samples), kind_(kind), random_(seed) {
    for (const feature_shape& each : shape) keys.push_back(dlrm::name_of(keys.size())), width_ += each.dim;
    draw();
  }

  [[nodiscard]] std::size_t samples() const { return samples_; }
  [[nodiscard]] std::size_t output_size() const { return samples_ * width_; }
  [[nodiscard]] es::keyed_batch view() const { return {.keys = keys, .ids = ids, .offsets = offsets}; }

  void draw() {
    ids.clear();
    offsets.assign(1, 0);
    for (const feature_shape& each : shape_) {
      for (std::size_t sample = 0; sample < samples_; ++sample) {
        for (std::size_t left = kind_ == traffic::ragged ? random_() % (2 * each.bag + 1) : each.bag; left != 0; --left)
          ids.push_back(static_cast<std::int64_t>(kind_ == traffic::skewed ? skewed_row(each.rows, random_)
                                                                           : random_() % each.rows));
        offsets.push_back(std::ssize(ids));
      }
    }
  }

  std::vector<std::string> keys;
  std::vector<std::int64_t> ids, offsets;

 private:
  model_shape shape_;
  std::size_t samples_, width_ = 0;
  traffic kind_;
  std::mt19937_64 random_;
};

}  // namespace bench
