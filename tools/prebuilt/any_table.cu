// The same tables, with the hbm tier.
#include "prebuilt/any_table.cpp"  // NOLINT(bugprone-suspicious-include)
