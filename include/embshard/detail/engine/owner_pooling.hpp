// Pooling at the owner: each shard sums its own rows of each bag, and only the sums travel.
//
// The sums are added in FP32 in the order of the shards, so a result depends on the plan and on nothing else.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/cpu/targets.hpp"
#include "embshard/detail/engine/staged_batch.hpp"
#include "embshard/serving/collection_options.hpp"
#include "embshard/sharding/bucketize.hpp"

namespace embshard::detail {

struct partial_sums {
  const std::byte* values;  ///< FP32, at any alignment: the band's columns of each bag,
  std::size_t stride;       ///< this many values apart.
  lookup_result result;
};

/// Sums bags of one shard's rows, here or on another host.
class shard_pooler {
 public:
  virtual ~shard_pooler() = default;
  /// The ids count from the start of the shard. The bags stay valid until `collect` or `cancel`.
  virtual void submit(const bag_batch& bags, const table_changes* changes) = 0;
  virtual partial_sums collect(on_miss absent) = 0;
  virtual void cancel() noexcept = 0;
};

/// Reduces where the shard is: on its GPU, or on the CPU.
class local_pooler final : public shard_pooler {
 public:
  local_pooler(const std::shared_ptr<const snapshot>& shard, const reader_options& options, read_context& queue)
      : batch_(std::make_shared<const feature_list>(features_of_table(shard)),
               {.reader = options, .shared_queue = &queue}),
        dim_(shard->dim),
        first_column_(shard->bands[0].columns.begin),
        sums_(queue.memory) {
    sums_.reserve(options.max_bags * dim_);
  }

  void submit(const bag_batch& bags, const table_changes* changes) override {
    batch_.use_changes([&](std::size_t /*table*/) { return changes; });
    batch_.bind(bags, reduction::sum, {});
    batch_.stage();
  }

  partial_sums collect(on_miss absent) override {
    const std::size_t size = batch_.bound().all().size() * dim_;
    sums_.reserve(size);
    const lookup_result result = batch_.reduce({host_output(std::span(sums_.data(), size)).matrix()},
                                               {.absent = absent}, batch_.model(), batch_.model().context().threads);
    return {reinterpret_cast<const std::byte*>(sums_.data() + first_column_), dim_, result};
  }

  void cancel() noexcept override { batch_.finish(); }

 private:
  staged_batch batch_;
  std::size_t dim_, first_column_;
  buffer<float> sums_;
};

/// For one feature of a table that is not virtual.
class owner_pooling final : public owner_sums {
 public:
  owner_pooling(const snapshot& table, reader_options options, read_context& queue)
      : table_(table), sums_(queue.memory) {
    options.stats = nullptr;
    const int device = std::exchange(options.device, -1);
    const cuda_stream stream = options.stream;
    for (const band& columns : table_.bands) {
      open_band& open = bands_.emplace_back();
      for (const slice& part : columns.slices) {
        open.cuts.starts.push_back(part.rows.begin);
        // The caller's stream is that of one GPU.
        options.stream = part.access.device == (device >= 0 ? device : table_.device()) ? stream : nullptr;
        std::unique_ptr<shard_pooler> owner(part.owner->open_pooler());
        if (owner == nullptr) {
          const std::shared_ptr<snapshot> view = shard_view(table_, columns, part);
          view->first_row = part.rows.begin;
          owner = std::make_unique<local_pooler>(view, options, queue);
        }
        open.owners.push_back(std::move(owner));
      }
      open.cuts.starts.push_back(table_.rows);
    }
  }

  void start(const bag_batch& bags, const id_resolver& resolver, const table_changes* changes) override {
    for (open_band& open : bands_) {
      open.cuts.bags = bags.size();
      const auto row_at = [&](const feature_cuts& /*cuts*/, std::size_t position) {
        return resolver.row_of(bags.ids()[position]);
      };
      sort_by_shard(bags, {&open.cuts, 1}, open.owners.size(), row_at, open.sorted);
      for (std::size_t shard = 0; shard < open.owners.size(); ++shard) {
        const std::size_t first = open.sorted.starts[shard], count = open.sorted.starts[shard + 1] - first;
        if (count == 0) continue;
        const std::span<const float> weights = open.sorted.weights;
        open.owners[shard]->submit(
            bag_batch::from_lengths(std::span(open.sorted.ids).subspan(first, count),
                                    std::span(open.sorted.lengths).subspan(shard * bags.size(), bags.size()),
                                    weights.empty() ? weights : weights.subspan(first, count)),
            changes);
      }
    }
  }

  lookup_result finish(const bag_batch& bags, reduction op, const id_resolver& resolver, on_miss absent,
                       const output_matrix& into) override {
    const std::size_t dim = table_.dim;
    sums_.reserve(bags.size() * dim);
    float* out = sums_.data();
    std::fill_n(out, bags.size() * dim, 0.0F);
    lookup_result total;
    for (std::size_t index = 0; index < bands_.size(); ++index) {
      const index_range columns = table_.bands[index].columns;
      const open_band& open = bands_[index];
      for (std::size_t shard = 0; shard < open.owners.size(); ++shard) {
        if (open.sorted.starts[shard] == open.sorted.starts[shard + 1]) continue;
        partial_sums sums = open.owners[shard]->collect(absent);
        if (index != 0) sums.result.missing = 0;
        add_to(total, sums.result);
        for (std::size_t bag = 0; bag < bags.size(); ++bag) {
          for (std::size_t column = 0; column < columns.size(); ++column)
            out[bag * dim + columns.begin + column] +=
                load_unaligned<float>(sums.values + (bag * sums.stride + column) * sizeof(float));
        }
      }
    }
    if (op == reduction::mean) average(bags, resolver, out);
    for (std::size_t bag = 0; bag < bags.size(); ++bag)
      on_portable::plain_row_kernels.narrow(into.type, out + bag * dim, into.at(bag, 0), dim);
    return total;
  }

  void cancel() noexcept override {
    for (const open_band& open : bands_) {
      for (const auto& owner : open.owners) owner->cancel();
    }
  }

 private:
  struct open_band {
    feature_cuts cuts;
    bucketized_batch sorted;
    std::vector<std::unique_ptr<shard_pooler>> owners;
  };

  /// By the whole bag's count, and not each shard's.
  void average(const bag_batch& bags, const id_resolver& resolver, float* out) const {
    for (std::size_t bag = 0, position = 0; bag < bags.size(); ++bag) {
      std::size_t count = 0;
      for (const std::size_t end = position + bags.length(bag); position < end; ++position)
        count += resolver.is_padding(bags.ids()[position]) ? 0U : 1U;
      for (float& value : std::span(out + bag * table_.dim, count > 1 ? table_.dim : 0))
        value /= static_cast<float>(count);
    }
  }

  const snapshot& table_;
  std::vector<open_band> bands_;
  buffer<float> sums_;
};

inline staging_options staging_for(const collection_options& options) {
  const auto open_owners = [](const snapshot& table, const reader_options& settings, read_context& queue) {
    return std::unique_ptr<owner_sums>(std::make_unique<owner_pooling>(table, settings, queue));
  };
  return {.reader = options.reader, .open_owners = options.pools_at_owner ? +open_owners : nullptr};
}

}  // namespace embshard::detail
