// What `open` returns: a model and its tables, whatever their precisions and tiers. Needs xxHash's header.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "embshard/live/live_collection.hpp"

namespace embshard {

class model_table;

namespace detail {

struct opened_model;
struct opened_table;

const opened_table& state_of(const model_table& table);

}  // namespace detail

/// One table of a `model`, which it keeps alive. Cheap to copy, and safe to use from many threads.
class model_table {
 public:
  /// Returns the table's name.
  [[nodiscard]] const std::string& name() const;
  /// Returns the number of valid ids, which start at 0. Only a virtual table has more ids than rows. If it
  /// takes every 64-bit id, this is 2^64 - 1.
  [[nodiscard]] std::uint64_t id_count() const;
  /// Returns whether it is a managed-collision table, whose ids are not the numbers of its rows.
  [[nodiscard]] bool is_managed() const;
  /// Returns the number of columns in a row.
  [[nodiscard]] std::size_t dim() const;
  /// Returns the precision that it is served in, as plain data.
  [[nodiscard]] const row_format& format() const;
  /// Returns what the model does with it: its features, its pooling and its rules for ids.
  [[nodiscard]] const table_use& use() const;

  /// Returns a new reader, for one thread. It follows updates. The table's own `padding_idx`, other id rules and
  /// default row apply unless a call gives others. Position weights belong to features, so only `model::reader` has
  /// them.
  [[nodiscard]] embshard::reader reader(const reader_options& options = {}) const;

 private:
  friend class model;
  friend const detail::opened_table& detail::state_of(const model_table& table);

  model_table(std::shared_ptr<const detail::opened_model> owner, std::size_t index);

  std::shared_ptr<const detail::opened_model> model_;
  std::size_t index_;
};

/// The tables that `open` has loaded. Cheap to copy, and safe to use from many threads. Readers may outlive it.
class model {
 public:
  /// Call `open` to get one.
  explicit model(std::shared_ptr<const detail::opened_model> state);

  /// Returns a new reader of all the tables, for one thread. It follows updates.
  [[nodiscard]] collection_reader reader(const collection_options& options = {}) const;

  /// Returns the tables, in the order of their columns in a pooled output.
  [[nodiscard]] std::vector<model_table> tables() const;
  /// Returns the table of this name. Throws `errc::not_found`, and says why if the file has such a tensor.
  [[nodiscard]] model_table operator[](const std::string& name) const;
  /// Returns the only table. Throws `errc::not_found` if there are several.
  [[nodiscard]] model_table table() const;

  /// Returns the plan that it was loaded with.
  [[nodiscard]] const model_plan& plan() const;
  /// Returns sentences to show the user, about what the files leave in doubt.
  [[nodiscard]] const std::vector<std::string>& warnings() const;
  /// Returns the memory ledger of its rows, its caches and its readers' scratch.
  [[nodiscard]] memory_ledger ledger() const;

  /// Asks the servers of a published model, with one command, whether their current version is another than this one.
  /// A model never changes its version, so `open` it again to move on. Throws `errc::unsupported` for a file's model.
  [[nodiscard]] bool has_newer_version() const;

  /// Returns whether it was opened with `live`.
  [[nodiscard]] bool is_live() const;
  /// Returns the calls that update it, which are valid as long as this model is. Throws `errc::unsupported` unless it
  /// was opened with `live`.
  [[nodiscard]] live_model& live() const;

 private:
  friend std::string to_string(const model& opened);

  std::shared_ptr<const detail::opened_model> state_;
};

/// Says what `open` chose: each table's precision, where its rows are, and what was assumed.
std::string to_string(const model& opened);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/open/model.ipp"
#endif
