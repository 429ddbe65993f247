// Ties an update directory to the sources that its updates were made for. Needs xxHash's header.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/core/id_map.hpp"
#include "embshard/detail/live/journal.hpp"
#include "embshard/detail/load/loading.hpp"
#include "embshard/detail/load/source_stamp.hpp"
#include "embshard/serving/table_use.hpp"

namespace embshard::detail {

/// They are trained as the rows are, and no update carries them. Without any, it is `seed`.
inline std::uint64_t hash_of_position_weights(const table_use& use, std::uint64_t seed = 0) {
  for (const auto& [feature, weights] : use.position_weights)
    seed = XXH3_64bits_withSeed(weights.data(), weights.size() * sizeof(float), seed);
  return seed;
}

/// The rows of a source that a live table starts from.
struct table_origin {
  const matrix_source& source;
  std::string name, precision;
  index_range rows;
  std::uint64_t id_count;
  id_map pruning;
  std::uint64_t weights = 0;  ///< As `hash_of_position_weights` gives.

  static table_origin whole(const table_recipe& recipe, const table_use& use) {
    return {recipe.source,
            recipe.source.name,
            recipe.format.name,
            {0, recipe.source.rows},
            use.rules.pruning.id_count(id_count_of(recipe.source)),
            use.rules.pruning,
            hash_of_position_weights(use)};
  }
};

/// Hashes are 0 where nothing is known: the source could not be read, or an earlier release wrote the journal.
struct table_print {
  std::string shape;
  std::uint64_t sample = 0;    ///< Of a few rows.
  std::uint64_t contents = 0;  ///< Of all rows.
  std::uint64_t ids = 0;       ///< Of the way from ids to rows, and of any position weights.
  std::uint64_t stamp = 0;     ///< While the source has this one, it has `contents`.

  bool operator==(const table_print&) const = default;
};

struct model_print {
  std::string tag;
  std::vector<table_print> tables;
  std::int64_t opened_at = 0;  ///< If it has a virtual table: when the directory first had it, in milliseconds.
  std::string model_id = {};   ///< As in `model_revision`.
  std::uint64_t source_version = 0, source_mark = 0;  ///< Of the revision that the updates follow.

  bool operator==(const model_print&) const = default;
};

/// The first record of a journal.
inline record_writer base_record(const model_print& print, std::uint64_t version, std::uint64_t mark,
                                 std::uint64_t newest_segment) {
  record_writer base(version);
  base.text(print.tag);
  base.number(print.tables.size());
  for (const table_print& table : print.tables) {
    base.text(table.shape);
    for (const std::uint64_t hash : {table.sample, table.contents, table.ids, table.stamp}) base.number(hash);
  }
  base.number(newest_segment);
  if (print.opened_at != 0 || !print.model_id.empty()) base.number(static_cast<std::uint64_t>(print.opened_at));
  if (!print.model_id.empty()) base.text(print.model_id);
  if (!print.model_id.empty()) base.number(mark), base.number(print.source_version), base.number(print.source_mark);
  return base;
}

struct base_fields {
  model_print print;
  std::uint64_t newest_segment = 0, mark = 0;
};

inline base_fields read_base(record_reader& base) {
  model_print print{base.text(), {}};
  for (std::uint64_t left = base.number(); left != 0; --left)
    print.tables.push_back({base.text(), base.number(), base.number(), base.number(), base.number()});
  const std::uint64_t newest_segment = base.number();
  if (base.has_more()) print.opened_at = static_cast<std::int64_t>(base.number());
  if (base.has_more()) print.model_id = base.text();
  const std::uint64_t mark = base.has_more() ? base.number() : 0;
  if (base.has_more()) print.source_version = base.number(), print.source_mark = base.number();
  return {std::move(print), newest_segment, mark};
}

inline std::uint64_t hash_of_rows(const matrix_source& source, index_range rows) {
  XXH3_state_t state;
  XXH3_INITSTATE(&state);
  XXH3_64bits_reset(&state);
  const auto add = [&](std::span<const std::byte> bytes) { XXH3_64bits_update(&state, bytes.data(), bytes.size()); };
  add(std::as_bytes(std::span(source.format.name)));
  if (source.read) {
    read_through(source, rows, add);
  } else {
    listing_of(source)->scan(rows, add);
  }
  return XXH3_64bits_digest(&state);
}

/// A sum over pairs, so that it is the same for a map in any form and order.
inline std::uint64_t hash_of_ids(const table_origin& origin) {
  std::uint64_t sum = 1;
  const auto add = [&](std::int64_t id, std::int64_t row) {
    const std::int64_t pair[] = {id, row};
    if (row != -1) sum += XXH3_64bits(pair, sizeof(pair));
  };
  origin.pruning.for_each(add);
  if (origin.source.ids != nullptr)
    origin.source.ids->for_each(origin.rows,
                                [&](std::int64_t id, std::uint64_t row) { add(id, static_cast<std::int64_t>(row)); });
  if (const collision_rule* rule = collisions_of(origin.source)) sum += rule->fingerprint();
  return sum;
}

/// Takes the prints of sources, and refuses those that are not what a directory has saved.
class print_taker {
 public:
  print_taker() = default;
  print_taker(std::string directory, const model_print& saved) : directory_(std::move(directory)), saved_(&saved) {}

