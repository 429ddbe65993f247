// Measures a device of this machine for the planner, by serving tables from it.
#pragma once

#include "embshard/sharding/model_spec.hpp"

namespace embshard::tools {

/// Sets `row_ns` and `bandwidth` if the device is on `this_host`. It takes up to 256 MiB of the device for a second or
/// so.
void measure(device_spec& device, std::size_t this_host);

}  // namespace embshard::tools
