// A tensor of safetensors files, which may lie in several parts, and its elements.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "embshard/detail/io/file_kind.hpp"
#include "embshard/detail/load/file_read.hpp"
#include "embshard/detail/load/stored_matrix.hpp"
#include "embshard/precision/fp8.hpp"

namespace embshard::detail {

/// Where the `config.json` of a file's model is, which for a link may be beside the target.
inline std::string config_folder_of(const std::string& path) {
  std::string own = system::directory_of(path);
  if (system::exists(own + "config.json")) return own;
  std::error_code missing;
  const std::string other = system::directory_of(std::filesystem::canonical(path, missing).string());
  return !missing && system::exists(other + "config.json") ? other : own;
}

/// A box of a tensor's elements, which lie one after another in a file.
struct tensor_part {
  std::shared_ptr<const system::file> file;
  std::uint64_t offset = 0, bytes = 0;
  std::vector<std::uint64_t> shape;
  std::vector<std::uint64_t> start;  ///< The index of its first element in the whole tensor.

  [[nodiscard]] bool has_box_of(const tensor_part& other) const { return start == other.start && shape == other.shape; }

  [[nodiscard]] bool overlaps(const tensor_part& other) const {
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (start[axis] >= other.start[axis] + other.shape[axis] || other.start[axis] >= start[axis] + shape[axis])
        return false;
    }
    return true;
  }
};

inline std::uint64_t rows_in(std::span<const std::uint64_t> shape) { return shape.empty() ? 1 : shape[0]; }

inline std::uint64_t columns_in(std::span<const std::uint64_t> shape) {
  return shape.empty() ? 1 : array_bytes(shape.subspan(1), 1);
}

struct stored_tensor {
  std::string name;  ///< As the files have it, which for a tied tensor is the other's.
  std::string path, dtype;
  std::vector<std::uint64_t> shape;
  std::uint64_t bytes = 0;
  std::vector<tensor_part> parts;  ///< In order, with copies side by side.
  bool is_foreign = false;         ///< Whether its file's metadata gives its codes a layout that is not read.

  [[nodiscard]] std::uint64_t rows() const { return rows_in(shape); }
  [[nodiscard]] std::uint64_t columns() const { return columns_in(shape); }
  [[nodiscard]] bool is_flat() const { return !shape.empty() && columns() == 1; }
  [[nodiscard]] bool has_integers() const { return dtype.starts_with('I') || dtype.starts_with('U'); }

  [[nodiscard]] std::string folder() const { return config_folder_of(parts[0].file->path()); }
  [[nodiscard]] std::string place() const { return concat("tensor '", name, "' of '", path, "'"); }
  [[nodiscard]] std::string described() const { return concat(place(), " is ", dtype, " ", shape_text(shape)); }
};

/// The tensors of one file, or of a checkpoint.
class tensor_set {
 public:
  virtual ~tensor_set() = default;

  [[nodiscard]] virtual bool has(const std::string& name) const = 0;
  [[nodiscard]] virtual std::vector<std::string> names_from(const std::string& prefix) const = 0;
  /// At least those of a module's own tensors whose names say that they change rows.
  [[nodiscard]] virtual std::vector<std::string> hints_in(const std::string& module) const {
    return names_from(module);
  }
  /// The names that were left out because they stand for this tensor.
  [[nodiscard]] virtual std::vector<std::string> names_tied_to(const std::string& /*saved*/) const { return {}; }
  /// Whether the model may have files that were not opened.
  [[nodiscard]] virtual bool is_partial() const = 0;
  /// Throws `errc::not_found`, listing the names that there are.
  [[nodiscard]] virtual stored_tensor open(const std::string& name) const = 0;
};

/// Appends the keys of a map that start with `prefix`.
template <class Map>
void add_keys_from(std::vector<std::string>& keys, const Map& map, const std::string& prefix) {
  for (auto next = map.lower_bound(prefix); next != map.end() && next->first.starts_with(prefix); ++next)
    keys.push_back(next->first);
}

