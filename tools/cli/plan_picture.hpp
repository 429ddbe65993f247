// A plan as a picture.
#pragma once

#include <string>

#include "embshard/sharding/model_plan.hpp"

namespace embshard::tools {

/// An SVG document with a bar for each device, filled with its shards and caches in their tables' colours.
std::string picture_of(const model_plan& planned);

}  // namespace embshard::tools
