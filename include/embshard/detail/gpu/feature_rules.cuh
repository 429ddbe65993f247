// Copies on a GPU of what a feature has beside its rows: its map of ids, its default row and its position weights.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "embshard/detail/cuda/job.cuh"
#include "embshard/detail/engine/gpu_backend.hpp"
#include "embshard/detail/memory/memory_accounts.hpp"

namespace embshard::detail {

/// A pruning map, or that of a virtual table. Readers on one GPU share it.
class device_map_copy {
 public:
  device_map_copy(const snapshot& table, const id_map_parts& map, const reader_options& options)
      : accounts_(table.ledger, table.name),
        bytes_(options.device,
               accounts_.device(or_cuda_memory(options.device_memory), options.device, memory_role::ids)) {
    const std::span<const std::byte> bytes =
        map.hash != nullptr ? map.hash->slots() : std::span(map.array.at(0), map.array.at(map.array.size()));
    bytes_.reserve(bytes.size());
    if (!bytes.empty()) upload_and_wait(bytes_.data(), bytes.data(), bytes.size(), owned_stream(options.device).get());
    view.kind = map.hash != nullptr ? device_id_map::form::hash : device_id_map::form::array;
    view.hash_shift = map.hash != nullptr ? map.hash->shift() : 0;
    view.entries = indices_at(bytes_.data(), map.array);
  }

  device_id_map view;

 private:
  memory_accounts accounts_;
  device_buffer bytes_;
};

class feature_rules {
 public:
  /// `given` are the reader's options, and `memory` is its account.
  feature_rules(const gpu_source& source, const reader_options& given, device_memory_resource* memory)
      : listed_(source.listed),
        table_(*source.open->table),
        given_(given),
        position_weights_(given.device, memory),
        default_row_(given.device, memory) {
    if (!listed_.position_weights.empty())
      upload(position_weights_, std::as_bytes(std::span(listed_.position_weights)));
  }

  void weigh(segment& band) const {
    band.position_weights = reinterpret_cast<const float*>(position_weights_.data());
    band.position_weight_count = static_cast<unsigned>(listed_.position_weights.size());
    band.is_weighted |= band.position_weights != nullptr;
  }

  /// For ids that only the GPU sees. The first call copies the map and the default row.
  [[nodiscard]] device_resolver resolver_for(const gpu_request& request, status_record* status) {
    const id_rules& own = listed_.rules;
    device_id_rules rules = request.device_rules != nullptr
                                ? *request.device_rules
                                : device_id_rules{own.padding_idx, own.bad_ids, {}, own.wraps_negative};
    if (table_.ids != nullptr) {
      check_virtual_rules(rules.pruning.kind != device_id_map::form::identity || !own.pruning.is_identity(),
                          rules.wraps_negative);
      rules.pruning = copy_of(*table_.ids->map);
    } else if (!own.pruning.is_identity()) {
      rules.pruning = copy_of(own.pruning.parts());
    }
    if (table_.ids != nullptr && !listed_.default_row.empty() && default_row_.size() == 0) upload_default_row();
    const std::uint64_t hashed_ids =
        table_.ids != nullptr ? table_.ids->space.id_count() : own.pruning.id_count(std::uint64_t{1} << 63);
    device_resolver made =
        device_resolver::from(rules, table_.rows, request.op != reduction::gather, status, hashed_ids);
    made.is_virtual = table_.ids != nullptr;
    return made;
  }

  void give_default_row(row_finder& rows, std::size_t band_index) const {
    if (default_row_.size() == 0) return;
    rows.default_codes = default_row_.data() + band_starts_[band_index];
    rows.default_params = rows.default_codes + round_up(table_.bands[band_index].size.codes, 16);
  }

 private:
  const device_id_map& copy_of(const id_map_parts& map) {
    const void* address = map.hash != nullptr ? static_cast<const void*>(map.hash) : map.array.at(0);
    return shared_copy(address, map.array.size(), [&, this] { return uploaded(map); });
  }

  /// In the form of a pruning map, which the kernels have anyway.
  const device_id_map& copy_of(const id_index& index) {
    return shared_copy(&index, 0, [&, this] {
      std::vector<std::int64_t> ids;
      std::vector<std::uint64_t> rows;
      index.for_each([&](std::int64_t id, std::uint64_t row) { ids.push_back(id), rows.push_back(row); });
      const id_hash_map map(ids, rows);
      return uploaded({{}, &map});
    });
  }

  const device_id_map& shared_copy(const void* original, std::size_t size,
                                   function_ref<std::shared_ptr<const void>()> make) {
    if (map_ == nullptr) {
      map_ = std::static_pointer_cast<const device_map_copy>(
          table_.on_gpus->find_or_make({original, size, given_.device, given_.device_memory}, make));
    }
    return map_->view;
  }

  [[nodiscard]] std::shared_ptr<const void> uploaded(const id_map_parts& map) const {
    return std::make_shared<const device_map_copy>(table_, map, given_);
  }

  /// Band after band, each aligned for any kernel.
  void upload_default_row() {
    std::vector<std::byte> encoded(table_.format.size(table_.dim).total()), bands;
    const row_ref whole = encode_default_row(table_.format, listed_.default_row, encoded.data());
    band_starts_.clear();
    for (const band& columns : table_.bands) {
      const std::size_t start = band_starts_.emplace_back(bands.size());
      bands.resize(start + aligned_bytes(columns));
      copy_aligned(table_, whole, columns, &bands[start]);
    }
    upload(default_row_, bands);
  }

  /// `to` stays empty on a failure.
  static void upload(device_buffer& to, std::span<const std::byte> bytes) {
    device_buffer copy(to.device(), to.memory());
    copy.reserve(bytes.size());
    upload_and_wait(copy.data(), bytes.data(), bytes.size(), owned_stream(to.device()).get());
    to = std::move(copy);
  }

  const feature& listed_;
  const snapshot& table_;
  const reader_options& given_;
  device_buffer position_weights_, default_row_;
  std::vector<std::size_t> band_starts_;
  std::shared_ptr<const device_map_copy> map_;
};

}  // namespace embshard::detail
