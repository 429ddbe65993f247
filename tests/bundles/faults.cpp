// The suites that intercept system calls.
// NOLINTBEGIN(bugprone-suspicious-include)
#include "faults/ahead_test.cpp"
#include "faults/compaction_test.cpp"
#include "faults/damage_test.cpp"
#include "faults/descriptors_test.cpp"
#include "faults/reads_test.cpp"
#include "faults/systems_test.cpp"
#include "faults/updates_test.cpp"
#include "faults/writes_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
