// Sources that turn a tensor's elements into a table's rows, by its scales, zero points, weights and mapping.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/scale_grid.hpp"
#include "embshard/detail/io/scale_layout.hpp"
#include "embshard/detail/precision/signed_bytes.hpp"
#include "embshard/precision/grouped.hpp"

namespace embshard::detail {

/// FP32 rows that `values(rows)` computes from `parts` as they are read.
template <class Values>
matrix_source computed_rows(std::uint64_t rows, const std::vector<matrix_source>& parts, std::string method,
                            Values values) {
  const auto read = [values = std::move(values), dim = parts[0].dim](std::uint64_t first, std::span<std::byte> out) {
    if (out.empty()) return;
    const std::vector<float> made = values(index_range{first, first + out.size() / (dim * sizeof(float))});
    std::memcpy(out.data(), made.data(), made.size() * sizeof(float));
  };
  return with_noted_shape(
      {parts[0].name, rows, parts[0].dim, format_of<fp32>(), reading_sources(read, std::move(method), parts)});
}

/// compressed-tensors multiplies integers by their scales in the dtype of the scales.
inline element_type rounding_of(const std::string& dtype) {
  return dtype == "BF16" ? element_type::bf16 : dtype == "F16" ? element_type::f16 : element_type::f32;
}

/// `(element - zero point) * scale`, rounded to `type`, for whatever no precision holds as it is.
inline matrix_source widened(const matrix_source& elements, const std::optional<scale_grid>& scales = {},
                             const std::optional<scale_grid>& zero_points = {}, element_type type = element_type::f32) {
  std::vector<matrix_source> parts{elements};
  std::string method = "widened";
  for (const std::optional<scale_grid>& grid : {scales, zero_points}) {
    if (!grid) continue;
    parts.push_back(grid->entries);
    method += grid->described();
  }
  if (type != element_type::f32) method += " rounded";
  return computed_rows(elements.rows, parts, method, [=](index_range rows) {
    std::vector<float> values = floats_of_rows(elements, rows);
    const auto apply = [&](const scale_grid& grid, auto change) {
      const std::vector<float> entries = grid.values_for(rows);
      for (std::size_t i = 0; i < values.size(); ++i)
        change(values[i], entries[i / elements.dim * grid.entries.dim + i % elements.dim / grid.block.columns]);
    };
    if (zero_points) apply(*zero_points, [](float& value, float zero) { value -= zero; });
    if (scales) apply(*scales, [](float& value, float scale) { value *= scale; });
    if (type == element_type::f32) return values;
    for (float& value : values)
      value = type == element_type::f16 ? static_cast<float>(float16(value)) : static_cast<float>(bfloat16(value));
    return values;
  });
}

/// `int8` rows of signed bytes that have no scale.
inline matrix_source int8_of_signed(const matrix_source& codes) {
  const auto read = [=](std::uint64_t first, std::span<std::byte> out) {
    const std::size_t row_bytes = row_size_of<int8>(codes.dim).total();
    const index_range rows{first, first + out.size() / row_bytes};
    const std::vector<std::byte> bytes = bytes_of_rows(codes, rows);
    for (std::size_t row = 0; row < rows.size(); ++row)
      store_signed_bytes(std::span(bytes).subspan(row * codes.dim, codes.dim), 1, &out[row * row_bytes]);
  };
  return {codes.name, codes.rows, codes.dim, format_of<int8>(), reading_sources(read, "signed", {codes})};
}

/// The parameters of each block of rows, as `layout` has them. If their type differs, or they have a divisor,
/// the layout's is F32.
inline std::vector<std::byte> params_for(const matrix_source& codes, const scale_grid& scales,
                                         const scale_layout& layout) {
  const index_range rows = scales.entries_for({0, codes.rows});
  const bool is_same_type = scales.entries.format.name == layout.scale_dtype;
  std::vector<std::byte> entries = bytes_of_rows(is_same_type ? scales.entries : widened(scales.entries), rows);
  for (std::size_t at = 0; scales.divisor != 1 && at < entries.size(); at += sizeof(float))
    store_unaligned(&entries[at], load_unaligned<float>(&entries[at]) / static_cast<float>(scales.divisor));
  const std::size_t width = is_same_type ? scales.entries.format.bits / 8 : sizeof(float),
                    count = layout.format.size(codes.dim).params / width;
  std::vector<std::byte> params(rows.size() * count * width);
  for (std::size_t i = 0; i < rows.size() * count; ++i) {
    const std::size_t entry = i / count * scales.entries.dim + i % count * layout.block / scales.block.columns;
    std::memcpy(&params[i * width], &entries[entry * width], width);
  }
  return params;
}

/// FP8 or I8 codes where they lie. So are the scales if each row has those of `layout`; any others are kept in memory.
inline matrix_source codes_in_place(const matrix_source& codes, const std::optional<scale_grid>& scales,
                                    const scale_layout& layout) {
  stored_rows stored{layout.format.size(codes.dim), codes.stored->runs};
  const auto hold = [&](std::vector<std::byte> params, std::uint64_t block_rows) {
    stored.param_runs = {{.file = stored.runs[0].file,
                          .rows = {0, codes.rows},
                          .block_rows = block_rows,
                          .block_bytes = stored.size.params,
                          .held = std::make_shared<const std::vector<std::byte>>(std::move(params))}};
  };
  if (scales && scales->entries.stored != nullptr && scales->entries.format.name == layout.scale_dtype &&
      scales->entries.rows == codes.rows && scales->block.rows == 1 && scales->first_entry == 0 &&
      scales->divisor == 1 && scales->entries.stored->size.codes == stored.size.params &&
      (layout.block == 0 || layout.block == scales->block.columns)) {
    stored.param_runs = scales->entries.stored->runs;
  } else if (scales) {
    hold(params_for(codes, *scales, layout), scales->block.rows);
  } else if (codes.rows != 0) {
    // A row of zeros is encoded with scales of 1.
    std::vector<std::byte> ones(stored.size.params), unused(stored.size.codes);
    layout.format.encode(std::vector<float>(codes.dim), unused.data(), ones.data());
    hold(std::move(ones), codes.rows);
  }
  matrix_source source = stored_matrix(codes.name, codes.dim, layout.format, std::move(stored));
  source.read = scales ? reading_sources(source.read, "scaled" + scales->described(), {source, scales->entries})
                       : reading_sources(source.read, "unscaled", {codes});
  if (scales && !source.stored->param_runs.empty() && source.stored->param_runs[0].held != nullptr)
    note_held(source, *source.stored->param_runs[0].held, [=] { return params_for(codes, *scales, layout); });
  return source;
}

/// I8 codes in place, if they have at most one scale for a row and no zero points.
inline matrix_source signed_rows(const stored_tensor& tensor, const matrix_source& codes, const scale_grid& scales,
                                 const std::optional<scale_grid>& zero_points) {
  const element_type type = scales.divisor == 1 ? rounding_of(scales.entries.format.name) : element_type::f32;
  const bool is_rounded = type != element_type::f32 && is_of_compressed_tensors(tensor.folder());
  if (zero_points || scales.entries.dim != 1 || codes.stored == nullptr)
    return widened(codes, scales, zero_points, is_rounded ? type : element_type::f32);
  const auto in_place = [&]<class Scale>(Scale /*scale*/, std::string_view dtype) {
    const row_format format = is_rounded ? format_of<signed_int8_compressed<Scale>>() : format_of<signed_int8<Scale>>();
    return codes_in_place(codes, scales, {format, dtype});
  };
  if (type == element_type::f32) return codes_in_place(codes, scales, {format_of<signed_int8<float>>(), "F32"});
  return type == element_type::f16 ? in_place(float16(), "F16") : in_place(bfloat16(), "BF16");
}

/// Pieces that can be stacked. They are FP32 if those which have rows differ in their precision.
inline std::vector<matrix_source> in_one_precision(std::vector<matrix_source> pieces) {
  const auto full =
      std::find_if(pieces.begin(), pieces.end(), [](const matrix_source& each) { return each.rows != 0; });
  const row_format format = (full != pieces.end() ? *full : pieces[0]).format;
  const bool is_mixed = std::any_of(pieces.begin(), pieces.end(), [&](const matrix_source& each) {
    return each.rows != 0 && each.format.name != format.name;
  });
  for (matrix_source& piece : pieces) {
    if (is_mixed) {
      piece = widened(piece);
    } else if (piece.rows == 0) {
      piece = {piece.name, 0, piece.dim, format};
    }
  }
  return pieces;
}

/// As model2vec looks a token up: row `id` is `table[mapping[id]] * weights[id]`.
inline matrix_source mapped_and_weighed(const matrix_source& table, const std::optional<stored_tensor>& mapping,
                                        const std::optional<stored_tensor>& weights) {
  const auto targets =
      std::make_shared<const std::vector<std::int64_t>>(mapping ? integers_in(*mapping) : std::vector<std::int64_t>());
  const auto factors = std::make_shared<const std::vector<float>>(weights ? floats_in(*weights) : std::vector<float>());
  const std::uint64_t ids = mapping ? targets->size() : table.rows;
  if (mapping && !mapping->is_flat()) fail(errc::size_mismatch, mapping->described(), ", but must be flat");
  for (const std::int64_t row : *targets) {
    if (static_cast<std::uint64_t>(row) >= table.rows)
      fail(errc::bad_value, mapping->place(), " names row ", row, ", but '", table.name, "' has ", table.rows);
  }
  if (weights && factors->size() != ids)
    fail(errc::size_mismatch, weights->described(), ", but '", table.name, "' has ", ids, " ids to weigh");

  std::vector<matrix_source> parts{table};
  if (mapping) parts.push_back(elements_of(*mapping));
  if (weights) parts.push_back(elements_of(*weights));
  matrix_source source = computed_rows(ids, parts, "mapped and weighed", [table, targets, factors](index_range rows) {
    std::vector<float> values = targets->empty() ? floats_of_rows(table, rows) : std::vector<float>();
    for (std::uint64_t id = rows.begin; id < rows.end && !targets->empty(); ++id) {
      const auto row = static_cast<std::uint64_t>((*targets)[id]);
      const std::vector<float> more = floats_of_rows(table, {row, row + 1});
      values.insert(values.end(), more.begin(), more.end());
    }
    for (std::size_t i = 0; i < values.size() && !factors->empty(); ++i)
      values[i] *= (*factors)[rows.begin + i / table.dim];
    return values;
  });
  if (mapping) note_held(source, *targets, [tensor = *mapping] { return integers_in(tensor); });
  if (weights) note_held(source, *factors, [tensor = *weights] { return floats_in(tensor); });
  return source;
}

}  // namespace embshard::detail
