// Reads NumPy's .npy files without loading them.
#pragma once

#include <string>

#include "embshard/serving/file_matrix.hpp"

namespace embshard {

/// A two-dimensional float16, float32 or float64 array in an npy file of any version, byte order and memory
/// order, as a source named after the file. float64 is rounded to FP32. Throws for any other file.
matrix_source npy_matrix(const std::string& path);

}  // namespace embshard

#ifndef EMBSHARD_SEPARATE_COMPILATION
#include "embshard/io/npy.ipp"
#endif