  [[nodiscard]] model_print of(std::span<const table_origin> origins, const std::string& tag, std::int64_t now) const {
    if (saved_ != nullptr && saved_->tag != tag) refuse("this one is tagged '", tag, "'");
    if (saved_ != nullptr && saved_->tables.size() != origins.size())
      refuse("it had ", saved_->tables.size(), " tables, not ", origins.size());
    model_print made{tag, {}};
    if (saved_ != nullptr) {
      made.model_id = saved_->model_id;
      made.source_version = saved_->source_version, made.source_mark = saved_->source_mark;
    }
    for (const table_origin& origin : origins)
      made.tables.push_back(updated(saved_ != nullptr ? saved_->tables[made.tables.size()] : table_print{}, origin));
    if (std::any_of(origins.begin(), origins.end(),
                    [](const table_origin& each) { return each.source.ids != nullptr; }))
      made.opened_at = saved_ != nullptr && saved_->opened_at != 0 ? saved_->opened_at : now;
    return made;
  }

 private:
  /// What cannot be found out now stays as it was.
  [[nodiscard]] table_print updated(table_print print, const table_origin& origin) const {
    const matrix_source& source = origin.source;
    const std::string shape = concat("'", origin.name, "' with ", origin.rows.size(), " ", origin.precision,
                                     " rows of dim ", source.dim, " for ", origin.id_count, " ids");
    if (saved_ != nullptr && print.shape != shape) refuse("it had ", print.shape, ", not ", shape);
    print.shape = shape;
    const auto take = [&, this](std::uint64_t& known, const char* what, function_ref<std::uint64_t()> hash) {
      const std::uint64_t found = naming_table(origin.name, hash);
      if (known != 0 && known != found) refuse("the source of '", origin.name, "' had other ", what);
      known = found;
    };
    take(print.ids, "ids for its rows, or other position weights",
         [&] { return hash_of_ids(origin) + origin.weights; });
    if (source.rows == 0 || (!source.read && listing_of(source) == nullptr)) return print;
    if (source.read) {
      take(print.sample, "rows", [&] {
        const std::vector<std::byte> sample = sample_rows(source, {0, source.rows});
        return XXH3_64bits(sample.data(), sample.size());
      });
    }
    // So many rows are a space of keys, which only a database can list.
    const matrix_source unread{source.name, source.rows, source.dim, source.format, {}, source.stored};
    const matrix_source& hashed = source.rows > most_dense_rows ? unread : source;
    if (!hashed.read && listing_of(hashed) == nullptr) return print;
    const std::uint64_t stamp = stamp_of_files(hashed);
    if (stamp == 0 || stamp != print.stamp)
      take(print.contents, "rows", [&] { return hash_of_rows(hashed, origin.rows); });
    if (stamp != 0) print.stamp = stamp;
    return print;
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... difference) const {
    fail(errc::invalid_argument, "'", directory_, "' has the updates of another model, tagged '", saved_->tag,
         "': ", difference..., ". Open it with that model, or use an empty directory");
  }

  std::string directory_;
  const model_print* saved_ = nullptr;
};

}  // namespace embshard::detail
