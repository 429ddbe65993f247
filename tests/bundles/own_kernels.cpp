// The same, for suites that instantiate kernels or the cache, and so are optimized.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "precision/conformance_test.cpp"
#include "precision/fp8_test.cpp"
#include "precision/integer_test.cpp"
#include "precision/user_test.cpp"
#include "tier/cache_tags_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
