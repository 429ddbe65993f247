// Writes the files of a checkpoint, and reads its tables in place.
#pragma once

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/checkpoint.hpp"
#include "support/sources.hpp"

namespace testing::checkpoints {

struct tensor {
  std::string name, dtype;
  std::vector<std::size_t> shape;
  std::string data;
};

struct model_folder : es::tools::temporary_directory {
  nlohmann::json index;

  void save(const std::string& file, const std::vector<tensor>& tensors, const nlohmann::json& metadata = {}) {
    nlohmann::json header;
    if (!metadata.is_null()) header["__metadata__"] = metadata;
    std::string data;
    for (const tensor& each : tensors) {
      header[each.name] = {{"dtype", each.dtype},
                           {"shape", each.shape},
                           {"data_offsets", {data.size(), data.size() + each.data.size()}}};
      data += each.data;
      index["weight_map"][each.name] = file;
    }
    std::filesystem::remove(*this / file);
    write_file(*this / file, safetensors_bytes(header.dump(), data));
    std::filesystem::permissions(*this / file, std::filesystem::perms::owner_read);
  }

  /// As torch.distributed.checkpoint saves one rank's piece.
  void save_piece(const std::string& file, const tensor& piece, const std::vector<std::size_t>& start) {
    nlohmann::json sharding;
    sharding[piece.name]["saved_offsets"] = start;
    save(file + ".safetensors", {piece}, {{"DCP_SHARDING_INFO", sharding.dump()}});
  }

  /// Replaces the model by one file.
  es::checkpoint only(const std::vector<tensor>& tensors, const nlohmann::json& metadata = {}) {
    save("model.safetensors", tensors, metadata);
    return es::checkpoint(path());
  }

  void save_index(const std::string& start = {}) const {
    write_file(*this / "model.safetensors.index.json", start + index.dump(2));
  }
};

/// The rows as each of the two tiers reads them in place, still encoded, and then decoded.
inline floats gathered(const es::matrix_source& source, const ids& listed) {
  const es::row_size size = source.format.size(source.dim);
  es::shard_info info{source.name, source.format.name, source.dim, {0, source.rows}, {0, source.dim}, size};
  info.stored = source.stored;
  const es::in_place file({}, info);
  const es::mapped::shard pages({}, info);
  es::read_context context;
  bytes rows[2];
  for (const bool is_mapped : {false, true}) {
    bytes& out = rows[is_mapped ? 1 : 0] = bytes(listed.size() * size.total());
    std::vector<es::row_request> requests;
    for (const std::int64_t id : listed)
      requests.push_back({static_cast<std::uint64_t>(id), &out[requests.size() * size.total()]});
    const auto session = is_mapped ? pages.open(context) : es::detail::open_any_session(file, context);
    session->submit(requests);
    while (!session->advance(es::no_deadline)) continue;
  }
  BOOST_TEST((rows[0] == rows[1]));
  if (const auto dense = pages.open(context)->dense_view_for(listed)) {
    for (std::size_t i = 0; i < listed.size(); ++i)
      es::detail::copy_row((*dense)[static_cast<std::uint64_t>(listed[i])], size, &rows[0][i * size.total()],
                           &rows[0][i * size.total()] + size.codes);
    BOOST_TEST((rows[0] == rows[1]));
  }
  return values_of(
      {"", listed.size(), source.dim, source.format, [&](std::uint64_t /*first*/, std::span<std::byte> out) {
         std::copy(rows[0].begin(), rows[0].end(), out.begin());
       }});
}

inline floats four_rows() { return {1, 10, 2, 20, 3, 30, 4, 40}; }

inline tensor f32(const std::string& name, const std::vector<std::size_t>& shape, const floats& values) {
  return {name, "F32", shape, raw(values)};
}

}  // namespace testing::checkpoints
