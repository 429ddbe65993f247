// Reads safetensors files without loading them. Needs nlohmann/json, which is slow to compile: without the
// compiled library, include this in one .cpp file and hand the `matrix_source` on.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/file_kind.hpp"
#include "embshard/detail/load/stored_matrix.hpp"
#include "embshard/serving/file_matrix.hpp"

namespace embshard {
namespace detail {

class tensor_rows;

}  // namespace detail

/// An entry in the header of a safetensors file.
struct tensor_info {
  std::string dtype;  ///< The element type as the file spells it: F32, BF16, I64 and so on.
  std::vector<std::uint64_t> shape;
  std::uint64_t offset = 0;  ///< Where its bytes start in the file.
  std::uint64_t bytes = 0;
};

/// An open safetensors file. Any number of threads may use it, and its sources may outlive it.
/// Errors name the file and the tensor.
class safetensors_file {
 public:
  /// The largest header that the safetensors format allows.
  static constexpr std::uint64_t max_header_bytes = 100'000'000;

  /// Reads and checks the header. Throws if the file is missing, foreign, malformed or truncated.
  explicit safetensors_file(const std::string& path);

  /// Returns the header's entry for each tensor, by name.
  [[nodiscard]] const std::map<std::string, tensor_info>& tensors() const { return tensors_; }
  /// The entries of the header's `__metadata__` that are text.
  [[nodiscard]] const std::map<std::string, std::string>& metadata() const { return metadata_; }

  /// Returns the header's entry for one tensor. Throws `errc::not_found`, listing the names that there are.
  [[nodiscard]] const tensor_info& tensor(const std::string& name) const;

  /// A two-dimensional F32, F16 or BF16 tensor, as a source that reads it piece by piece.
  [[nodiscard]] matrix_source matrix(const std::string& name) const;

  /// A tensor whose rows are already rows of `P`, each its codes and then its parameters, such as the U8
  /// output of PyTorch's prepack.
  template <precision P>
  [[nodiscard]] matrix_source matrix(const std::string& name, std::size_t dim) const {
    const tensor_info& info = two_dimensional(name);
    if (dim == 0 || dim > max_dim)
      detail::fail(errc::unsupported, place_of(name), " has dim ", dim, ", not 1 to ", max_dim);
    const std::size_t row_bytes = encoded_bytes<P>(1, dim);
    if (detail::array_bytes(std::span(info.shape).first(1), row_bytes) != info.bytes) {
      detail::fail(errc::size_mismatch, place_of(name), " is ", info.dtype, " ", detail::shape_text(info.shape),
                   ", but ", P::name(), " rows of dim ", dim, " take ", row_bytes, " bytes");
    }
    detail::stored_rows stored{detail::row_size_of<P>(dim)};
    add_rows(stored.runs, name, {0, info.shape[0]}, row_bytes);
    return detail::stored_matrix(name, dim, format_of<P>(), std::move(stored));
  }

  /// An F64, F32, F16 or BF16 tensor that is flat or one column, as FP32.
  [[nodiscard]] std::vector<float> floats(const std::string& name) const;

  /// A whole tensor, as the bytes that the file holds.
  [[nodiscard]] std::vector<std::byte> read(const std::string& name) const;

  /// An I32 or I64 tensor that is flat or one column.
  [[nodiscard]] std::vector<std::int64_t> integers(const std::string& name) const;

 private:
  friend class checkpoint;
  friend class detail::tensor_rows;

  [[nodiscard]] const tensor_info& flat(const std::string& name) const;

  template <class To, class From>
  [[nodiscard]] std::vector<To> values_of(const std::string& name) const {
    const std::vector<std::byte> bytes = read(name);
    std::vector<To> values(bytes.size() / sizeof(From));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<To>(load_unaligned<From>(&bytes[i * sizeof(From)]));
    return values;
  }

  /// Appends some of a tensor's rows of `row_bytes`.
  void add_rows(std::vector<detail::row_run>& runs, const std::string& name, index_range rows,
                std::size_t row_bytes) const;

  [[nodiscard]] std::string names_like(const std::string& wanted) const;

  [[nodiscard]] std::string place_of(const std::string& name) const;

  [[nodiscard]] const tensor_info& two_dimensional(const std::string& name) const;

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    detail::fail(errc::bad_file, "'", file_->path(), "' ", parts...);
  }

  /// 0 for a type of unknown size, whose tensors are then only checked to lie within the file.
  static std::uint64_t element_bytes(std::string_view dtype);

  void parse(const std::string& text, std::uint64_t data_offset, std::uint64_t file_bytes);

  /// The format leaves no byte to two tensors, or to none.
  void check_tiling(std::uint64_t data_offset, std::uint64_t file_bytes) const;

  [[nodiscard]] tensor_info parse_tensor(const std::string& name, const nlohmann::json& entry,
                                         std::uint64_t data_offset, std::uint64_t file_bytes) const;

  std::shared_ptr<const detail::system::file> file_;
  std::map<std::string, tensor_info> tensors_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/safetensors.ipp"
#endif
