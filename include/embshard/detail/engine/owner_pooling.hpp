// Pooling at the owner: each shard sums its own rows of each bag, and only the sums travel.
//
// The sums are added in FP32 in the order of the shards, so a result depends on the plan and on nothing else.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <memory_resource>
#include <span>
#include <utility>
#include <vector>

#include "embshard/detail/engine/table_reader.hpp"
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
  local_pooler(const std::shared_ptr<const snapshot>& shard, const reader_options& options, read_context* shared_queue,
               std::pmr::memory_resource* scratch)
      : reader_(shard, options, shared_queue),
        dim_(shard->dim),
        first_column_(shard->bands[0].columns.begin),
        sums_(scratch) {
    sums_.reserve(options.max_bags * dim_);
  }

  void submit(const bag_batch& bags, const table_changes* changes) override {
    bags_ = bags;
    reader_.use_changes(changes);
    reader_.start(bags.ids(), reduction::sum, {});
  }

  partial_sums collect(on_miss absent) override {
    sums_.reserve(bags_.size() * dim_);
    const lookup_result result =
        reader_.run(bags_, reduction::sum, host_output(std::span(sums_.data(), bags_.size() * dim_)).matrix(), {},
                    {.absent = absent});
    return {reinterpret_cast<const std::byte*>(sums_.data() + first_column_), dim_, result};
  }

  void cancel() noexcept override { reader_.get_engine().cancel(); }

 private:
  table_reader reader_;
  std::size_t dim_, first_column_;
  bag_batch bags_ = {{}, {}};
  buffer<float> sums_;
};

/// For one feature of a table that is not virtual.
class owner_pooling {
 public:
  owner_pooling(const snapshot& table, reader_options options, read_context* shared_queue,
                std::pmr::memory_resource* scratch)
      : table_(table) {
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
          owner = std::make_unique<local_pooler>(view, options, shared_queue, scratch);
        }
        open.owners.push_back(std::move(owner));
      }
      open.cuts.starts.push_back(table_.rows);
    }
  }

  void start(const bag_batch& bags, const id_rules& rules, const table_changes* changes) {
    const id_resolver resolver(rules, table_.rows, true);
    resolver.note_bad_id();
    bad_ids_ = resolver.report_bad_ids(bags.ids());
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

  /// Fills `out`, which is `[bags, dim]`.
  lookup_result finish(const bag_batch& bags, reduction op, const id_rules& rules, on_miss absent, float* out) {
    const std::size_t dim = table_.dim;
    std::fill_n(out, bags.size() * dim, 0.0F);
    lookup_result total{.bad_ids = bad_ids_};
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
    if (op == reduction::mean) average(bags, {rules, table_.rows, true}, out);
    return total;
  }

  void cancel() noexcept {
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
  std::size_t bad_ids_ = 0;
};

}  // namespace embshard::detail
