// The suites of the GPU tiers, which need xxHash and nlohmann/json.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "live/gpu_graphs_test.cu"
#include "live/gpu_test.cu"
#include "open/gpu_test.cu"
#include "serving/device_batch_test.cu"
#include "serving/gpu_collection_test.cu"
#include "serving/gpu_prefetch_test.cu"
#include "serving/gpu_reader_test.cu"
#include "serving/gpu_streams_test.cu"
#include "serving/table_batch_test.cu"
#include "tier/cached_test.cu"
#include "tier/hbm_test.cu"
// NOLINTEND(bugprone-suspicious-include)
