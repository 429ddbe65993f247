// Seeded random models, plans and keyed batches. What they must give comes from each feature by itself, unsharded.
#pragma once

#include <deque>
#include <map>

#include "support/back_ends.hpp"

namespace testing {

template <template <class...> class Collection>
using with_model_precisions = Collection<es::int4, es::int8, es::fp16, es::fp32>;

struct model_table {
  es::table_config config;
  floats values;  ///< The rows, and then the default row.
  std::size_t rows = 0, dim = 0;
  ids row_ids, bucket_counts;
  std::uint64_t id_count = 0;
  bytes packed;
};

struct model_batch {
  std::vector<std::string> keys;
  ids values, lengths, offsets = {0}, batch_sizes, inverse;
  floats weights;
  bool gives_offsets = false;

  [[nodiscard]] es::keyed_batch view() const {
    return {keys,
            values,
            gives_offsets ? es::index_span() : lengths,
            gives_offsets ? offsets : es::index_span(),
            weights,
            batch_sizes,
            inverse};
  }
};

struct model_result {
  floats values;
  std::size_t missing = 0;
};

class random_model {
 public:
  /// Its shardings are over `places` places, in hosts of two.
  random_model(dice& random, std::size_t places);

  [[nodiscard]] std::vector<es::table_config> tables() const;
  /// Deals out new shardings, for the same tables in any form.
  void reshard(dice& random, std::size_t places, std::vector<es::table_config>& tables) const;
  [[nodiscard]] model_batch batch(dice& random) const;
  [[nodiscard]] model_result expected(const model_batch& batch, bool is_pooled) const;

  /// Runs one batch both pooled and as sequences. Pooling at the owner need only be close.
  using lookup = std::function<es::lookup_result(const es::keyed_batch&, bool is_pooled, floats& out)>;
  void check(const model_batch& batch, const lookup& run, bool is_exact = true) const;

 private:
  void add_table(dice& random);
  [[nodiscard]] floats look_up(const model_table& table, const model_batch& batch, std::size_t key, bool is_pooled,
                               std::size_t& missing) const;

  std::deque<model_table> tables_;
  std::map<std::string, const model_table*> table_of_key_;
  bool has_max_ = false;
};

template <class Reader>
random_model::lookup on_collection(Reader& reader) {
  return [&reader](const es::keyed_batch& batch, bool is_pooled, floats& out) {
    return is_pooled ? reader.pool(batch, out) : reader.gather(batch, out);
  };
}

}  // namespace testing
