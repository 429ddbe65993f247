// Random updates of a table over all ids, beside a map that says what each id must read.
#pragma once

#include <map>

#include "embshard/live/live_collection.hpp"
#include "support/any_ids.hpp"

namespace testing {

/// The table is "t", of dim 2. No two rows that are ever written have the same values.
class churn {
 public:
  dice random;
  ids pool;

  /// The source has `rows` rows, of which every fifth has no id.
  churn(std::uint64_t seed, std::size_t rows, bool is_managed = false)
      : random(seed), pool(scattered_ids(150, random)), is_managed_(is_managed) {
    std::erase(pool, -1);
    for (std::size_t row = 0; row < rows; ++row) {
      row_ids_.push_back(row % 5 == 4 ? -1 : pool[2 * row]);
      values_.push_back(next_value());
      if (row % 5 != 4) row_of_[row_ids_.back()] = row;
    }
    source_values_ = flat(values_);
    pool.push_back(-1);
  }

  [[nodiscard]] std::vector<es::table_config> tables(const es::any_sharding& cut) const {
    const es::matrix_source rows = es::matrix("t", source_values_, 2);
    return {{is_managed_ ? managed_matrix(rows, row_ids_) : es::virtual_matrix(rows, row_ids_, -1), {}, {}, cut}};
  }

  /// The map follows at once, so the update must be applied.
  es::row_update update(const es::live_model& model) {
    es::row_update made = model.begin_update();
    for (std::size_t calls = 1 + random.below(4); calls != 0; --calls) {
      ids listed(random.below(30));
      for (std::int64_t& id : listed) id = pool[random.below(pool.size())];
      if (random.one_in(3)) {
        made.erase("t", listed);
        for (const std::int64_t id : listed) row_of_.erase(id);
      } else if (is_managed_) {
        assign_and_set_rows(made, listed);
      } else {
        set(made, listed);
      }
    }
    return made;
  }

  /// For the whole pool.
  [[nodiscard]] floats expected() const {
    std::vector<float> firsts;
    for (const std::int64_t id : pool) {
      const auto found = row_of_.find(id);
      firsts.push_back(found != row_of_.end() ? values_[found->second]
                       : is_managed_          ? values_[static_cast<std::uint64_t>(id) % values_.size()]
                                              : 0);
    }
    return flat(firsts);
  }

 private:
  static floats flat(const floats& firsts) {
    floats rows;
    for (const float value : firsts) rows.insert(rows.end(), {value, 2 * value});
    return rows;
  }

  float next_value() { return ++last_value_; }

  void set(es::row_update& made, const ids& listed) {
    floats given;
    for (const std::int64_t id : listed) {
      row_of_[id] = values_.size();
      values_.push_back(given.emplace_back(next_value()));
    }
    made.set("t", listed, flat(given));
  }

  void assign_and_set_rows(es::row_update& made, const ids& listed) {
    std::vector<std::size_t> assigned, written;
    floats given;
    for (const std::int64_t id : listed) {
      const std::size_t row = assigned.emplace_back(random.below(values_.size()));
      std::erase_if(row_of_, [&](const auto& entry) { return entry.second == row; });
      row_of_[id] = row;
      if (random.one_in(2))
        values_[written.emplace_back(random.below(values_.size()))] = given.emplace_back(next_value());
    }
    made.assign("t", listed, assigned).set_rows("t", written, flat(given));
  }

  bool is_managed_;
  ids row_ids_;
  floats source_values_;
  std::map<std::int64_t, std::size_t> row_of_;  ///< Into `values_`. Only in a managed table is that the row.
  floats values_;
  float last_value_ = 0;
};

}  // namespace testing
