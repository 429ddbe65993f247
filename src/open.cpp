// The rest of `open`, which needs xxHash's header and nlohmann/json.
#include "mode.hpp"

// After the mode is set.
#include "embshard/detail/open/budget.ipp"
#include "embshard/detail/open/found_tables.ipp"
#include "embshard/detail/open/model_files.ipp"
#include "embshard/detail/open/request_log.ipp"
#include "embshard/io/delta_file.ipp"
#include "embshard/open.ipp"
#include "embshard/open/model.ipp"
