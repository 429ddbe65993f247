// Reads NumPy's .npy files without loading them.
#pragma once

#include <string>

#include "embshard/serving/file_matrix.hpp"

namespace embshard {

/// A float16, float32, float64 or int8 array in an npy file of any version, byte order and memory order, as a source
/// named after the file. Its shape is `[rows, dim]`, or `[rows, layers, width]` for rows of `layers * width`.
/// float64 is rounded to FP32, and int8 becomes `int8` rows of the same values. Throws for any other file.
matrix_source npy_matrix(const std::string& path);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/npy.ipp"
#endif
