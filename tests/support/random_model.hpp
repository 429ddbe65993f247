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
  std::vector<std::string> shared = {};
  std::vector<std::size_t> first_bags = {0};  ///< By key, and then the end.
  std::size_t samples = 0;

  [[nodiscard]] es::keyed_batch view() const {
    return {keys,
            values,
            gives_offsets ? es::index_span() : lengths,
            gives_offsets ? offsets : es::index_span(),
            weights,
            batch_sizes,
            inverse,
            shared};
  }
};

struct model_result {
  floats values;
  std::size_t missing = 0;
};

class random_model {
 public:
  /// Its shardings are over `places` places, in hosts of two.
  random_model(dice& random, std::size_t places, std::size_t most_tables = 4);

  [[nodiscard]] std::vector<es::table_config> tables() const;
  /// Deals out new shardings, for the same tables in any form.
  void reshard(dice& random, std::size_t places, std::vector<es::table_config>& tables) const;
  [[nodiscard]] model_batch batch(dice& random, std::size_t most_samples = 20) const;

  /// Runs one batch both pooled and as sequences. Pooling at the owner need only be close.
  using lookup = std::function<es::lookup_result(const es::keyed_batch&, bool is_pooled, floats& out)>;
  void check(const model_batch& batch, const lookup& run, bool is_exact = true) const;

  /// Runs one batch through a call that fills both outputs.
  using whole_lookup = std::function<es::lookup_result(const es::keyed_batch&, floats& pooled, floats& sequences)>;
  void check_whole(const model_batch& batch, const whole_lookup& run) const;

 private:
  void add_table(dice& random);
  /// Unless `is_by_kind`, all tables are pooled or all are gathered.
  [[nodiscard]] model_result expected(const model_batch& batch, bool is_pooled, bool is_by_kind) const;
  [[nodiscard]] floats look_up(const model_table& table, const model_batch& batch, std::size_t key, bool is_pooled,
                               std::size_t& missing) const;

  std::deque<model_table> tables_;
  std::map<std::string, const model_table*> table_of_key_;
  bool needs_weights_ = false;
};

template <class Reader>
random_model::lookup on_collection(Reader& reader) {
  return [&reader](const es::keyed_batch& batch, bool is_pooled, floats& out) {
    return is_pooled ? reader.pool(batch, out) : reader.gather(batch, out);
  };
}

template <class Reader>
random_model::whole_lookup through_lookup(Reader& reader) {
  return [&reader](const es::keyed_batch& batch, floats& pooled, floats& sequences) {
    const es::model_layout& layout = reader.layout(batch);
    BOOST_TEST((layout.pooled.size == pooled.size() && layout.sequences.size == sequences.size()));
    return reader.lookup(batch, pooled, sequences);
  };
}

inline random_model::whole_lookup through_prefetch(es::collection_reader& producer, es::collection_reader& consumer) {
  return [&](const es::keyed_batch& batch, floats& pooled, floats& sequences) {
    return consumer.lookup(producer.prefetch(batch), pooled, sequences);
  };
}

}  // namespace testing
