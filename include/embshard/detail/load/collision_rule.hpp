// What a managed-collision table does with an id that has no row of its own.
#pragma once

#include <cstdint>
#include <optional>

namespace embshard::detail {

class collision_rule {
 public:
  virtual ~collision_rule() = default;

  /// The row that such an id reads, or none if it is dropped from its bag. It depends on nothing but the id.
  [[nodiscard]] virtual std::optional<std::uint64_t> row_for_miss(std::int64_t id) const = 0;
};

}  // namespace embshard::detail
