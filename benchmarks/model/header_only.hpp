// The same model through a header-only copy of the library, to time beside the compiled one in one process.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace bench {

using pooling_model = std::function<void(std::span<const std::string> keys, std::span<const std::int64_t> ids,
                                         std::span<const std::int64_t> offsets, std::span<float> out)>;

/// `precision` is int4 or int8_half.
pooling_model header_only_dlrm(const std::string& precision, std::uint64_t row_limit);

}  // namespace bench
