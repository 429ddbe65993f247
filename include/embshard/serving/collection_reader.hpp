// The handle through which one thread or stream looks up all the tables of a model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/serving/feature_reader.hpp"

namespace embshard {

struct collection_table {
  lease table;
  table_use use = {};
};

struct collection_options {
  /// For the reader of each feature: `max_ids` and `max_bags` are those of one feature.
  reader_options reader = {};
  /// The outputs that are wanted, in order. By default all of them: by table, and then as each lists its features.
  std::vector<std::string> outputs = {};
  /// Whether shards send sums and not rows. Results then depend on the plan, in their last bits.
  /// Tables that pool by `max`, are virtual or have a default row still send rows.
  bool pools_at_owner = false;
};

/// Where one feature's rows are in the output: `rows` of them, of `dim` values, from `offset` and `stride` apart.
struct output_block {
  std::string name;  ///< The feature's; `feature@table` if it reads several tables.
  std::size_t dim = 0, rows = 0, offset = 0, stride = 0;
};

struct output_layout {
  std::size_t size = 0;  ///< The values that the output must hold.
  std::vector<output_block> blocks = {};
};

namespace detail {

struct model_output {
  std::string name, key;
  std::size_t table;
};

struct model {
  std::vector<collection_table> tables;
  std::vector<model_output> outputs;

  [[nodiscard]] std::vector<model_output> choose(const std::vector<std::string>& names) const {
    std::vector<model_output> chosen;
    for (const std::string& name : names) {
      const auto found =
          std::find_if(outputs.begin(), outputs.end(), [&](const model_output& output) { return output.name == name; });
      if (found == outputs.end())
        fail(errc::not_found, "the collection has no output '", name,
             "'; one that several tables share is called feature@table");
      chosen.push_back(*found);
    }
    return names.empty() ? outputs : chosen;
  }
};

}  // namespace detail

/// As `reader`, for keyed batches. The reads of all its tables that reduce on the CPU are in flight together, in one
/// queue. An error names the feature and the table, and positions count from the start of the feature.
class collection_reader {
 public:
  collection_reader(std::shared_ptr<const detail::model> model, const collection_options& options)
      : state_(std::make_unique<state>(std::move(model), options)) {}

  /// The pooled output is `[samples, sum of dims]`, with the features side by side. If the keys have batch sizes of
  /// their own and no inverse indices, it is each feature's `[bags, dim]` in turn. Valid until the next call.
  const output_layout& pooled_layout(const keyed_batch& batch) { return lay_out(batch, true); }
  /// The sequence output is each feature's `[ids, dim]` in turn. Its lengths are those of the batch.
  const output_layout& sequence_layout(const keyed_batch& batch) { return lay_out(batch, false); }

  /// `out` may have a stride if it is one matrix. The mask of `misses` is over all the batch's ids, and default rows
  /// are those of the tables.
  lookup_result pool(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return run(batch, true, out.matrix(), misses);
  }
  lookup_result gather(const keyed_batch& batch, host_output out, const miss_rules& misses = {}) {
    return run(batch, false, out.matrix(), misses);
  }

  /// For a reader with a `device`. The batch is free again on return, and `out` is ready in stream order.
  lookup_result pool_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {}) {
    return run(batch, true, out.matrix(), misses);
  }
  lookup_result gather_async(const keyed_batch& batch, device_output out, const miss_rules& misses = {}) {
    return run(batch, false, out.matrix(), misses);
  }

  /// As `reader::wait`.
  lookup_result wait() {
    lookup_result total;
    for (detail::feature_reader& feature : state_->features) detail::add_to(total, feature.own_reader().wait());
    return total;
  }

  [[nodiscard]] std::optional<read_path> path() const { return state_->queue.path; }

  // The rest is for the library.

