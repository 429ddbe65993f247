// The definitions for safetensors.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/names_like.hpp"
#include "embshard/io/safetensors.hpp"

namespace embshard {

EMBSHARD_INLINE safetensors_file::safetensors_file(const std::string& path)
    : file_(std::make_shared<detail::system::file>(detail::system::file::open(path))) {
  if (detail::kind_of(*file_) != detail::file_kind::safetensors) refuse("is not a safetensors file");
  std::uint64_t header_bytes = 0;
  file_->read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > max_header_bytes)
    refuse("claims a header of ", header_bytes, " bytes; the limit is ", max_header_bytes);
  const std::uint64_t size = file_->size();
  if (size < 8 + header_bytes) refuse("is truncated: its ", size, " bytes end inside a header of ", header_bytes);
  std::string header(header_bytes, '\0');
  file_->read(8, std::as_writable_bytes(std::span(header)));
  parse(header, 8 + header_bytes, size);
}

EMBSHARD_INLINE const tensor_info& safetensors_file::tensor(const std::string& name) const {
  if (const auto found = tensors_.find(name); found != tensors_.end()) return found->second;
  detail::fail(errc::not_found, "'", file_->path(), "' has no tensor '", name, "'; it has ", names_like(name));
}

EMBSHARD_INLINE matrix_source safetensors_file::matrix(const std::string& name) const {
  const tensor_info& info = two_dimensional(name);
  if (info.dtype == "F32") return matrix<fp32>(name, info.shape[1]);
  if (info.dtype == "F16") return matrix<fp16>(name, info.shape[1]);
  if (info.dtype == "BF16") return matrix<bf16>(name, info.shape[1]);
  detail::fail(errc::unsupported, place_of(name), " is ", info.dtype, ", not F32, F16 or BF16");
}

EMBSHARD_INLINE std::vector<float> safetensors_file::floats(const std::string& name) const {
  const std::string& type = flat(name).dtype;
  if (type == "F32") return values_of<float, float>(name);
  if (type == "F64") return values_of<float, double>(name);
  if (type == "F16") return values_of<float, float16>(name);
  if (type == "BF16") return values_of<float, bfloat16>(name);
  detail::fail(errc::unsupported, place_of(name), " is ", type, ", not F32, F64, F16 or BF16");
}

EMBSHARD_INLINE std::vector<std::byte> safetensors_file::read(const std::string& name) const {
  const tensor_info& info = tensor(name);
  std::vector<std::byte> bytes(info.bytes);
  file_->read(info.offset, bytes);
  return bytes;
}

EMBSHARD_INLINE std::vector<std::int64_t> safetensors_file::integers(const std::string& name) const {
  const tensor_info& info = flat(name);
  if (info.dtype != "I32" && info.dtype != "I64")
    detail::fail(errc::unsupported, place_of(name), " is ", info.dtype, ", not I32 or I64");
  return info.dtype == "I64" ? values_of<std::int64_t, std::int64_t>(name)
                             : values_of<std::int64_t, std::int32_t>(name);
}

EMBSHARD_INLINE const tensor_info& safetensors_file::flat(const std::string& name) const {
  const tensor_info& info = tensor(name);
  if (info.shape.size() != 1 && (info.shape.size() != 2 || info.shape[1] != 1))
    detail::fail(errc::size_mismatch, place_of(name), " has shape ", detail::shape_text(info.shape),
                 ", but must be flat");
  return info;
}

EMBSHARD_INLINE void safetensors_file::add_rows(std::vector<detail::row_run>& runs, const std::string& name,
                                                index_range rows, std::size_t row_bytes) const {
  detail::add_run(runs, file_, tensor(name).offset + rows.begin * row_bytes, rows.size(), row_bytes);
}

EMBSHARD_INLINE std::string safetensors_file::names_like(const std::string& wanted) const {
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [name, info] : tensors_) sizes[name] = info.bytes;
  return detail::names_like(wanted, sizes);
}

EMBSHARD_INLINE std::string safetensors_file::place_of(const std::string& name) const {
  return detail::concat("tensor '", name, "' of '", file_->path(), "'");
}

