// One version of a live model, held so that its tables can be read through like sources while updates go on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/engine/listed_ids.hpp"
#include "embshard/detail/engine/staged_batch.hpp"
#include "embshard/detail/live/version_keeper.hpp"
#include "embshard/detail/load/model.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::detail {

/// For one thread. It is a reader like any other, but takes nothing into host caches.
class held_version {
 public:
  explicit held_version(std::shared_ptr<version_registry> registry)
      : pin_(std::move(registry)), version_(pin_.hold()) {}

  /// Their sources are good for as long as this object is.
  [[nodiscard]] std::vector<table_config> tables() {
    std::vector<table_config> all;
    all.reserve(version_.tables.size());
    for (std::size_t index = 0; index < version_.tables.size(); ++index) {
      all.push_back({.source = source_of(version_.tables[index]),
                     .use = version_.whole->tables[index].use,
                     .revision = revision()});
    }
    return all;
  }

  [[nodiscard]] model_revision revision() const { return revision_of(version_); }

 private:
  [[nodiscard]] matrix_source source_of(const table_version& held) {
    const snapshot& table = *held.table;
    listed_ids listed = table.ids != nullptr ? list_ids(table, held.changes) : listed_ids{};
    const auto rows = std::make_shared<const std::vector<std::uint32_t>>(std::move(listed.rows));
    const auto read = [this, &held, rows](std::uint64_t first, std::span<std::byte> out) {
      std::vector<std::int64_t> numbers(out.size() / held.table->format.size(held.table->dim).total());
      for (std::size_t i = 0; i < numbers.size(); ++i)
        numbers[i] = static_cast<std::int64_t>(rows->empty() ? first + i : (*rows)[first + i]);
      batch_for(held).copy(numbers, out, {}, {}, {.absent = on_miss::raise});
    };
    return {table.name, listed.ids != nullptr ? rows->size() : table.rows, table.dim, table.format, read, nullptr,
            listed.ids};
  }

  /// Only one table is open at a time, and all share a queue of the kernel's.
  [[nodiscard]] staged_batch& batch_for(const table_version& held) {
    if (open_ == &held) return *batch_;
    open_ = nullptr;
    batch_.emplace(std::make_shared<const feature_list>(features_of_table(by_row(*held.table))),
                   staging_options{.shared_queue = &scan_});
    batch_->use_changes([&](std::size_t /*table*/) { return &held.changes; });
    open_ = &held;
    return *batch_;
  }

  version_pin pin_;
  const model_version& version_;
  read_context scan_{.state = {.is_scanning = true}};
  std::optional<staged_batch> batch_;
  const table_version* open_ = nullptr;
};

}  // namespace embshard::detail
