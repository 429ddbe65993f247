// The definitions for safetensors.hpp.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/io/checkpoint_index.hpp"
#include "embshard/detail/io/names_like.hpp"
#include "embshard/detail/io/rank_files.hpp"
#include "embshard/detail/io/stated_codes.hpp"
#include "embshard/detail/io/tensor_tables.hpp"
#include "embshard/io/safetensors.hpp"

namespace embshard {

class safetensors_file::contents final : public detail::tensor_set {
 public:
  explicit contents(const safetensors_file& file) : file_(file) {}

  [[nodiscard]] bool has(const std::string& name) const override { return file_.has(name); }
  [[nodiscard]] bool is_partial() const override { return detail::are_some_missing({file_.file_->path()}); }
  [[nodiscard]] detail::stored_tensor open(const std::string& name) const override { return file_.unsplit(name); }

  [[nodiscard]] std::vector<std::string> names_from(const std::string& prefix) const override {
    std::vector<std::string> names;
    detail::add_keys_from(names, file_.tensors_, prefix);
    detail::add_keys_from(names, file_.ties_, prefix);
    return names;
  }

 private:
  const safetensors_file& file_;
};

EMBSHARD_INLINE safetensors_file::safetensors_file(const std::string& path) : safetensors_file(path, header_only{}) {
  if (!starts_.empty()) find_other_pieces();
  find_split_tensors();
}

EMBSHARD_INLINE safetensors_file::safetensors_file(const std::string& path, header_only /*tag*/) {
  const auto opened = std::make_shared<detail::system::file>(detail::system::file::open(path));
  file_ = opened;
  if (detail::kind_of(*file_) != detail::file_kind::safetensors) refuse("is not a safetensors file");
  std::uint64_t header_bytes = 0;
  file_->read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (header_bytes > max_header_bytes)
    refuse("claims a header of ", header_bytes, " bytes; the limit is ", max_header_bytes);
  const std::uint64_t size = file_->size();
  if (size < 8 + header_bytes) refuse("is truncated: its ", size, " bytes end inside a header of ", header_bytes);
  opened->note_header(8 + header_bytes);
  std::string header(header_bytes, '\0');
  file_->read(8, std::as_writable_bytes(std::span(header)));
  parse(header, 8 + header_bytes, size);
}

EMBSHARD_INLINE const tensor_info& safetensors_file::tensor(const std::string& name) const {
  if (has(name)) return tensors_.at(ties_.contains(name) ? ties_.at(name) : name);
  std::map<std::string, std::uint64_t> sizes;
  for (const auto& [other, info] : tensors_) sizes[other] = info.bytes;
  detail::fail(errc::not_found, "'", file_->path(), "' has no tensor '", name, "'; it has ",
               detail::names_like(name, sizes));
}

EMBSHARD_INLINE matrix_source safetensors_file::matrix(const std::string& name, const std::string& scale) const {
  const detail::heeded which = scale == no_scale ? detail::heeded::none : detail::heeded::all_but_id_maps;
  return detail::tensor_table(contents(*this), name, scale, which).values();
}

EMBSHARD_INLINE matrix_source safetensors_file::packed(const std::string& name, const row_format& format,
                                                       std::size_t dim) const {
  return detail::tensor_table(contents(*this), name, {}, detail::heeded_for(format, detail::heeded::all_but_id_maps))
      .packed(format, dim);
}

EMBSHARD_INLINE std::vector<float> safetensors_file::floats(const std::string& name) const {
  return detail::floats_in(whole(name));
}

EMBSHARD_INLINE std::vector<std::byte> safetensors_file::read(const std::string& name) const {
  const detail::stored_tensor found = whole(name);
  std::vector<std::byte> bytes(found.bytes);
  file_->read(found.parts[0].offset, bytes);
  return bytes;
}

EMBSHARD_INLINE std::vector<std::int64_t> safetensors_file::integers(const std::string& name) const {
  return detail::integers_in(whole(name));
}

EMBSHARD_INLINE detail::stored_tensor safetensors_file::piece(const std::string& name) const {
  const tensor_info& info = tensor(name);
  const std::string& saved = ties_.contains(name) ? ties_.at(name) : name;
  const detail::tensor_part part{
      file_, info.offset, info.bytes, info.shape,
      starts_.contains(saved) ? starts_.at(saved) : std::vector<std::uint64_t>(info.shape.size())};
  return {
      saved,
      file_->path(),
      info.dtype,
      info.shape,
      info.bytes,
      {part},
      (detail::is_code_dtype(info.dtype) || info.dtype == "U8") && detail::is_foreign_by_metadata(metadata(), saved)};
}

EMBSHARD_INLINE detail::stored_tensor safetensors_file::whole(const std::string& name) const {
  detail::stored_tensor found = piece(name);
  if (pieces_.contains(found.name))
    detail::fail(errc::unsupported, found.place(), " is one rank's piece, from index ",
                 detail::shape_text(found.parts[0].start),
                 " on (DCP_SHARDING_INFO): open the folder that has every rank's file, and no index, as a checkpoint");
  return found;
}

EMBSHARD_INLINE void safetensors_file::read_starts(const std::string& text) {
  const nlohmann::json sharding = nlohmann::json::parse(text, nullptr, false);
  if (!sharding.is_object()) refuse("is damaged: its DCP_SHARDING_INFO is not a JSON object");
  for (const auto& [name, info] : tensors_) {
    if (!sharding.contains(name)) continue;
    const nlohmann::json& entry = sharding[name];
    const auto is_index = [](const nlohmann::json& value) {
      return value.is_number_unsigned() && value.get<std::uint64_t>() >> 63 == 0;
    };
    const auto offsets = entry.find("saved_offsets");
    if (offsets == entry.end() || !offsets->is_array() || offsets->size() != info.shape.size() ||
        !std::all_of(offsets->begin(), offsets->end(), is_index))
      refuse("is damaged: its DCP_SHARDING_INFO has no saved_offsets for each dimension of tensor '", name, "'");
    const std::vector<std::uint64_t>& start = starts_[name] = offsets->get<std::vector<std::uint64_t>>();
    if (start != std::vector<std::uint64_t>(start.size())) pieces_.insert(name);
  }
}

// Without save_distributed, each rank overwrites the others' files, but the index counts the bytes of all.
EMBSHARD_INLINE bool safetensors_file::has_less_than_its_index() const {
  const std::string& path = file_->path();
  const std::string beside = detail::system::directory_of(path) + "model.safetensors.index.json";
  if (!detail::is_numbered(path) || !detail::system::exists(beside)) return false;
  const detail::checkpoint_index index = detail::read_index(beside);
  std::set<std::string> paths;
  for (const auto& [name, listed] : index.files) paths.insert(listed);
  const auto is_this = [&](const std::string& other) {
    return detail::file_name_of(other) == detail::file_name_of(path);
  };
  if (std::none_of(paths.begin(), paths.end(), is_this) ||
      !std::all_of(paths.begin(), paths.end(), detail::is_safetensors))
    return false;
  return tensor_bytes_of(paths) < index.total_bytes;
}

EMBSHARD_INLINE std::uint64_t safetensors_file::tensor_bytes_of(const std::set<std::string>& paths) {
  std::uint64_t bytes = 0;
  for (const std::string& path : paths) {
    const safetensors_file file(path, header_only{});
    for (const auto& [name, info] : file.tensors()) bytes += info.bytes;
  }
  return bytes;
}

// Nothing in the first rank's file tells its piece from a whole tensor. Only its name does, or the files beside it.
EMBSHARD_INLINE void safetensors_file::find_other_pieces() {
  const std::string& path = file_->path();
  if (detail::is_of_one_rank(path) || has_less_than_its_index()) {
    for (const auto& [name, start] : starts_) pieces_.insert(name);
    return;
  }
  for (const std::string& neighbour : detail::files_ending_in(detail::system::directory_of(path), ".safetensors")) {
    if (!detail::is_safetensors(neighbour)) continue;
    const safetensors_file other(neighbour, header_only{});
    for (const std::string& name : other.pieces_) {
      if (!starts_.contains(name) || other.tensor(name).bytes == 0 ||
          starts_[name].size() != other.starts_.at(name).size())
        continue;
      if (!piece(name).parts[0].overlaps(other.piece(name).parts[0])) pieces_.insert(name);
    }
  }
}

// A tensor that no other rank has is whole, as when each rank holds its own tables.
EMBSHARD_INLINE void safetensors_file::find_split_tensors() {
  if (!starts_.empty()) return;
  const detail::other_ranks others = detail::other_ranks_of(file_->path());
  if (others.are_some_missing) {
    for (const auto& [name, info] : tensors_) split_.insert(name);
    return;
  }
  for (const std::string& path : others.files) {
    const safetensors_file other(path, header_only{});
    for (const auto& [name, info] : other.tensors_) {
      if (info.bytes != 0 && tensors_.contains(name)) split_.insert(name);
    }
  }
}

EMBSHARD_INLINE detail::stored_tensor safetensors_file::unsplit(const std::string& name) const {
  detail::stored_tensor found = whole(name);
  if (split_.contains(found.name))
    detail::fail(
        errc::unsupported, found.place(), " seems to be one rank's piece, by its path, and nothing says how ",
        "the ranks cut it. Use the model as it was before it was sharded, or join the pieces and save them as ",
        "one file. If the tensor is whole here, link or copy the file to a path that names no rank");
  return found;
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
  // Of the names that share their memory, safetensors' save_model keeps one, and notes the others here.
  for (const auto& [key, value] : metadata_) {
    if (key != "format" && !tensors_.contains(key) && tensors_.contains(value)) ties_[key] = value;
  }
  if (metadata_.contains("DCP_SHARDING_INFO")) read_starts(metadata_["DCP_SHARDING_INFO"]);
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
