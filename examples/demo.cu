// The same demo, with the hbm tier.
#include "demo.cpp"  // NOLINT(bugprone-suspicious-include)
