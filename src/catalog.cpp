// The precisions and host tiers that `open` chooses among.
#include "mode.hpp"

// After the mode is set.
#include "embshard/detail/open/catalog.ipp"

namespace embshard::detail {

template const catalog& host_catalog<known_precisions>();

}  // namespace embshard::detail
