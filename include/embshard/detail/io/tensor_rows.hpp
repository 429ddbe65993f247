// The ways in which TorchRec lays a table out in tensors, as sources. Needs nlohmann/json, as checkpoint.hpp does.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "embshard/io/checkpoint.hpp"

namespace embshard::detail {

/// A tensor that holds a rectangle of a table.
struct tensor_piece {
  std::string tensor;
  std::uint64_t first_row = 0, first_column = 0;
};

class tensor_rows {
 public:
  /// `skipped_columns` lie before each row's own, as a header.
  tensor_rows(checkpoint& files, row_format format, std::size_t dim, std::size_t skipped_columns)
      : files_(files), format_(std::move(format)), dim_(dim), skipped_bytes_(format_.code_bytes(skipped_columns)) {}

  /// It can be read in place unless scales and biases are tensors of their own, or columns are cut.
  [[nodiscard]] matrix_source joined(const std::string& name, const std::vector<tensor_piece>& pieces) const {
    std::map<std::uint64_t, std::multimap<std::uint64_t, std::string>> by_place;
    for (const tensor_piece& piece : pieces) {
      if (pieces.size() == 1 || file_of(piece.tensor).two_dimensional(piece.tensor).shape[0] != 0)
        by_place[piece.first_column].emplace(piece.first_row, piece.tensor);
    }
    std::vector<matrix_source> bands;
    for (auto band = by_place.begin(); band != by_place.end(); ++band) {
      const index_range columns{band->first, std::next(band) != by_place.end() ? std::next(band)->first : dim_};
      if ((bands.empty() && columns.begin != 0) || columns.empty() || columns.end > dim_ ||
          (columns.end != dim_ && columns.end % format_.granule != 0))
        fail(errc::bad_file, "its shards do not cut ", dim_, " columns of ", format_.name, " on whole bytes: one has ",
             to_string(columns));
      bands.push_back(band_of(name, band->second, columns.size()));
      if (bands.back().rows != bands[0].rows)
        fail(errc::bad_file, "its shards have ", bands.back().rows, " rows of columns ", to_string(columns), ", but ",
             bands[0].rows, " of column 0");
    }
    if (bands.empty()) return {name, 0, dim_, format_};
    return bands.size() == 1 ? bands[0] : side_by_side(name, std::move(bands));
  }

 private:
  [[nodiscard]] const safetensors_file& file_of(const std::string& tensor) const { return files_.file_of(tensor); }

  [[nodiscard]] matrix_source band_of(const std::string& name, const std::multimap<std::uint64_t, std::string>& tensors,
                                      std::size_t columns) const {
    std::vector<matrix_source> pieces;
    std::uint64_t rows = 0;
    for (const auto& [first_row, tensor] : tensors) {
      if (first_row != rows)
        fail(errc::bad_file, "the shard '", tensor, "' starts at row ", first_row, ", but those before it end at ",
             rows);
      rows += pieces.emplace_back(piece_of(tensor, columns)).rows;
    }
    return stacked(name, std::move(pieces));
  }

  /// `bytes` of each row of a tensor, from `offset` on.
  [[nodiscard]] std::vector<row_run> column_of(const std::string& tensor, std::size_t offset, std::size_t bytes) const {
    const safetensors_file& file = file_of(tensor);
    const tensor_info& info = file.tensor(tensor);
    std::vector<row_run> runs;
    if (info.bytes != 0)
      add_run(runs, file.file_, info.offset + offset, info.shape[0], bytes, info.bytes / info.shape[0]);
    return runs;
  }

  [[nodiscard]] matrix_source piece_of(const std::string& tensor, std::size_t columns) const {
    const safetensors_file& file = file_of(tensor);
    const tensor_info& info = file.two_dimensional(tensor);
    const row_size size = format_.size(columns);
    const bool is_split = size.params != 0 && (files_.tensors().contains(tensor + "_qscale") ||
                                               files_.tensors().contains(tensor + "_qbias"));
    const std::size_t lead = skipped_bytes_ + (is_split ? 0 : size.params), needed = lead + size.codes;
    const bool is_raw = info.dtype == "U8";
    const std::uint64_t width = info.shape[1] * (is_raw ? 1 : format_.bits / 8);
    // Raw rows may be padded to 16 bytes.
    const bool fits = width == needed ||
                      (is_raw && !is_split &&
                       (width == round_up(needed, 16) || width == round_up(needed, 8) || width == round_up(needed, 4)));
    if (!fits || (!is_raw && format_.name != (info.dtype == "F32"    ? "fp32"
                                              : info.dtype == "F16"  ? "fp16"
                                              : info.dtype == "BF16" ? "bf16"
                                                                     : ""))) {
      fail(errc::size_mismatch, file.place_of(tensor), " is ", info.dtype, " ", shape_text(info.shape), ", but ",
           format_.name, " rows of ", columns, " columns take ", needed, " bytes",
           size.params == 0 ? ""
           : is_split       ? " without their scale and bias"
                            : " with their scale and bias");
    }
    stored_rows stored{size, column_of(tensor, lead, size.codes)};
    if (is_split) return with_split_params(tensor, columns, std::move(stored));
    if (size.params != 0) stored.param_runs = column_of(tensor, skipped_bytes_, size.params);
    return stored_matrix(tensor, columns, format_, std::move(stored));
  }

  [[nodiscard]] matrix_source with_split_params(const std::string& tensor, std::size_t columns,
                                                stored_rows codes) const {
    const std::uint64_t rows = file_of(tensor).tensor(tensor).shape[0];
    const auto half_of = [&, this](const std::string& name) {
      const tensor_info& info = file_of(name).tensor(name);
      if ((info.dtype != "F16" && info.dtype != "U8") || info.shape.empty() || info.shape[0] != rows ||
          info.bytes != 2 * rows)
        fail(errc::size_mismatch, file_of(name).place_of(name), " is ", info.dtype, " ", shape_text(info.shape),
             ", not F16 [", rows, ", 1]");
      return column_of(name, 0, 2);
    };
    const auto read = [codes = std::move(codes), scales = half_of(tensor + "_qscale"),
                       biases = half_of(tensor + "_qbias")](std::uint64_t first, std::span<std::byte> out) {
      const row_size size = codes.size;
      const index_range wanted{first, first + out.size() / size.total()};
      if (wanted.empty()) return;
      read_run(codes.runs[0], wanted, size.codes, out.data(), size.total());
      read_run(scales[0], wanted, 2, &out[size.codes], size.total());
      read_run(biases[0], wanted, 2, &out[size.codes + 2], size.total());
    };
    return {tensor, rows, columns, format_, read};
  }

  /// Rows are quantized before they are cut, so each band has the whole row's parameters.
  [[nodiscard]] matrix_source side_by_side(const std::string& name, std::vector<matrix_source> bands) const {
    const std::uint64_t rows = bands[0].rows;
    const auto read = [bands = std::move(bands), whole = format_.size(dim_)](std::uint64_t first,
                                                                             std::span<std::byte> out) {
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
    return {name, rows, dim_, format_, read};
  }

  checkpoint& files_;
  row_format format_;
  std::size_t dim_, skipped_bytes_;
};

}  // namespace embshard::detail
