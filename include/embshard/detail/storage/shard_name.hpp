// What a storage calls a shard in its directory.
#pragma once

#include <string>
#include <string_view>

#include "embshard/detail/os/fitted_name.hpp"
#include "embshard/storage/storage.hpp"

namespace embshard::detail {

/// Bytes that could be trouble in a file name are written as %XX, so different tables get different files. There
/// is room for the longest ending of a storage.
inline std::string file_name_of(const shard_info& shard) {
  std::string name;
  for (const char letter : concat(shard.table, ".", shard.precision)) {
    const auto byte = static_cast<unsigned char>(letter);
    if (byte > ' ' && letter != '/' && letter != '%' && (letter != '.' || !name.empty())) {
      name += letter;
    } else {
      name += {'%', "0123456789ABCDEF"[byte / 16], "0123456789ABCDEF"[byte % 16]};
    }
  }
  return fitted_name(name,
                     concat(".r", shard.rows.begin, "-", shard.rows.end, ".c", shard.columns.begin, "-",
                            shard.columns.end, shard.is_updated ? ".moved" : ""),
                     most_name_bytes - std::string_view(".embshard").size());
}

}  // namespace embshard::detail
