// The definitions for npy.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "embshard/detail/io/npy_array.hpp"
#include "embshard/io/npy.hpp"

namespace embshard {

EMBSHARD_INLINE matrix_source npy_matrix(const std::string& path) {
  const auto array = std::make_shared<const detail::npy_array>(path);
  const std::string file_name = path.substr(path.rfind('/') + 1);
  const std::string name = file_name.substr(0, file_name.rfind(".npy"));
  const row_format format = array->is_half() ? format_of<fp16>() : format_of<fp32>();
  if (const auto stored = array->rows_in_place()) return detail::stored_matrix(name, array->dim(), format, *stored);
  return {name, array->rows(), array->dim(), format,
          [array](std::uint64_t first, std::span<std::byte> out) { array->read(first, out); }};
}

}  // namespace embshard
