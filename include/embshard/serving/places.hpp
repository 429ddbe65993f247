// The places that a model's shards can be in: tiers and their options, listed at run time.
#pragma once

#include <concepts>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "embshard/detail/load/any_shard.hpp"
#include "embshard/kernel/cpu/quantize.hpp"
#include "embshard/serving/load_options.hpp"
#include "embshard/serving/virtual_table.hpp"
#include "embshard/sharding/model_spec.hpp"
#include "embshard/sharding/plan.hpp"
#include "embshard/tier/cached.hpp"

namespace embshard {
namespace detail {

struct place {
  std::string_view tier;
  std::size_t host;
  bool is_storage;
  int gpu;  ///< That holds the rows, or -1.
  std::function<std::unique_ptr<any_shard>(const shard_info&)> make;

  void check(const shard& piece) const;

  [[nodiscard]] std::unique_ptr<any_shard> make_for(const shard& piece, const shard_info& info) const;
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

  /// Adds a place of one tier. `host` is the MPI rank that has it, and means nothing within one process.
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

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/serving/places.ipp"
#endif