/// The tensor that the ranks saved `pieces` of. Throws unless they fill it exactly.
inline stored_tensor joined_pieces(const std::vector<stored_tensor>& pieces, const std::string& path) {
  stored_tensor whole{pieces[0].name, path, pieces[0].dtype, std::vector<std::uint64_t>(pieces[0].shape.size()), 0, {}};
  for (const stored_tensor& piece : pieces) {
    if (piece.dtype != whole.dtype || piece.shape.size() != whole.shape.size())
      fail(errc::bad_file, "the pieces of a tensor differ: ", piece.described(), ", but ", pieces[0].described());
    if (piece.bytes != 0) whole.parts.push_back(piece.parts[0]);
  }
  if (whole.parts.empty()) return pieces[0];
  std::sort(whole.parts.begin(), whole.parts.end(), [](const tensor_part& a, const tensor_part& b) {
    return std::tie(a.start, a.shape, a.file->path()) < std::tie(b.start, b.shape, b.file->path());
  });
  std::uint64_t elements = 0;
  for (auto part = whole.parts.begin(); part != whole.parts.end(); ++part) {
    if (part != whole.parts.begin() && part->has_box_of(part[-1])) continue;
    for (auto earlier = whole.parts.begin(); earlier != part; ++earlier) {
      if (part->overlaps(*earlier))
        fail(errc::bad_file, "the pieces of ", whole.place(), " in '", earlier->file->path(), "' and '",
             part->file->path(), "' overlap: remove the files of any earlier save");
    }
    for (std::size_t axis = 0; axis < whole.shape.size(); ++axis)
      whole.shape[axis] = std::max(whole.shape[axis], part->start[axis] + part->shape[axis]);
    elements += array_bytes(part->shape, 1);
    whole.bytes += part->bytes;
  }
  if (elements != array_bytes(whole.shape, 1))
    fail(errc::not_found, "the pieces of ", whole.place(), " leave a gap: they have ", elements,
         " of the elements of shape ", shape_text(whole.shape), ", so a rank's file is missing");
  return whole;
}

struct e4m3_element {
  std::byte bits;
  explicit operator float() const { return fp8_e4m3<>::code(&bits, 0); }
};

/// The upper half of an FP16 number.
struct e5m2_element {
  std::uint8_t bits;
  explicit operator float() const {
    return static_cast<float>(bit_cast<float16>(static_cast<std::uint16_t>(bits << 8)));
  }
};

/// Calls `use(T{})` with the type of a tensor's elements.
template <class Use>
auto with_element(const stored_tensor& tensor, Use use) {
  const std::string& type = tensor.dtype;
  if (type == "F64") return use(double{});
  if (type == "F32") return use(float{});
  if (type == "F16") return use(float16{});
  if (type == "BF16") return use(bfloat16{});
  if (type == "F8_E4M3") return use(e4m3_element{});
  if (type == "F8_E5M2") return use(e5m2_element{});
  if (type == "F8_E8M0") return use(ue8m0{});
  if (type == "I8") return use(std::int8_t{});
  if (type == "U8") return use(std::uint8_t{});
  if (type == "I16") return use(std::int16_t{});
  if (type == "U16") return use(std::uint16_t{});
  if (type == "I32") return use(std::int32_t{});
  if (type == "U32") return use(std::uint32_t{});
  if (type == "I64") return use(std::int64_t{});
  if (type == "U64") return use(std::uint64_t{});
  fail(errc::unsupported, tensor.place(), " is ", type, ", which embshard does not read");
}

/// A format that is named after the dtype, and only decodes. No table can have it.
inline row_format element_format(const stored_tensor& tensor) {
  return with_element(tensor, [&]<class T>(T /*element*/) {
    const auto decode = [](row_ref row, std::span<float> values) {
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = static_cast<float>(load_unaligned<T>(row.codes + i * sizeof(T)));
    };
    return row_format{tensor.dtype, 8 * sizeof(T), 1, [](std::size_t dim) { return row_size{dim * sizeof(T), 0}; },
                      decode};
  });
}

/// Several ranks may have saved the same box, but so may two runs.
inline void check_same_bytes(const stored_tensor& tensor, const tensor_part& one, const tensor_part& other) {
  constexpr std::uint64_t step = 1 << 20;
  for (std::uint64_t done = 0; done < one.bytes; done += step) {
    std::vector<std::byte> ours(std::min(step, one.bytes - done)), theirs(ours.size());
    one.file->read(one.offset + done, ours);
    other.file->read(other.offset + done, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size()) != 0)
      fail(errc::bad_file, "both '", one.file->path(), "' and '", other.file->path(),
           "' have the same piece of tensor '", tensor.name, "', with different values");
  }
}

/// Copies what a part has of the rows of `out`, which start at row `first` of a tensor of `shape`.
inline void read_part(const tensor_part& part, std::span<const std::uint64_t> shape, std::size_t element_bytes,
                      std::uint64_t first, std::span<std::byte> out) {
  const std::size_t row_bytes = columns_in(shape) * element_bytes, own_bytes = part.bytes / part.shape[0],
                    line_bytes = part.shape.back() * element_bytes;
  const index_range rows =
      index_range{part.start[0], part.start[0] + part.shape[0]}.within({first, first + out.size() / row_bytes});
  if (rows.empty()) return;
  std::vector<std::byte> own(rows.size() * own_bytes);
  part.file->read(part.offset + (rows.begin - part.start[0]) * own_bytes, own);
  for (std::size_t line = 0; line < own.size() / line_bytes; ++line) {
    std::uint64_t rest = line, column = part.start.back(), stride = shape.back();
    for (std::size_t axis = shape.size() - 2; axis > 0; stride *= shape[axis--]) {
      column += (part.start[axis] + rest % part.shape[axis]) * stride;
      rest /= part.shape[axis];
    }
    std::memcpy(&out[(rows.begin - first + rest) * row_bytes + column * element_bytes], &own[line * line_bytes],
                line_bytes);
  }
}

