// The part of the runtime that needs xxHash's header.
#include "mode.hpp"

// After the mode is set.
#include "embshard/io/table_file.ipp"
#include "embshard/live/live_collection.ipp"
#include "embshard/live/row_update.ipp"
#include "embshard/live/saved_model.ipp"
#include "embshard/live/weight_route.ipp"
#include "embshard/storage/direct_file.ipp"
