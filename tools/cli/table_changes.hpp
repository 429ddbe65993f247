// What differs between two versions of a table, as the tensors of a delta.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "embshard/detail/os/atomic_file.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard::tools {

/// Its bytes are read from the tables only when it is written.
struct delta_tensor {
  std::string part, dtype;
  std::vector<std::uint64_t> shape;
  std::uint64_t bytes;
  std::function<void(detail::atomic_file&)> write;
};

/// Throws if the tables differ in anything but their rows and ids.
void check_delta_can_carry(const table_config& before, const table_config& after);

/// None of the tensors is empty. They keep a bit for each row, and finding them takes the id map of a virtual table.
std::vector<delta_tensor> changes_between(const matrix_source& before, const matrix_source& after);

}  // namespace embshard::tools
