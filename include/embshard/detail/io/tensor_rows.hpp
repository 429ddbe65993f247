// The ways in which TorchRec lays a table out in tensors, as sources. Needs nlohmann/json, as checkpoint.hpp does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/detail/io/companion_names.hpp"
#include "embshard/detail/io/sampled_scales.hpp"
#include "embshard/detail/load/file_read.hpp"
#include "embshard/io/checkpoint.hpp"
#include "embshard/io/packed_layout.hpp"
#include "embshard/precision/builtin.hpp"

namespace embshard::detail {

/// A tensor that holds a rectangle of a table.
struct tensor_piece {
  std::string tensor;
  std::uint64_t first_row = 0, first_column = 0;

  bool operator==(const tensor_piece&) const = default;
};

/// Joins the tensors of one table.
class tensor_rows {
 public:
  /// `layout` is for U8 tensors, as any other says what it is. So does FP4, if the layout has no precision.
  /// `skipped_columns` lie before each row's own.
  /// `scale` is for FP8 and I8 tensors, as in `checkpoint::matrix`.
  tensor_rows(checkpoint& files, packed_layout layout, std::size_t skipped_columns = 0, std::string scale = {})
      : files_(files), layout_(std::move(layout)), skipped_columns_(skipped_columns), scale_(std::move(scale)) {}

  /// It can be read in place unless scales and biases are tensors of their own, or columns are cut.
  [[nodiscard]] matrix_source joined(const std::string& name, const std::vector<tensor_piece>& pieces) const {
    std::map<std::uint64_t, std::multimap<std::uint64_t, std::string>> by_place;
    for (const tensor_piece& piece : pieces) {
      const std::vector<std::uint64_t> shape = info_of(piece.tensor).shape;
      if (shape.empty() || shape[0] != 0) by_place[piece.first_column].emplace(piece.first_row, piece.tensor);
    }
    if (by_place.empty()) by_place[0].emplace(0, pieces[0].tensor);
    std::vector<matrix_source> bands;
    std::size_t end = 0;
    for (auto band = by_place.begin(); band != by_place.end(); ++band) {
      const bool is_last = std::next(band) == by_place.end();
      const std::uint64_t next = is_last ? layout_.dim : std::next(band)->first;
      if (band->first != end || (next != 0 && next <= end) || (layout_.dim != 0 && next > layout_.dim))
        fail(errc::bad_file, "its shards do not cover its columns once: one starts at column ", band->first);
      bands.push_back(band_of(name, band->second, next == 0 ? 0 : next - end));
      const matrix_source& added = bands.back();
      end += added.dim;
      if (!is_last && end % added.format.granule != 0)
        fail(errc::bad_file, "its shards do not cut ", added.format.name, " on whole bytes: one ends at column ", end);
      if (added.rows != bands[0].rows || added.format.name != bands[0].format.name)
        fail(errc::bad_file, "its shards have ", added.rows, " rows of ", added.format.name, " from column ",
             band->first, " on, but ", bands[0].rows, " of ", bands[0].format.name, " from column 0");
    }
    return bands.size() == 1 ? bands[0] : side_by_side(name, end, bands);
  }

  /// Whether the checkpoint makes the tensor's rows, with all of its companions applied.
  [[nodiscard]] bool applies_companions(const std::string& tensor) const {
    const std::string dtype = info_of(tensor).dtype;
    const auto has = [this](const std::string& name) { return files_.tensors().contains(name); };
    return is_code_dtype(dtype) ||
           (has_packed_codes(tensor, dtype, has) && (dtype != "U8" || layout_.precision.empty()));
  }

  /// The companions of a table of `rows` rows, with those that lie beside its pieces, however these are named.
  [[nodiscard]] std::vector<std::string> companions_of(const std::vector<tensor_piece>& pieces,
                                                       std::uint64_t rows) const {
    if (pieces.size() == 1 || scale_ == no_scale) return {};
    std::string start = pieces[0].tensor;
    for (const tensor_piece& piece : pieces) start.erase(std::ranges::mismatch(start, piece.tensor).in1, start.end());
    std::vector<std::string> names;
    for (const tensor_piece& piece : pieces) {
      for (std::string& name : files_.companions_of_piece(piece.tensor, start, rows)) names.push_back(std::move(name));
    }
    return names;
  }

 private:
  /// How to say where the scale and bias are, in a configuration and to the command.
  static constexpr const char* position_hint =
      R"(set "scale_bias_position" in a configuration, or --scale-bias-position: to BACK for the rows of PyTorch's )"
      "prepack, and to FRONT for those of TorchRec and FBGEMM's table-batched embeddings";

  [[nodiscard]] tensor_info info_of(const std::string& tensor) const { return files_.tensor(tensor); }

  [[nodiscard]] std::string described(const std::string& tensor) const {
    const tensor_info info = info_of(tensor);
    return concat("tensor '", tensor, "' of '", files_.tensors().at(files_.saved_name(tensor)), "' is ", info.dtype,
                  " ", shape_text(info.shape));
  }

