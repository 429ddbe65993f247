// Where the bytes of encoded rows are. Nothing here knows what the bytes mean.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "embshard/core/bits.hpp"
#include "embshard/core/error.hpp"

namespace embshard {

/// The widest row of any table, in columns.
inline constexpr std::size_t max_dim = 65536;

/// One encoded row, in a shard, a cache or a read buffer; or a position that adds nothing.
struct alignas(16) row_ref {
  const std::byte* codes;   ///< One code a column. Null where the position is skipped.
  const std::byte* params;  ///< The row's scale and bias, if its precision has any.

  /// A pruned, missing or bad id. It counts towards a mean.
  EMBSHARD_HOST_DEVICE static row_ref skip() { return {nullptr, nullptr}; }
  /// Returns the reference for the padding id, which a mean leaves out.
  EMBSHARD_HOST_DEVICE static row_ref padding() {
    return {nullptr, detail::bit_cast<const std::byte*>(std::uintptr_t{1})};
  }

  /// Returns whether this refers to a row, and not to a skipped position.
  [[nodiscard]] EMBSHARD_HOST_DEVICE bool is_live() const { return codes != nullptr; }
  /// Returns whether this stands for the padding id.
  [[nodiscard]] EMBSHARD_HOST_DEVICE bool is_padding() const { return codes == nullptr && params != nullptr; }
};

/// The bytes that one row takes.
struct row_size {
  std::size_t codes = 0;
  std::size_t params = 0;

  /// Returns the bytes of the codes and the parameters together.
  [[nodiscard]] EMBSHARD_HOST_DEVICE constexpr std::size_t total() const { return codes + params; }
};

/// The memory that a pointer belongs to. Views of the two are different types.
enum class memory_space : std::uint8_t { host, device };

/// Evenly spaced rows. A `param_stride` of 0 gives all of them the same scale.
template <memory_space Space>
struct basic_rows {
  const std::byte* codes = nullptr;
  std::size_t code_stride = 0;
  const std::byte* params = nullptr;
  std::size_t param_stride = 0;
  std::uint64_t count = 0;

  EMBSHARD_HOST_DEVICE row_ref operator[](std::uint64_t row) const {
    return {codes + row * code_stride, params + row * param_stride};
  }

  /// Rows `[first, first + rows)`, without their first `skipped_code_bytes`.
  [[nodiscard]] basic_rows slice(std::uint64_t first, std::uint64_t rows, std::size_t skipped_code_bytes = 0) const {
    const row_ref row = (*this)[first];
    return {row.codes + skipped_code_bytes, code_stride, row.params, param_stride, rows};
  }
};

/// Evenly spaced encoded rows in host memory.
using host_rows = basic_rows<memory_space::host>;
/// Evenly spaced encoded rows in device memory.
using device_rows = basic_rows<memory_space::device>;

/// Evenly spaced places that encoded rows are written to.
struct row_slots {
  std::byte* codes = nullptr;
  std::size_t code_stride = 0;
  std::byte* params = nullptr;
  std::size_t param_stride = 0;

  /// Returns where the codes of `row` go.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::byte* codes_of(std::size_t row) const { return codes + row * code_stride; }
  /// Returns where the scale and bias of `row` go.
  [[nodiscard]] EMBSHARD_HOST_DEVICE std::byte* params_of(std::size_t row) const { return params + row * param_stride; }
  /// Returns the slots from `row` on.
  [[nodiscard]] row_slots from(std::size_t row) const {
    return {codes_of(row), code_stride, params_of(row), param_stride};
  }
};

/// Where scale and bias sit, relative to the codes.
enum class params_place : std::uint8_t {
  after,   ///< At the end of each row, as in PyTorch's prepacked weights.
  before,  ///< At the start of each row, as in FBGEMM's table-batched embeddings (TBE).
  apart,   ///< In an array of their own that follows all the codes.
};

/// How rows are arranged in one buffer. The default is PyTorch's arrangement.
struct row_layout {
  params_place params = params_place::after;
  std::size_t alignment = 1;  ///< The distance between rows is rounded up to a multiple of this.
};

namespace detail {

inline void check_dim(std::size_t dim) {
  if (dim == 0 || dim > max_dim) fail(errc::invalid_argument, "dim is ", dim, ", but must be 1 to ", max_dim);
}

inline void copy_row(row_ref from, row_size size, std::byte* codes, std::byte* params) {
  std::memcpy(codes, from.codes, size.codes);
  if (size.params != 0) std::memcpy(params, from.params, size.params);
}

inline void clear_row(row_size size, std::byte* codes, std::byte* params) {
  std::memset(codes, 0, size.codes);
  if (size.params != 0) std::memset(params, 0, size.params);
}

/// A `row_layout` worked out for a number of rows of one size.
class row_geometry {
 public:
  row_geometry(row_layout layout, row_size size, std::uint64_t count) : size_(size), count_(count) {
    if (layout.alignment == 0 || layout.alignment > max_dim) {
      fail(errc::invalid_argument, "the row alignment is ", layout.alignment, ", but must be 1 to ", max_dim);
    }
    const bool apart = layout.params == params_place::apart;
    code_stride_ = round_up(apart ? size.codes : size.total(), layout.alignment);
    param_stride_ = apart ? size.params : code_stride_;
    if (__builtin_mul_overflow(count, code_stride_ + (apart ? size.params : 0), &bytes_)) {
      fail(errc::invalid_argument, count, " rows of ", size.total(), " bytes do not fit in 64 bits");
    }
    code_offset_ = layout.params == params_place::before ? size.params : 0;
    param_offset_ = apart ? count * code_stride_ : layout.params == params_place::after ? size.codes : 0;
  }

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] std::size_t code_offset(std::uint64_t row) const { return code_offset_ + row * code_stride_; }
  [[nodiscard]] std::size_t param_offset(std::uint64_t row) const { return param_offset_ + row * param_stride_; }

  template <memory_space Space = memory_space::host>
  [[nodiscard]] basic_rows<Space> view(const std::byte* buffer) const {
    if (count_ == 0) return {};
    return {buffer + code_offset_, code_stride_, buffer + param_offset_, param_stride_, count_};
  }

  [[nodiscard]] row_slots slots(std::byte* buffer) const {
    if (count_ == 0) return {};
    return {buffer + code_offset_, code_stride_, buffer + param_offset_, param_stride_};
  }

  /// Throws unless a buffer of `size` bytes is just right for the rows.
  void check_output(std::size_t size) const {
    if (size == bytes_) return;
    fail(errc::size_mismatch, "the output holds ", size, " bytes, but ", count_, " encoded rows need ", bytes_);
  }

  /// Copies `rows` into `buffer`, the first of them to row `first`.
  void store(const host_rows& rows, std::byte* buffer, std::uint64_t first = 0) const {
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      copy_row(rows[row], size_, buffer + code_offset(first + row), buffer + param_offset(first + row));
    }
  }

 private:
  row_size size_;
  std::uint64_t count_;
  std::size_t code_offset_, code_stride_, param_offset_, param_stride_, bytes_ = 0;
};

}  // namespace detail
}  // namespace embshard
