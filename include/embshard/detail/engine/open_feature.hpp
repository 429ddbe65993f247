// One feature as a staged batch has it: a copy of its table, the sessions to that, and its rules for the call.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "embshard/detail/engine/feature_list.hpp"
#include "embshard/detail/engine/row_fetcher.hpp"

namespace embshard::detail {

/// Sums a feature's bags where its shards are. See owner_pooling.hpp.
class owner_sums {
 public:
  virtual ~owner_sums() = default;
  virtual void start(const bag_batch& bags, const id_resolver& resolver, const table_changes* changes) = 0;
  virtual lookup_result finish(const bag_batch& bags, reduction op, const id_resolver& resolver, on_miss absent,
                               const output_matrix& out) = 0;
  virtual void cancel() noexcept = 0;
};

/// What a staged batch is for, and what it shares.
struct staging_options {
  reader_options reader = {};
  bool is_prefetch = false;  ///< It then has no GPU backends, and borrows no row from a cache.
  read_context* shared_queue = nullptr;
  std::unique_ptr<owner_sums> (*open_owners)(const snapshot& table, const reader_options&,
                                             read_context& queue) = nullptr;
};

struct open_feature {
  std::shared_ptr<const snapshot> loaded, table;  ///< All copies, and the one that is read.
  lookup_meter meter;
  const table_changes* changes = nullptr;  ///< What a live table's version adds to its shards.
  id_resolver resolver{{}, 0, false};
  std::optional<virtual_resolver> virtual_ids;  ///< For a virtual table, whose `resolver` only checks the range.
  kept_value pruning = {};                      ///< What the resolver views, since a prefetch outlives its call.
  int device = -1;                              ///< The GPU that reduces it, if any.
  // In this order, so that they end their work before the rows go.
  std::unique_ptr<owner_sums> owners;
  std::optional<row_fetcher> fetcher;  ///< Unless it has a GPU.
  std::span<strip> strips;
  bool is_staged = false;  ///< Whether the fetcher has the batch under way.

  open_feature(const feature& listed, const staging_options& options, read_context& context)
      : loaded(listed.loaded), table(replica_for(loaded, options.reader)), meter(options.reader.stats, *table) {
    read_context& queue = options.shared_queue != nullptr ? *options.shared_queue : context;
    if (options.reader.device >= 0 && listed.gpu == nullptr)
      fail(errc::unsupported, "no GPU kernels were compiled for it: list a GPU tier, even one that gets no rows");
    if (!options.is_prefetch && (options.reader.device >= 0 || table->device() >= 0)) {
      device = options.reader.device >= 0 ? options.reader.device : table->device();
    } else {
      const auto route_for = [&](const band& /*columns*/, const slice& part) {
        return route{part.owner->open(context)};
      };
      fetcher.emplace(*table, route_for, context, meter.tiers(), false);
    }
    // A missing row or a maximum is no term of a sum.
    if (options.open_owners != nullptr && listed.mode != max && listed.default_row.empty() && !table->is_virtual())
      owners = options.open_owners(*table, options.reader, queue);
  }

  [[nodiscard]] bool is_on_gpu() const { return device >= 0; }

  /// Null unless some rows must not be taken from the shards.
  [[nodiscard]] const table_changes* updated() const {
    return changes != nullptr && !changes->layers.empty() ? changes : nullptr;
  }

  [[nodiscard]] fetch_terms terms(const miss_rules& misses = {}) const {
    return {&resolver, updated(), misses, nullptr, virtual_ids ? &*virtual_ids : nullptr};
  }

  void use_rules(const id_rules& rules, bool is_pooled, shared_flag& alarm) {
    pruning = rules.pruning.kept();
    // In place, because copying what was just written would stall a small lookup.
    if (table->ids == nullptr) {
      std::construct_at(&resolver, rules, table->rows, is_pooled, &alarm);
    } else {
      std::construct_at(&resolver, id_rules{.bad_ids = rules.bad_ids}, table->ids->space.id_count(), false, &alarm);
      virtual_ids.emplace(*table, changes, rules, is_pooled, resolver);
    }
    if (!fetcher) return;
    fetcher->use(terms());
    if (!fetcher->needs_staging()) aim_strips(std::nullopt);
  }

  /// Has each strip read its band's only shard if it can, and otherwise ask the fetcher. `dense` is the whole table.
  void aim_strips(const std::optional<host_rows>& dense) {
    std::size_t band_index = 0;
    for (strip& each : strips) {
      while (each.column >= table->bands[band_index].columns.end) ++band_index;
      const std::vector<slice>& slices = table->bands[band_index].slices;
      if (dense) {
        each.read_from(*dense);
      } else if (slices.size() == 1 && slices[0].chunks == nullptr && !fetcher->needs_staging() &&
                 updated() == nullptr) {
        each.read_from(slices[0].access.rows);
      } else {
        each.read_from(fetcher->source_of(band_index));
      }
    }
  }
};

}  // namespace embshard::detail
