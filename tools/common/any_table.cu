// The same tables, with the hbm tier.
#include "common/any_table.cpp"  // NOLINT(bugprone-suspicious-include)
