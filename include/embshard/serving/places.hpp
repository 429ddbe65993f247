// The places that a model's shards can be in: tiers and their options, listed at run time.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/serving/loading.hpp"
#include "embshard/sharding/model_spec.hpp"
#include "embshard/tier/cached.hpp"

namespace embshard {
namespace detail {

/// The cache that a plan asks for, in front of any storage.
class planned_cache final : public any_shard {
 public:
  planned_cache(std::unique_ptr<any_shard> slow, std::size_t bytes, const shard_info& info)
      : slow_(std::move(slow)), cache_(bytes, info, nullptr) {}

  [[nodiscard]] bool has_rows() const override { return slow_->has_rows(); }
  void append(const host_rows& rows) override { slow_->append(rows); }
  shard_access seal() override { return slow_->seal(); }
  [[nodiscard]] std::unique_ptr<any_session> open(read_context& context) const override {
    return cache_.in_front_of(slow_->open(context), context);
  }

  void write(std::span<const std::uint64_t> rows, const host_rows& values) override {
    slow_->write(rows, values);
    cache_.refresh(rows, values);
  }
  void list_cached(std::vector<hot_row>& hot) const override {
    slow_->list_cached(hot);
    cache_.list(hot);
  }

 private:
  std::unique_ptr<any_shard> slow_;
  shard_cache cache_;
};

struct place {
  std::string_view tier;
  std::size_t host;
  bool is_storage;
  int gpu;  ///< That holds the rows, or -1.
  std::function<std::unique_ptr<any_shard>(const shard_info&)> make;

  void check(const shard& piece) const {
    if (piece.cache_bytes != 0 && !is_storage)
      fail(errc::bad_plan, "rows ", to_string(piece.rows), " have a cache, but the tier '", tier, "' is no storage");
  }

  [[nodiscard]] std::unique_ptr<any_shard> make_for(const shard& piece, const shard_info& info) const {
    if (piece.cache_bytes == 0) return make(info);
    return std::make_unique<planned_cache>(make(info), piece.cache_bytes, info);
  }
};

}  // namespace detail

/// Any number of places, each of one of `Tiers`. A plan's `tier` is a position in this list.
template <class... Tiers>
class places {
  static_assert((detail::check_tier<Tiers>() && ...));

 public:
  places() = default;

  /// A place for each of the planner's devices, of the first tier that has its name, with its `gpu`, `path` and `tag`.
  explicit places(std::span<const device_spec> devices) {
    for (const device_spec& device : devices) {
      if (!(add_if_named<Tiers>(device) || ...))
        detail::fail(errc::bad_plan, "device '", device.name, "' is of the tier '", device.tier,
                     "', which this program was not compiled with");
    }
  }

  /// `host` is the MPI rank that has it, and means nothing within one process.
  template <class Tier>
    requires(std::same_as<Tier, Tiers> || ...)
  places& add(typename Tier::options options = {}, std::size_t host = 0) {
    int gpu = -1;
    if constexpr (detail::in_device_memory<typename Tier::shard> && requires { options.device; }) gpu = options.device;
    listed_.push_back({Tier::name, host, detail::is_read_on_demand<typename Tier::shard>, gpu,
                       [options = std::move(options)](const shard_info& info) {
                         return std::make_unique<detail::erased_shard<Tier>>(options, info);
                       }});
    return *this;
  }

  [[nodiscard]] const std::vector<detail::place>& listed() const { return listed_; }

 private:
  template <class Tier>
  bool add_if_named(const device_spec& device) {
    if (device.tier != Tier::name) return false;
    typename Tier::options options{};
    if constexpr (requires { options.device; }) options.device = device.gpu;
    if constexpr (requires { options.path; }) options.path = device.path;
    if constexpr (requires { options.tag; }) options.tag = device.tag;
    add<Tier>(options, device.host);
    return true;
  }

  std::vector<detail::place> listed_;
};

}  // namespace embshard
