// Measures a device of this machine for the planner, by serving tables from it.
#pragma once

#include "embshard/sharding/model_spec.hpp"

namespace embshard::tools {

/// Sets `row_ns`, `bandwidth` and `costs` if the device is on `this_host`. It takes up to 256 MiB of the device for a
/// few seconds. A drive is measured in a new folder under its `path`, so give it one on the drive that its rows are on.
void measure(device_spec& device, std::size_t this_host);

}  // namespace embshard::tools
