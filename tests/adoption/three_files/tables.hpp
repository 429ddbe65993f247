// Two .cpp files and a .cu file that all include the library, and hand tables to each other.
#pragma once

#include "prebuilt/kernels.hpp"

embshard::matrix_source four_rows();
embshard::lease on_the_host();
/// Half of it, if there is a GPU.
embshard::lease on_a_gpu();
