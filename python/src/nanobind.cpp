// nanobind's own sources, which its package has in place of a library.
#include <nb_combined.cpp>  // NOLINT(bugprone-suspicious-include)
