// The header and the values of one of NumPy's .npy files.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/detail/io/file_kind.hpp"
#include "embshard/detail/load/stored_matrix.hpp"
#include "embshard/detail/precision/signed_bytes.hpp"

namespace embshard::detail {

/// What an npy file says of its array, whatever the type.
class npy_header {
 protected:
  static constexpr std::size_t max_header_bytes = 65535;

  explicit npy_header(const std::string& path) : file_(std::make_shared<system::file>(system::file::open(path))) {
    if (kind_of(*file_) != file_kind::npy) refuse(errc::bad_file, "is not an npy file");
    const std::string header = read_header();
    const std::string_view type = value_of(header, "descr");
    type_ = type.substr(0, type.find(','));
    is_column_major_ = value_of(header, "fortran_order").starts_with("True");
    parse_shape(value_of(header, "shape"));
  }

  template <class... Parts>
  [[noreturn]] void refuse(errc code, const Parts&... parts) const {
    fail(code, "'", file_->path(), "' ", parts...);
  }

  void check_size(std::size_t element_bytes) const {
    if (array_bytes(shape_, element_bytes) > file_->size() - data_offset_) {
      refuse(errc::bad_file, "is truncated: its ", file_->size() - data_offset_,
             " bytes of data are too few for shape ", shape_text(shape_));
    }
  }

  std::shared_ptr<system::file> file_;
  std::string type_;  ///< With its quotes, such as '<f4'.
  std::vector<std::uint64_t> shape_;
  std::uint64_t data_offset_ = 0;
  bool is_column_major_ = false;

 private:
  std::string read_header() {
    std::byte start[12];
    file_->read(0, start);
    const auto version = static_cast<unsigned>(start[6]);
    if (version < 1 || version > 3) refuse(errc::unsupported, "has npy version ", version, ", not 1, 2 or 3");
    const std::size_t length =
        version == 1 ? load_unaligned<std::uint16_t>(start + 8) : load_unaligned<std::uint32_t>(start + 8);
    if (length > max_header_bytes)
      refuse(errc::bad_file, "claims a header of ", length, " bytes; the limit is ", max_header_bytes);
    data_offset_ = (version == 1 ? 10 : 12) + length;
    file_->note_header(data_offset_);
    std::string header(length, '\0');
    file_->read(data_offset_ - length, std::as_writable_bytes(std::span(header)));
    std::erase_if(header, [](char letter) { return letter == ' ' || letter == '\n' || letter == '\t'; });
    std::replace(header.begin(), header.end(), '"', '\'');
    return header;
  }

  /// The header, a Python dictionary, from the value of `key` on.
  [[nodiscard]] std::string_view value_of(std::string_view header, std::string_view key) const {
    const std::string label = concat("'", key, "':");
    const std::size_t found = header.find(label);
    if (found == std::string_view::npos) refuse(errc::bad_file, "is damaged: its header has no '", key, "'");
    return header.substr(found + label.size());
  }

  void parse_shape(std::string_view text) {
    const auto skip = [&](char letter) {
      const bool is_there = text.starts_with(letter);
      text.remove_prefix(is_there ? 1 : 0);
      return is_there;
    };
    skip('(');
    while (!skip(')')) {
      const auto [end, status] = std::from_chars(text.data(), text.data() + text.size(), shape_.emplace_back());
      if (status != std::errc{}) refuse(errc::bad_file, "is damaged: its shape is not a tuple of whole numbers");
      text.remove_prefix(static_cast<std::size_t>(end - text.data()));
      skip('L');  // Python 2 marked long integers.
      skip(',');
    }
  }
};

/// An array of floats or signed bytes in an npy file. The axes after the first make up a row.
class npy_array : npy_header {
 public:
  using npy_header::max_header_bytes;

  explicit npy_array(const std::string& path) : npy_header(path) {
    parse_type();
    if (shape_.size() != 2 && shape_.size() != 3)
      refuse(errc::size_mismatch, "has shape ", shape_text(shape_), ", not [rows, dim] or [rows, layers, width]");
    if (dim() == 0 || dim() > max_dim) refuse(errc::unsupported, "has dim ", dim(), ", not 1 to ", max_dim);
    check_size(element_bytes_);
  }

