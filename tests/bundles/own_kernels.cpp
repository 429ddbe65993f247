// The same, for suites that instantiate kernels, and so are optimized.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "precision/fp8_test.cpp"
#include "precision/integer_test.cpp"
#include "precision/user_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
