// The part of the runtime that needs nlohmann/json.
#include "mode.hpp"

// After the mode is set.
#include "embshard/io/checkpoint.ipp"
#include "embshard/io/plan_file.ipp"
#include "embshard/io/safetensors.ipp"
#include "embshard/io/state_dict.ipp"
#if __has_include(<xxhash.h>) && !defined(EMBSHARD_WITHOUT_XXHASH)
#include "embshard/io/collection_file.ipp"
#endif