  [[nodiscard]] std::uint64_t rows() const { return shape_[0]; }
  [[nodiscard]] std::size_t dim() const { return array_bytes(std::span(shape_).subspan(1), 1); }
  [[nodiscard]] const std::vector<std::uint64_t>& shape() const { return shape_; }
  [[nodiscard]] std::size_t element_bytes() const { return element_bytes_; }
  [[nodiscard]] std::string type_name() const {
    return concat(element_bytes_ == 1 ? "int" : "float", 8 * element_bytes_);
  }

  [[nodiscard]] row_format format() const {
    return element_bytes_ == 1 ? format_of<int8>() : element_bytes_ == 2 ? format_of<fp16>() : format_of<fp32>();
  }

  /// Where its rows lie, if they are little-endian FP16 or FP32 as they are.
  [[nodiscard]] std::optional<stored_rows> rows_in_place() const {
    const auto long_axes = std::count_if(shape_.begin(), shape_.end(), [](std::uint64_t extent) { return extent > 1; });
    if ((is_column_major_ && long_axes > 1) || is_big_endian_ || element_bytes_ == 8 || element_bytes_ == 1)
      return std::nullopt;
    return stored_rows{{dim() * element_bytes_, 0}, data()};
  }

  /// All the array's bytes, whatever their order.
  [[nodiscard]] std::vector<row_run> data() const {
    std::vector<row_run> runs;
    add_run(runs, file_, data_offset_, rows(), dim() * element_bytes_);
    return runs;
  }

  /// All that `read` goes by.
  [[nodiscard]] std::string method() const {
    return concat("npy ", type_name(), shape_text(shape_), is_big_endian_ ? ">" : "<", is_column_major_ ? "F" : "C");
  }

  /// Fills `out` with rows of `format()`.
  void read(std::uint64_t first, std::span<std::byte> out) const {
    const std::size_t columns = dim(), value_bytes = std::min<std::size_t>(element_bytes_, 4),
                      row_bytes = format().size(columns).total(), count = out.size() / row_bytes;
    std::vector<std::byte> stored(count * columns * element_bytes_);
    if (is_column_major_) {
      for (std::size_t column = 0; column < columns; ++column) {
        // In Fortran's order, the layers count faster than the columns within one.
        const std::size_t place = column % shape_.back() * (columns / shape_.back()) + column / shape_.back();
        file_->read(data_offset_ + (place * rows() + first) * element_bytes_,
                    std::span(stored).subspan(column * count * element_bytes_, count * element_bytes_));
      }
    } else {
      file_->read(data_offset_ + first * columns * element_bytes_, stored);
    }
    for (std::size_t row = 0; row < count; ++row) {
      const std::span<std::byte> codes = out.subspan(row * row_bytes, columns * value_bytes);
      for (std::size_t column = 0; column < columns; ++column) {
        std::byte* value = &stored[(is_column_major_ ? column * count + row : row * columns + column) * element_bytes_];
        if (is_big_endian_) std::reverse(value, value + element_bytes_);
        if (element_bytes_ == 8) store_unaligned(value, narrowed(load_unaligned<double>(value), first + row));
        std::memcpy(&codes[column * value_bytes], value, value_bytes);
      }
      if (element_bytes_ == 1) store_signed_bytes(codes, 1, codes.data());
    }
  }

 private:
  [[nodiscard]] float narrowed(double wide, std::uint64_t row) const {
    if (overflows_fp32(wide)) refuse(errc::bad_value, "has a value in row ", row, " that overflows FP32");
    return static_cast<float>(wide);
  }

  void parse_type() {
    const std::string_view type = type_;
    for (const std::size_t bytes : {2U, 4U, 8U}) {
      if (type.starts_with(concat("'<f", bytes, "'")) || type.starts_with(concat("'>f", bytes, "'")))
        element_bytes_ = bytes;
    }
    if (type.starts_with("'|i1'") || type.starts_with("'<i1'")) element_bytes_ = 1;
    if (element_bytes_ == 0)
      refuse(errc::unsupported, "holds ", type.substr(0, 20), ", not float16, float32 or float64, nor int8");
    is_big_endian_ = type[1] == '>';
  }

  std::size_t element_bytes_ = 0;
  bool is_big_endian_ = false;
};

}  // namespace embshard::detail
