#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "cli/table_changes.hpp"
#include "embshard/detail/load/virtual_index.hpp"

namespace embshard::tools {
namespace {

using row_flags = std::vector<bool>;

std::size_t bytes_of_row(const matrix_source& source) { return source.format.size(source.dim).total(); }

/// Visits a table's rows about a MiB at a time.
void for_each_piece(const matrix_source& source, detail::function_ref<void(index_range)> visit) {
  const std::uint64_t step = detail::ceil_div(std::size_t{1} << 20, bytes_of_row(source));
  for (std::uint64_t first = 0; first < source.rows; first += step) visit({first, std::min(first + step, source.rows)});
}

/// Flags the rows of `after` that differ from their rows in `before`, or have none there. `find` gives those, or -1.
row_flags changed_rows(const matrix_source& before, const matrix_source& after,
                       detail::function_ref<void(index_range, std::span<std::int64_t>)> find) {
  const std::size_t size = bytes_of_row(after);
  row_flags is_changed(after.rows);
  std::vector<std::byte> earlier, later;
  std::vector<std::int64_t> rows;
  for_each_piece(after, [&](index_range piece) {
    rows.resize(piece.size()), earlier.resize(piece.size() * size), later.resize(piece.size() * size);
    find(piece, rows);
    after.read(piece.begin, later);
    for (std::size_t first = 0, end = 1; first < rows.size(); first = end++) {
      if (rows[first] < 0) continue;
      while (end < rows.size() && rows[end] == rows[end - 1] + 1) ++end;
      before.read(static_cast<std::uint64_t>(rows[first]),
                  std::span(earlier).subspan(first * size, (end - first) * size));
    }
    for (std::size_t i = 0; i < rows.size(); ++i)
      is_changed[piece.begin + i] = rows[i] < 0 || std::memcmp(&earlier[i * size], &later[i * size], size) != 0;
  });
  return is_changed;
}

/// The flagged rows of `source`, which has entries of `dtype`.
delta_tensor tensor_of(const char* part, const std::string& dtype, const matrix_source& source, row_flags flags) {
  const auto count = static_cast<std::uint64_t>(std::count(flags.begin(), flags.end(), true));
  const std::size_t size = bytes_of_row(source);
  std::vector<std::uint64_t> shape = {count};
  if (dtype != "I64") shape.push_back(dtype == "U8" ? size : source.dim);
  auto write = [source, size, flags = std::move(flags)](detail::atomic_file& file) {
    std::vector<std::byte> bytes;
    for_each_piece(source, [&](index_range piece) {
      while (!piece.empty() && !flags[piece.begin]) ++piece.begin;
      if (piece.empty()) return;
      while (!flags[piece.end - 1]) --piece.end;
      bytes.resize(piece.size() * size);
      source.read(piece.begin, bytes);
      std::size_t kept = 0;
      for (std::size_t i = 0; i < piece.size(); ++i) {
        if (flags[piece.begin + i]) std::memmove(&bytes[kept++ * size], &bytes[i * size], size);
      }
      file.append(std::span(bytes).first(kept * size));
    });
  };
  return {part, dtype, std::move(shape), count * size, std::move(write)};
}

delta_tensor values_of(const matrix_source& source, row_flags flags) {
  const std::map<std::string, std::string> floats = {{"fp32", "F32"}, {"fp16", "F16"}, {"bf16", "BF16"}};
  const auto found = floats.find(source.format.name);
  return tensor_of("values", found != floats.end() ? found->second : "U8", source, std::move(flags));
}

/// The flagged rows' entries in `ids`, or without that their numbers.
delta_tensor integers_of(const char* part, const std::shared_ptr<const detail::virtual_source>& ids, row_flags flags) {
  const auto read = [ids](std::uint64_t first, std::span<std::byte> out) {
    std::vector<std::int64_t> numbers(out.size() / 8);
    std::iota(numbers.begin(), numbers.end(), static_cast<std::int64_t>(first));
    if (ids != nullptr) ids->read(first, numbers);
    std::memcpy(out.data(), numbers.data(), out.size());
  };
  // Two FP32 columns have the size of an id.
  const matrix_source column{part, flags.size(), 2, format_of<fp32>(), read};
  return tensor_of(part, "I64", column, std::move(flags));
}

row_flags changed_by_number(const matrix_source& before, const matrix_source& after) {
  return changed_rows(before, after, [](index_range piece, std::span<std::int64_t> rows) {
    std::iota(rows.begin(), rows.end(), static_cast<std::int64_t>(piece.begin));
  });
}

std::vector<delta_tensor> changes_of_virtual(const matrix_source& before, const matrix_source& after) {
  detail::index_of_rows(*after.ids, {0, after.rows});  // Refuses ids that are bad or repeat.
  const std::shared_ptr<detail::id_index> earlier = detail::index_of_rows(*before.ids, {0, before.rows})->map;
  row_flags is_erased(before.rows), has_id(after.rows), has_moved(after.rows);
  before.ids->for_each({0, before.rows}, [&](std::int64_t /*id*/, std::uint64_t row) { is_erased[row] = true; });
  after.ids->for_each({0, after.rows}, [&](std::int64_t id, std::uint64_t row) {
    const std::int64_t old_row = earlier->find(id);
    if (old_row >= 0) is_erased[static_cast<std::size_t>(old_row)] = false;
    has_id[row] = true;
    has_moved[row] = old_row != static_cast<std::int64_t>(row);
  });
  const delta_tensor erased = integers_of("erased", before.ids, std::move(is_erased));
  if (detail::collisions_of(after) != nullptr) {
    const row_flags is_changed = changed_by_number(before, after);
    return {erased, integers_of("assigned_ids", after.ids, has_moved), integers_of("assigned_rows", nullptr, has_moved),
            integers_of("rows", nullptr, is_changed), values_of(after, is_changed)};
  }
  row_flags is_changed = changed_rows(before, after, [&](index_range piece, std::span<std::int64_t> rows) {
    after.ids->read(piece.begin, rows);
    for (std::int64_t& entry : rows) entry = earlier->find(entry);
  });
  for (std::size_t row = 0; row < is_changed.size(); ++row) is_changed[row] = is_changed[row] && has_id[row];
  return {erased, integers_of("ids", after.ids, is_changed), values_of(after, is_changed)};
}

std::string kind_of_table(const matrix_source& source) {
  if (source.ids == nullptr) return detail::concat("plain with ", source.rows, " rows");
  if (detail::collisions_of(source) != nullptr) return detail::concat("managed with ", source.rows, " rows");
  const std::optional<detail::id_buckets>& buckets = source.ids->space.buckets;
  return buckets ? detail::concat("virtual with ", buckets->id_count, " ids in ", buckets->count(), " buckets")
                 : "virtual with any id";
}

}  // namespace

void check_delta_can_carry(const table_config& before, const table_config& after) {
  const auto shape = [](const matrix_source& source) {
    return detail::concat(kind_of_table(source), ", ", source.format.name, " of dim ", source.dim);
  };
  if (shape(before.source) != shape(after.source))
    detail::fail(errc::unsupported, "it was ", shape(before.source), ", and is now ", shape(after.source),
                 ". A delta cannot carry that");
  const auto require = [](bool is_same, const char* what) {
    if (!is_same) detail::fail(errc::unsupported, "a delta cannot carry the change of its ", what);
  };
  const detail::collision_rule* rule = detail::collisions_of(before.source);
  require(rule == nullptr || rule->fingerprint() == detail::collisions_of(after.source)->fingerprint(),
          "rule for collisions");
  const table_use &was = before.use, &is = after.use;
  const auto features = [&](const table_use& use) {
    return use.features.empty() ? std::vector{after.source.name} : use.features;
  };
  require(was.position_weights == is.position_weights, "position weights");
  require(was.mode == is.mode && was.is_sequence == is.is_sequence && was.is_weighted == is.is_weighted, "pooling");
  require(features(was) == features(is), "features");
  require(was.default_row == is.default_row, "default row");
  require(was.rules.padding_idx == is.rules.padding_idx, "padding_idx");
  require(was.rules.bad_ids == is.rules.bad_ids && was.rules.wraps_negative == is.rules.wraps_negative,
          "rules for ids");
}

std::vector<delta_tensor> changes_between(const matrix_source& before, const matrix_source& after) {
  std::vector<delta_tensor> tensors;
  if (after.ids != nullptr) {
    tensors = changes_of_virtual(before, after);
  } else {
    const row_flags is_changed = changed_by_number(before, after);
    tensors = {integers_of("ids", nullptr, is_changed), values_of(after, is_changed)};
  }
  std::erase_if(tensors, [](const delta_tensor& tensor) { return tensor.bytes == 0; });
  return tensors;
}

}  // namespace embshard::tools