  /// `bytes` of each row of a tensor, from `offset` on.
  [[nodiscard]] std::vector<row_run> column_of(const std::string& tensor, std::size_t offset, std::size_t bytes) const {
    const matrix_source elements = files_.elements(tensor);
    if (elements.stored == nullptr)
      fail(errc::unsupported, described(tensor), " and its ranks saved pieces of its columns, which cannot be joined");
    std::vector<row_run> runs;
    for (const row_run& run : elements.stored->runs)
      add_run(runs, run.file, run.offset + offset, run.rows.size(), bytes, run.block_bytes);
    return runs;
  }

  /// Here and below, `columns` is 0 if only the tensors can tell.
  [[nodiscard]] matrix_source band_of(const std::string& name, const std::multimap<std::uint64_t, std::string>& tensors,
                                      std::size_t columns) const {
    std::vector<matrix_source> pieces;
    std::uint64_t rows = 0;
    for (const auto& [first_row, tensor] : tensors) {
      if (first_row != rows)
        fail(errc::bad_file, "the shard '", tensor, "' starts at row ", first_row, ", but those before it end at ",
             rows);
      const bool is_packed = info_of(tensor).dtype == "U8" && !applies_companions(tensor);
      rows += pieces.emplace_back(is_packed ? packed(tensor, columns) : typed(tensor, columns)).rows;
    }
    return stacked(name, std::move(pieces));
  }

  [[nodiscard]] matrix_source typed(const std::string& tensor, std::size_t columns) const {
    // The reader of a state dict refuses the companions of a float tensor itself, unless it is told to ignore them.
    matrix_source whole = files_.matrix(tensor, applies_companions(tensor) ? scale_ : no_scale);
    if (columns != 0 ? skipped_columns_ + columns != whole.dim : skipped_columns_ >= whole.dim)
      fail(errc::size_mismatch, described(tensor), ", but its rows should have ", skipped_columns_ + columns,
           " columns");
    if (skipped_columns_ == 0) return whole;
    const row_size size = whole.format.size(whole.dim - skipped_columns_);
    if (whole.stored == nullptr || size.params != 0)
      fail(errc::unsupported, described(tensor), ", but rows with a header must be U8, F32, F16 or BF16");
    return stored_matrix(tensor, whole.dim - skipped_columns_, whole.format,
                         {size, column_of(tensor, whole.format.code_bytes(skipped_columns_), size.codes)});
  }

  [[nodiscard]] matrix_source packed(const std::string& tensor, std::size_t columns) const {
    if (info_of(tensor).shape.size() != 2) fail(errc::size_mismatch, described(tensor), ", not [rows, bytes]");
    const row_format format =
        with_precision(layout_.precision, []<class P>(P /*precision*/) { return format_of<P>(); });
    const std::size_t params = format.size(1).params;
    const bool is_split =
        params != 0 && (files_.tensors().contains(tensor + "_qscale") || files_.tensors().contains(tensor + "_qbias"));
    const bool is_back = !is_split && params != 0 && layout_.position == scale_bias_position::back;
    const std::uint64_t width = info_of(tensor).shape[1],
                        around = format.code_bytes(skipped_columns_) + (is_split ? 0 : params);
    if (columns == 0 && !is_back && !is_split)
      fail(errc::invalid_argument, described(tensor), " and may be padded, so it needs its embedding_dim, or --dim",
           params != 0 && !layout_.position ? concat(". If its rows end in a scale and bias, ", position_hint) : "");
    const bool is_dim_inferred = columns == 0;
    if (is_dim_inferred) columns = (std::max(width, around + 1) - around) * 8 / format.bits;
    check_dim(columns);

    const std::size_t needed = around + format.code_bytes(columns);
    const bool is_padded =
        width == round_up(needed, 16) || width == round_up(needed, 8) || width == round_up(needed, 4);
    if (width != needed && (is_split || is_back || !is_padded)) {
      fail(errc::size_mismatch, described(tensor), ", but ", format.name, " rows of ", columns, " columns take ",
           needed, " bytes",
           params == 0 ? ""
           : is_split  ? " without their scale and bias"
                       : " with their scale and bias",
           params != 0 && !is_split && !layout_.position ? concat(". If they end in those, ", position_hint) : "");
    }
    matrix_source source =
        is_split ? with_split_params(tensor, format, columns) : fused(tensor, format, columns, is_back);
    if (params != 0) check_scales(tensor, source, is_split);
    if (is_back && is_dim_inferred) check_inferred_dim(tensor, source);
    return source;
  }

  /// With no dim to check, a scale and bias of either type fit any width, so only their values can tell.
  void check_inferred_dim(const std::string& tensor, const matrix_source& source) const {
    const row_format& format = source.format;
    if (has_only_zero_scales(source))
      fail(errc::bad_value, described(tensor), ", and read as ", format.name,
           " its sampled scales are all 0. The rows of embedding_bag_byte_prepack are int8, with an FP32 scale and "
           "bias. If these are ",
           format.name, ", give their embedding_dim, or --dim");
    const row_format other = format.name == "int8" ? format_of<int8_half>() : format_of<int8>();
    const std::uint64_t width = info_of(tensor).shape[1], around = skipped_columns_ + other.size(1).params;
    if (width > around && width - around <= max_dim && is_as_likely(fused(tensor, other, width - around, true), source))
      fail(errc::bad_value, described(tensor), ", and its rows may as well be ", other.name, " of ", width - around,
           " columns as ", format.name, " of ", source.dim, ": give their embedding_dim, or --dim");
  }

