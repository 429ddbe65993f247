// The same tables with the hbm tier, for a build without the compiled library.
#include "common/any_table.cpp"  // NOLINT(bugprone-suspicious-include)
