// The error of options that contradict each other or their file, which the command tells from other failures.
#pragma once

#include <string>

#include "embshard/core/error.hpp"

namespace embshard::detail {

struct wrong_call : error {
  explicit wrong_call(const std::string& message) : error(errc::invalid_argument, message) {}
};

}  // namespace embshard::detail
