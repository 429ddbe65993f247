// The definitions for state_dict.hpp.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "embshard/detail/io/state_dict_reader.hpp"
#include "embshard/io/state_dict.hpp"

namespace embshard {

EMBSHARD_INLINE std::vector<table_config> open_state_dict(const std::string& path, const std::string& config) {
  detail::state_dict_reader tensors(path);
  if (!config.empty()) return tensors.configured(detail::read_json(config), config);
  const std::optional<std::string> own = tensors.own_config();
  return own ? tensors.configured(detail::parse_json(*own, path), path) : tensors.guessed();
}

}  // namespace embshard