EMBSHARD_INLINE const tensor_info& safetensors_file::two_dimensional(const std::string& name) const {
  const tensor_info& info = tensor(name);
  if (info.shape.size() != 2) {
    detail::fail(errc::size_mismatch, place_of(name), " has shape ", detail::shape_text(info.shape),
                 ", not [rows, dim]");
  }
  return info;
}

EMBSHARD_INLINE std::uint64_t safetensors_file::element_bytes(std::string_view dtype) {
  if (dtype == "F64" || dtype == "I64" || dtype == "U64") return 8;
  if (dtype == "F32" || dtype == "I32" || dtype == "U32") return 4;
  if (dtype == "F16" || dtype == "BF16" || dtype == "I16" || dtype == "U16") return 2;
  return dtype == "I8" || dtype == "U8" || dtype == "BOOL" || dtype.starts_with("F8_") ? 1 : 0;
}

EMBSHARD_INLINE void safetensors_file::parse(const std::string& text, std::uint64_t data_offset,
                                             std::uint64_t file_bytes) {
  const nlohmann::json header = nlohmann::json::parse(text, nullptr, false);
  if (!header.is_object()) refuse("is damaged: its header is not a JSON object");
  for (const auto& [name, entry] : header.items()) {
    if (name != "__metadata__") {
      tensors_[name] = parse_tensor(name, entry, data_offset, file_bytes);
      continue;
    }
    for (const auto& [key, value] : entry.items()) {
      if (value.is_string()) metadata_[key] = value.get<std::string>();
    }
  }
  check_tiling(data_offset, file_bytes);
}

EMBSHARD_INLINE void safetensors_file::check_tiling(std::uint64_t data_offset, std::uint64_t file_bytes) const {
  std::multimap<std::pair<std::uint64_t, std::uint64_t>, std::string_view> by_place;
  for (const auto& [name, info] : tensors_) by_place.emplace(std::pair(info.offset, info.bytes), name);
  std::uint64_t end = data_offset;
  for (const auto& [place, name] : by_place) {
    if (place.first != end)
      refuse("is damaged: tensor '", name, "' ", place.first < end ? "overlaps another" : "follows a gap");
    end += place.second;
  }
  if (end != file_bytes) refuse("is damaged: ", file_bytes - end, " bytes follow its last tensor");
}

EMBSHARD_INLINE tensor_info safetensors_file::parse_tensor(const std::string& name, const nlohmann::json& entry,
                                                           std::uint64_t data_offset, std::uint64_t file_bytes) const {
  const auto whole_numbers = [&, this](const char* key) {
    const auto is_whole = [](const nlohmann::json& value) { return value.is_number_unsigned(); };
    if (!entry.contains(key) || !entry[key].is_array() ||
        !std::all_of(entry[key].begin(), entry[key].end(), is_whole)) {
      refuse("is damaged: tensor '", name, "' has no ", key, " of whole numbers");
    }
    return entry[key].get<std::vector<std::uint64_t>>();
  };
  const std::vector<std::uint64_t> span = whole_numbers("data_offsets");
  if (span.size() != 2 || span[0] > span[1] || !entry.contains("dtype") || !entry["dtype"].is_string()) {
    refuse("is damaged: tensor '", name, "' needs a dtype and two rising data_offsets");
  }
  if (span[1] > file_bytes - data_offset) {
    refuse("is truncated: it has ", file_bytes - data_offset, " bytes of data, but tensor '", name, "' ends at ",
           span[1]);
  }
  tensor_info info{entry["dtype"].get<std::string>(), whole_numbers("shape"), data_offset + span[0], span[1] - span[0]};
  if (const std::uint64_t size = element_bytes(info.dtype);
      size != 0 && detail::array_bytes(info.shape, size) != info.bytes) {
    refuse("is damaged: tensor '", name, "' is ", info.dtype, " ", detail::shape_text(info.shape), " but has ",
           info.bytes, " bytes");
  }
  return info;
}

}  // namespace embshard
