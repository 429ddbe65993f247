// An array of integers in a safetensors or npy file, of which a part can be read.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "embshard/detail/io/npy_array.hpp"
#include "embshard/io/safetensors.hpp"

namespace embshard::detail {

struct integer_array {
  std::string place;  ///< What messages call it.
  std::shared_ptr<const system::file> file;
  std::uint64_t offset = 0;
  std::vector<std::uint64_t> shape;
  std::size_t element_bytes = 0;
  bool is_signed = true;
  bool is_big_endian = false;
  bool is_column_major = false;

  [[nodiscard]] std::uint64_t size() const { return array_bytes(shape, 1); }

  /// Whether there is only one order in which to read the values.
  [[nodiscard]] bool is_flat() const {
    return std::count_if(shape.begin(), shape.end(), [](std::uint64_t extent) { return extent != 1; }) <= 1;
  }

  /// `count` values from `first`, in the file's order.
  [[nodiscard]] std::vector<std::int64_t> read(std::uint64_t first, std::size_t count) const {
    std::vector<std::byte> bytes(count * element_bytes);
    file->read(offset + first * element_bytes, bytes);
    std::vector<std::int64_t> values(count);
    const std::size_t spare_bits = 64 - 8 * element_bytes;
    for (std::size_t i = 0; i < count; ++i) {
      std::byte* value = &bytes[i * element_bytes];
      if (is_big_endian) std::reverse(value, value + element_bytes);
      std::uint64_t bits = 0;
      std::memcpy(&bits, value, element_bytes);
      if (!is_signed && bits >> 63 != 0)
        fail(errc::bad_value, place, " has ", bits, " at position ", first + i, ", but the limit is 2^63 - 1");
      values[i] =
          is_signed ? static_cast<std::int64_t>(bits << spare_bits) >> spare_bits : static_cast<std::int64_t>(bits);
    }
    return values;
  }

  /// The first `count` values row after row, for whole rows of at most two dimensions.
  [[nodiscard]] std::vector<std::int64_t> start(std::size_t count) const {
    if (!is_column_major || is_flat() || count == 0) return read(0, count);
    std::vector<std::int64_t> values(count);
    for (std::size_t column = 0; column < shape[1]; ++column) {
      const std::vector<std::int64_t> part = read(column * shape[0], count / shape[1]);
      for (std::size_t row = 0; row < part.size(); ++row) values[row * shape[1] + column] = part[row];
    }
    return values;
  }
};

inline integer_array integers_of_tensor(const std::shared_ptr<const system::file>& file, const std::string& name,
                                        const tensor_info& info) {
  const std::string place = concat("tensor '", name, "' of '", file->path(), "'");
  for (const std::size_t bytes : {1U, 2U, 4U, 8U}) {
    if (info.dtype == concat("I", 8 * bytes) || info.dtype == concat("U", 8 * bytes))
      return {place, file, info.offset, info.shape, bytes, info.dtype[0] == 'I'};
  }
  fail(errc::unsupported, place, " is ", info.dtype, ", not I32 or I64 or another type of integer");
}

class npy_integers : npy_header {
 public:
  explicit npy_integers(const std::string& path) : npy_header(path) {}

  [[nodiscard]] integer_array array() const {
    for (const std::size_t bytes : {1U, 2U, 4U, 8U}) {
      for (const char* kind : {"<i", ">i", "|i", "<u", ">u", "|u"}) {
        if (!type_.starts_with(concat("'", kind, bytes, "'"))) continue;
        check_size(bytes);
        const std::string place = concat("'", file_->path(), "'");
        return {place, file_, data_offset_, shape_, bytes, kind[1] == 'i', kind[0] == '>', is_column_major_};
      }
    }
    refuse(errc::unsupported, "holds ", type_.substr(0, 20), ", not int32 or int64 or another type of integer");
  }
};

}  // namespace embshard::detail
