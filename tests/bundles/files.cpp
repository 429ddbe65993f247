// The suites that need xxHash and nlohmann/json.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "io/checkpoint_test.cpp"
#include "io/collection_file_test.cpp"
#include "io/plan_file_test.cpp"
#include "io/safetensors_test.cpp"
#include "io/state_dict_test.cpp"
#include "io/table_file_test.cpp"
#include "live/fork_test.cpp"
#include "live/journal_test.cpp"
#include "live/retrained_test.cpp"
#include "live/rewritten_test.cpp"
#include "live/stress_test.cpp"
#include "live/updates_test.cpp"
#include "storage/direct_file_test.cpp"
#include "tier/mapped_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