/// A tensor's elements, with a row for each index of its first axis. They are `stored` unless the rows are cut.
inline matrix_source elements_of(const stored_tensor& tensor) {
  const row_format format = element_format(tensor);
  stored_rows stored{format.size(tensor.columns())};
  std::vector<tensor_part> parts;
  std::string boxes = "boxes";
  for (const tensor_part& part : tensor.parts) {
    if (!parts.empty() && part.has_box_of(parts.back())) {
      check_same_bytes(tensor, parts.back(), part);
    } else if (part.bytes != 0) {
      parts.push_back(part);
      add_run(stored.runs, part.file, part.offset, rows_in(part.shape), part.bytes / rows_in(part.shape));
      boxes += shape_text(part.start) + shape_text(part.shape);
    }
  }
  const auto has_whole_rows = [&](const tensor_part& part) { return columns_in(part.shape) == tensor.columns(); };
  if (std::all_of(parts.begin(), parts.end(), has_whole_rows))
    return stored_matrix(tensor.name, tensor.columns(), format, std::move(stored));
  const auto read = [parts, shape = tensor.shape, bytes = format.bits / 8](std::uint64_t first,
                                                                           std::span<std::byte> out) {
    for (const tensor_part& part : parts) read_part(part, shape, bytes, first, out);
  };
  return {tensor.name, tensor.rows(), tensor.columns(), format, reading_runs(read, boxes, {stored.runs})};
}

/// The same bytes as rows of another format, which take as many.
inline matrix_source reinterpreted(matrix_source source, row_format format, std::size_t dim) {
  if (source.stored != nullptr)
    source.stored = std::make_shared<const stored_rows>(stored_rows{format.size(dim), source.stored->runs});
  source.format = std::move(format);
  source.dim = dim;
  return source;
}

inline std::vector<std::byte> bytes_of_rows(const matrix_source& source, index_range rows) {
  std::vector<std::byte> bytes(rows.size() * source.format.size(source.dim).total());
  if (!bytes.empty()) source.read(rows.begin, bytes);
  return bytes;
}

/// Throws for a number of an F64 tensor that is too large for FP32.
inline std::vector<float> floats_of_rows(const matrix_source& source, index_range rows) {
  const std::vector<std::byte> bytes = bytes_of_rows(source, rows);
  const row_size size = source.format.size(source.dim);
  std::vector<float> values(rows.size() * source.dim);
  for (std::size_t row = 0; row * source.dim < values.size(); ++row) {
    const std::byte* codes = &bytes[row * size.total()];
    source.format.decode({codes, codes + size.codes}, std::span(values).subspan(row * source.dim, source.dim));
  }
  if (source.format.name != "F64") return values;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (overflows_fp32(load_unaligned<double>(&bytes[i * sizeof(double)])))
      fail(errc::bad_value, "tensor '", source.name, "' has a value in row ", rows.begin + i / source.dim,
           " that overflows FP32");
  }
  return values;
}

inline void check_width(const stored_tensor& tensor, std::uint64_t dim) {
  if (dim == 0 || dim > max_dim) fail(errc::unsupported, tensor.place(), " has dim ", dim, ", not 1 to ", max_dim);
}

inline void check_one_or_two_axes(const stored_tensor& tensor) {
  if (tensor.shape.size() != 1 && tensor.shape.size() != 2)
    fail(errc::size_mismatch, tensor.place(), " has shape ", shape_text(tensor.shape),
         ", but must be flat or have two dimensions");
}

inline std::vector<float> floats_in(const stored_tensor& tensor) {
  check_one_or_two_axes(tensor);
  if (tensor.dtype != "F32" && tensor.dtype != "F64" && tensor.dtype != "F16" && tensor.dtype != "BF16")
    fail(errc::unsupported, tensor.place(), " is ", tensor.dtype, ", not F32, F64, F16 or BF16");
  return floats_of_rows(elements_of(tensor), {0, tensor.rows()});
}

inline std::vector<std::int64_t> integers_in(const stored_tensor& tensor) {
  check_one_or_two_axes(tensor);
  if (!tensor.has_integers())
    fail(errc::unsupported, tensor.place(), " is ", tensor.dtype, ", not I32 or I64 or another type of integer");
  const std::vector<std::byte> bytes = bytes_of_rows(elements_of(tensor), {0, tensor.rows()});
  return with_element(tensor, [&]<class T>(T /*element*/) {
    std::vector<std::int64_t> values(bytes.size() / sizeof(T));
    if constexpr (std::integral<T>) {
      for (std::size_t i = 0; i < values.size(); ++i) {
        const auto value = +load_unaligned<T>(&bytes[i * sizeof(T)]);
        if (!std::in_range<std::int64_t>(value))
          fail(errc::bad_value, tensor.place(), " has ", value, " at position ", i, ", but the limit is 2^63 - 1");
        values[i] = static_cast<std::int64_t>(value);
      }
    }
    return values;
  });
}

}  // namespace embshard::detail
