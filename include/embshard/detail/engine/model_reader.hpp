// Lookups of keyed batches in one load of a model.
#pragma once

#include <algorithm>
#include <cstddef>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/engine/feature_reader.hpp"
#include "embshard/serving/collection_options.hpp"
#include "embshard/serving/output_layout.hpp"

namespace embshard::detail {

struct model_output {
  std::string name, key;
  std::size_t table;
};

struct model {
  std::vector<collection_table> tables;
  std::vector<model_output> outputs;

  [[nodiscard]] memory_ledger ledger() const { return tables.empty() ? memory_ledger() : tables[0].table.ledger(); }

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

/// The members of `collection_reader` say what these do.
class model_reader {
 public:
  model_reader(std::shared_ptr<const model> tables, const collection_options& options)
      : model_(std::move(tables)),
        outputs_(model_->choose(options.outputs)),
        accounts_(model_->ledger(), {}),
        queue_(context_for(tracking_host_memory(options.reader, accounts_))),
        input_(keys(), options.reader.max_bags, queue_.memory),
        scratch_{buffer<float>(queue_.memory), buffer<std::byte>(queue_.memory)} {
    queue_.state.defers_queue = true;
    for (const model_output& output : outputs_) {
      const collection_table& entry = model_->tables[output.table];
      features_.emplace_back(output.key, entry.table, entry.use, options.reader, queue_, options.pools_at_owner);
      layout_.blocks.push_back({output.name, entry.table.dim()});
      width_ += entry.table.dim();
    }
    if (queue_.state.make_queue != nullptr) queue_.state.make_queue(queue_);
  }

  [[nodiscard]] const output_layout& layout() const { return layout_; }
  [[nodiscard]] const model* loaded() const { return model_.get(); }
  [[nodiscard]] std::optional<read_path> path() const { return queue_.state.path; }

  [[nodiscard]] std::vector<const engine*> engines() {
    std::vector<const engine*> all(features_.size());
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = &features_[i].get_reader().get_engine();
    return all;
  }

  /// `changes_of(table)` is as in `table_reader::use_changes`.
  template <class ChangesOf>
  void use_changes(ChangesOf changes_of) {
    for (std::size_t i = 0; i < features_.size(); ++i) features_[i].use_changes(changes_of(outputs_[i].table));
  }

  const output_layout& lay_out(const keyed_batch& batch, bool is_pooled) {
    input_.take(batch);
    const bool is_matrix = is_pooled && input_.is_rectangular();
    std::size_t next = 0;
    for (std::size_t i = 0; i < features_.size(); ++i) {
      output_block& block = layout_.blocks[i];
      block.rows = is_matrix ? input_.samples() : is_pooled ? input_[i].bags.size() : input_[i].bags.ids().size();
      block.stride = is_matrix ? width_ : block.dim;
      block.offset = std::exchange(next, next + block.dim * (is_matrix ? 1 : block.rows));
    }
    layout_.size = is_matrix ? input_.samples() * width_ : next;
    return layout_;
  }

  /// `between` runs once all reads have been asked for, before any is waited for.
  template <class Between>
  lookup_result run(const keyed_batch& batch, bool is_pooled, output_matrix out, const miss_rules& misses,
                    Between between) {
    lay_out(batch, is_pooled);
    const bool is_matrix = is_pooled && input_.is_rectangular() && width_ != 0;
    if (!is_matrix && out.stride != 0) fail(errc::invalid_argument, "an output that is not one matrix takes no stride");
    out = is_matrix ? checked_output(out, input_.samples(), width_) : checked_output(out, layout_.size, 1);
    if (!misses.default_row.empty())
      fail(errc::invalid_argument, "a collection takes its default rows from its tables");
    begin_misses(misses, batch.ids.size(), 0);
    try {
      for (std::size_t i = 0; i < features_.size(); ++i) features_[i].start(input_[i], is_pooled, misses);
      between();
      lookup_result total;
      for (std::size_t i = 0; i < features_.size(); ++i) {
        const output_block& block = layout_.blocks[i];
        const std::size_t offset = block.rows == 0 ? 0 : block.offset;
        const output_matrix part{out.at(0, offset), out.size - offset, is_matrix ? out.stride : block.dim, out.type,
                                 out.space};
        add_to(total, features_[i].finish(input_[i], is_pooled, part, misses, scratch_));
      }
      return total;
    } catch (...) {
      for (feature_reader& feature : features_) feature.cancel();
      throw;
    }
  }

  lookup_result wait() {
    lookup_result total;
    for (feature_reader& feature : features_) add_to(total, feature.get_reader().wait());
    return total;
  }

 private:
  [[nodiscard]] std::vector<std::string> keys() const {
    std::vector<std::string> listed(outputs_.size());
    std::transform(outputs_.begin(), outputs_.end(), listed.begin(),
                   [](const model_output& output) { return output.key; });
    return listed;
  }

  std::shared_ptr<const model> model_;
  std::vector<model_output> outputs_;
  memory_accounts accounts_;
  read_context queue_;
  std::deque<feature_reader> features_;
  keyed_bags input_;
  pooled_scratch scratch_;
  output_layout layout_;
  std::size_t width_ = 0;
};

}  // namespace embshard::detail
