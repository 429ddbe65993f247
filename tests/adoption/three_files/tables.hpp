// Two .cpp files and a .cu file that hand tables and readers to each other. host.cpp is header-only, and the others
// use the compiled library.
#pragma once

#include "embshard/embshard.hpp"

embshard::matrix_source four_rows();
embshard::lease on_the_host();
/// Half of it, if there is a GPU.
embshard::lease on_a_gpu();

/// Consumes a batch that another file has prefetched, and drops the reader.
void pool_and_print(embshard::reader reader, embshard::prefetched batch);
