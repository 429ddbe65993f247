// What a storage calls a shard in its directory.
#pragma once

#include <string>

#include "embshard/storage/storage.hpp"

namespace embshard::detail {

/// Bytes that could be trouble in a file name are written as %XX, so different tables get different files.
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
  return concat(name, ".r", shard.rows.begin, "-", shard.rows.end, ".c", shard.columns.begin, "-", shard.columns.end,
                shard.is_updated ? ".moved" : "");
}

}  // namespace embshard::detail
