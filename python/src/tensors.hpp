// PyTorch's tensors in host memory, through DLPack's table of C functions. Its `__dlpack__` alone takes two
// microseconds, and making a tensor from Python takes one more. A PyTorch without the table goes those ways.
#pragma once

#include <nanobind/ndarray.h>

#include <span>

#include "interpreter.hpp"

namespace embshard::python::tensors {

/// Takes the table from `type`, if that is `torch.Tensor`.
void learn_from(nb::handle type);

/// Whether `value` is of that very type, and the table is known.
bool is_plain(nb::handle value);

// These are for such a tensor.

/// Returns false if it has no values of its own.
bool view(nb::handle tensor, nb::dlpack::dltensor& out);
/// DLPack says nothing of these two.
bool is_negated(nb::handle tensor);
bool requires_grad(nb::handle tensor);

/// Whether `torch.jit.trace` is recording this thread. It would take a result for a constant.
bool may_be_tracing();

/// Returns a new tensor, or null if `dtype` is neither None nor one of PyTorch's three, or there is no memory.
nb::object empty(std::span<const std::size_t> sizes, nb::handle dtype);

}  // namespace embshard::python::tensors
