// A shard of any tier behind one interface. Tiers are erased here, so no kernel is compiled for one.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "embshard/tier/tier.hpp"

namespace embshard::detail {

class any_session {
 public:
  virtual ~any_session() = default;
  /// No `submit` has more requests than this was last given.
  virtual void reserve(std::size_t /*requests*/) {}
  virtual void submit(std::span<const row_request> requests) = 0;
  virtual void wait() = 0;
};

struct cache_view;

enum class shard_place : std::uint8_t { host, device, storage };

/// How a sealed shard gives its rows.
struct shard_access {
  shard_place place;
  host_rows rows = {};     ///< Addresses in the memory of `place`. Nothing on the host reads those of a device.
  int device = -1;         ///< That holds the rows or their cache, or is to read them.
  bool is_pinned = false;  ///< Whether GPUs can read these host rows.
  bool is_open_to_peers = false;
  const cache_view* cache = nullptr;
};

class any_shard {
 public:
  virtual ~any_shard() = default;
  virtual void append(const host_rows& rows) = 0;
  virtual shard_access seal() = 0;
  /// Null unless the rows are in a storage.
  [[nodiscard]] virtual std::unique_ptr<any_session> open() const = 0;
};

template <class Shard>
class erased_session final : public any_session {
 public:
  explicit erased_session(const Shard& shard) : session_(shard.open()) {}

  void submit(std::span<const row_request> requests) override { session_.submit(requests); }
  void wait() override { session_.wait(); }

 private:
  decltype(std::declval<const Shard&>().open()) session_;
};

template <class Tier>
class erased_shard final : public any_shard {
  using shard_type = typename Tier::shard;

 public:
  erased_shard(const typename Tier::options& options, const shard_info& info) : shard_(options, info) {}

  void append(const host_rows& rows) override { shard_.append(rows); }

  shard_access seal() override {
    shard_.seal();
    shard_access access{shard_place::storage};
    if constexpr (in_host_memory<shard_type>) access = {shard_place::host, shard_.rows()};
    if constexpr (in_device_memory<shard_type>) access = {shard_place::device, bit_cast<host_rows>(shard_.rows())};
    if constexpr (names_a_gpu<shard_type>) access.device = shard_.device();
    if constexpr (requires { shard_type::is_pinned; }) access.is_pinned = shard_type::is_pinned;
    if constexpr (requires { shard_.is_open_to_peers(); }) access.is_open_to_peers = shard_.is_open_to_peers();
    if constexpr (requires { shard_.gpu_cache(); }) access.cache = shard_.gpu_cache();
    return access;
  }

  [[nodiscard]] std::unique_ptr<any_session> open() const override {
    if constexpr (opens_sessions<shard_type>) {
      return std::make_unique<erased_session<shard_type>>(shard_);
    } else {
      return nullptr;
    }
  }

 private:
  shard_type shard_;
};

}  // namespace embshard::detail
