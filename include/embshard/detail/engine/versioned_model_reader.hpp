// The state behind a `collection_reader`: chooses the version of each lookup.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/detail/engine/versioned_reader.hpp"

namespace embshard::detail {

class versioned_model_reader : public versioned_reader<model_reader> {
 public:
  versioned_model_reader(std::shared_ptr<const model> fixed, const collection_options& options) {
    bound = std::make_unique<model_reader>(std::move(fixed), options);
  }

  versioned_model_reader(std::shared_ptr<version_registry> registry, collection_options options)
      : options_(std::move(options)) {
    pin.emplace(std::move(registry));
    refresh();
  }

  model_reader& refresh() {
    const pin_guard guard(pin_or_null());
    if (pin) follow();
    return *bound;
  }

  lookup_result run(const keyed_batch& batch, bool is_pooled, const output_matrix& out, const miss_rules& misses) {
    const pin_guard guard(pin_or_null());
    if (pin) follow();
    return stamped(bound->run(batch, is_pooled, out, misses, [] {}));
  }

 private:
  void follow() {
    const model_version& current = pin->hold();
    if (bound == nullptr || bound->loaded() != current.whole.get())
      rebind(std::make_unique<model_reader>(current.whole, options_));
    bound->use_changes([&](std::size_t table) { return &current.tables[table].changes; });
    version = current.number;
  }

  collection_options options_;
};

}  // namespace embshard::detail