  [[nodiscard]] matrix_source fused(const std::string& tensor, const row_format& format, std::size_t columns,
                                    bool is_back) const {
    const row_size size = format.size(columns);
    const std::size_t start = format.code_bytes(skipped_columns_);
    if (is_back || size.params == 0)
      return stored_matrix(tensor, columns, format, {size, column_of(tensor, start, size.total())});
    return stored_matrix(
        tensor, columns, format,
        {size, column_of(tensor, start + size.params, size.codes), column_of(tensor, start, size.params)});
  }

  void check_scales(const std::string& tensor, const matrix_source& source, bool is_split) const {
    if (const std::optional<std::uint64_t> row = impossible_row(source)) {
      fail(errc::bad_value, described(tensor), ", and read as ", source.format.name, " its row ", *row,
           " has a negative scale, or a scale or bias that is not finite",
           is_split ? "" : concat(". If they are at the other end of the row, ", position_hint));
    }
    if (is_split || layout_.position) return;
    for (const row_format& other : {source.format, format_of<int8>(), format_of<int8_half>()}) {
      if (other.bits == source.format.bits &&
          other.code_bytes(skipped_columns_) + other.size(source.dim).total() == info_of(tensor).shape[1] &&
          is_as_likely(fused(tensor, other, source.dim, true), source)) {
        fail(errc::bad_value, described(tensor),
             ", and its rows may as well end in their scale and bias as begin with them: ", position_hint);
      }
    }
  }

  [[nodiscard]] matrix_source with_split_params(const std::string& tensor, const row_format& format,
                                                std::size_t columns) const {
    const std::uint64_t rows = info_of(tensor).shape[0];
    const row_size size = format.size(columns);
    const std::size_t half = size.params / 2;
    const auto half_of = [&, this](const std::string& name) {
      const tensor_info info = info_of(name);
      const char* type = half == 2 ? "F16" : "F32";
      if ((info.dtype != type && info.dtype != "U8") || info.shape.empty() || info.shape[0] != rows ||
          info.bytes != half * rows)
        fail(errc::size_mismatch, described(name), ", not ", type, " [", rows, ", 1]");
      return column_of(name, 0, half);
    };
    const std::vector<row_run> codes = column_of(tensor, format.code_bytes(skipped_columns_), size.codes),
                               scales = half_of(tensor + "_qscale"), biases = half_of(tensor + "_qbias");
    const auto read = [=](std::uint64_t first, std::span<std::byte> out) {
      const auto read_part = [&](const std::vector<row_run>& runs, std::size_t offset, std::size_t bytes) {
        for (const row_run& run : runs) {
          const index_range wanted = run.rows.within({first, first + out.size() / size.total()});
          if (!wanted.empty())
            read_run(run, wanted, bytes, &out[(wanted.begin - first) * size.total() + offset], size.total());
        }
      };
      read_part(codes, 0, size.codes);
      read_part(scales, size.codes, half);
      read_part(biases, size.codes + half, half);
    };
    return {tensor, rows, columns, format, reading_runs(read, "split parameters", {codes, scales, biases})};
  }

  /// Rows are quantized before they are cut, so each band has the whole row's parameters.
  static matrix_source side_by_side(const std::string& name, std::size_t dim, const std::vector<matrix_source>& bands) {
    check_dim(dim);
    const row_format& format = bands[0].format;
    if (format.size(dim).params != format.size(1).params)
      fail(errc::unsupported, "it is ", format.name, ", whose column shards cannot be joined");
    const auto read = [bands, whole = format.size(dim)](std::uint64_t first, std::span<std::byte> out) {
      const std::size_t count = out.size() / whole.total();
      std::vector<std::byte> bytes;
      std::size_t offset = 0;
      for (const matrix_source& band : bands) {
        const row_size size = band.format.size(band.dim);
        bytes.resize(count * size.total());
        band.read(first, bytes);
        for (std::size_t row = 0; row < count; ++row) {
          std::byte *codes = out.data() + row * whole.total(), *own = bytes.data() + row * size.total();
          if (offset != 0 && std::memcmp(codes + whole.codes, own + size.codes, size.params) != 0)
            fail(errc::unsupported, "its column shards were quantized apart: they differ in the scale or bias of row ",
                 first + row);
          copy_row({own, own + size.codes}, size, codes + offset, codes + whole.codes);
        }
        offset += size.codes;
      }
    };
    return with_noted_shape({name, bands[0].rows, dim, format, reading_sources(read, "side by side", bands)});
  }

  checkpoint& files_;
  packed_layout layout_;
  std::size_t skipped_columns_;
  std::string scale_;
};

}  // namespace embshard::detail