  /// `between` runs once all reads have been asked for, before any is waited for.
  template <class Between>
  lookup_result run(const keyed_batch& batch, bool is_pooled, detail::output_matrix out, const miss_rules& misses,
                    Between between) {
    state& own = *state_;
    const output_layout& layout = lay_out(batch, is_pooled);
    const bool is_matrix = is_pooled && own.input.is_rectangular() && own.width != 0;
    if (!is_matrix && out.stride != 0)
      detail::fail(errc::invalid_argument, "an output that is not one matrix takes no stride");
    out = is_matrix ? detail::checked_output(out, own.input.samples(), own.width)
                    : detail::checked_output(out, layout.size, 1);
    if (!misses.default_row.empty())
      detail::fail(errc::invalid_argument, "a collection takes its default rows from its tables");
    detail::begin_misses(misses, batch.ids.size(), 0);
    try {
      for (std::size_t i = 0; i < own.features.size(); ++i) own.features[i].start(own.input[i], is_pooled, misses);
      between();
      lookup_result total;
      for (std::size_t i = 0; i < own.features.size(); ++i) {
        const output_block& block = layout.blocks[i];
        const std::size_t offset = block.rows == 0 ? 0 : block.offset;
        const detail::output_matrix part{out.at(0, offset), out.size - offset, is_matrix ? out.stride : block.dim,
                                         out.type, out.space};
        detail::add_to(total, own.features[i].finish(own.input[i], is_pooled, part, misses, own.scratch));
      }
      return total;
    } catch (...) {
      for (detail::feature_reader& feature : own.features) feature.cancel();
      throw;
    }
  }

 private:
  struct state {
    std::shared_ptr<const detail::model> model;
    read_context queue;
    std::deque<detail::feature_reader> features;
    detail::keyed_bags input;
    detail::detour scratch;
    output_layout layout;
    std::size_t width = 0;

    state(std::shared_ptr<const detail::model> tables, const collection_options& options)
        : model(std::move(tables)),
          queue(detail::context_for(options.reader)),
          input(keys_of(model->choose(options.outputs)), options.reader.max_bags, options.reader.memory),
          scratch{detail::buffer<float>(options.reader.memory), detail::buffer<std::byte>(options.reader.memory)} {
      reader_options each = options.reader;
      each.shared_queue = &queue;
      queue.defers_queue = true;
      for (const detail::model_output& output : model->choose(options.outputs)) {
        const collection_table& entry = model->tables[output.table];
        layout.blocks.push_back(
            {output.name,
             features.emplace_back(output.key, entry.table, entry.use, each, options.pools_at_owner).dim()});
        width += entry.table.dim();
      }
      if (queue.make_queue != nullptr) queue.make_queue(queue);
    }

    static std::vector<std::string> keys_of(const std::vector<detail::model_output>& outputs) {
      std::vector<std::string> keys(outputs.size());
      std::transform(outputs.begin(), outputs.end(), keys.begin(),
                     [](const detail::model_output& output) { return output.key; });
      return keys;
    }
  };

  lookup_result run(const keyed_batch& batch, bool is_pooled, const detail::output_matrix& out,
                    const miss_rules& misses) {
    return run(batch, is_pooled, out, misses, [] {});
  }

  const output_layout& lay_out(const keyed_batch& batch, bool is_pooled) {
    state& own = *state_;
    own.input.take(batch);
    const bool is_matrix = is_pooled && own.input.is_rectangular();
    std::size_t next = 0;
    for (std::size_t i = 0; i < own.features.size(); ++i) {
      output_block& block = own.layout.blocks[i];
      block.rows = is_matrix   ? own.input.samples()
                   : is_pooled ? own.input[i].bags.size()
                               : own.input[i].bags.ids().size();
      block.stride = is_matrix ? own.width : block.dim;
      block.offset = std::exchange(next, next + block.dim * (is_matrix ? 1 : block.rows));
    }
    own.layout.size = is_matrix ? own.input.samples() * own.width : next;
    return own.layout;
  }

  std::unique_ptr<state> state_;
};

}  // namespace embshard
