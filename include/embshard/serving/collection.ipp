// The definitions for collection.hpp.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/detail/engine/owner_pooling.hpp"
#include "embshard/detail/load/model.hpp"
#include "embshard/serving/collection.hpp"

namespace embshard {

EMBSHARD_INLINE collection_lease::collection_lease(std::vector<collection_table> tables)
    : model_(detail::make_model(std::move(tables))) {}

EMBSHARD_INLINE std::span<const collection_table> collection_lease::tables() const { return model_->tables; }

EMBSHARD_INLINE const lease& collection_lease::table(const std::string& name) const {
  for (const collection_table& entry : tables()) {
    if (entry.table.name() == name) return entry.table;
  }
  detail::fail(errc::not_found, "the collection has no table '", name, "'");
}

EMBSHARD_INLINE collection_reader collection_lease::reader(const collection_options& options) const {
  return collection_reader(std::make_unique<detail::model_reader>(detail::features_of_model(model_, options.outputs),
                                                                  detail::staging_for(options)));
}

EMBSHARD_INLINE memory_ledger collection_lease::ledger() const {
  return tables().empty() ? memory_ledger() : tables()[0].table.ledger();
}

}  // namespace embshard
