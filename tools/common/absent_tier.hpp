// Takes the place of a tier that was left out of the build, so that tiers keep their numbers.
#pragma once

#include <string_view>

#include "embshard/tier/cpu.hpp"

namespace embshard::tools {

template <const std::string_view& Name, const std::string_view& Needs>
struct absent_tier {
  static constexpr std::string_view name = Name;

  struct options {
    int device = 0;
    std::string path = {};
  };

  struct shard : cpu::shard {
    shard(const options& /*settings*/, const shard_info& info) : cpu::shard({}, refused(info)) {}

    static const shard_info& refused(const shard_info& /*info*/) {
      detail::fail(errc::unsupported, "this program has no ", Name, " tier: it was built without ", Needs);
    }
  };
};

inline constexpr std::string_view hbm_name = "hbm", hbm_needs = "the CUDA toolkit";
inline constexpr std::string_view ssd_name = "ssd", ssd_needs = "xxHash";

using absent_hbm = absent_tier<hbm_name, hbm_needs>;
using absent_ssd = absent_tier<ssd_name, ssd_needs>;

}  // namespace embshard::tools
