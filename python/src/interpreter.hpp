// Crossing between C++ and the interpreter: the GIL, calls into Python, and text.
#pragma once

#include <nanobind/nanobind.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "embshard/core/error.hpp"

namespace embshard::python {

namespace nb = nanobind;
using detail::concat;
using detail::fail;

/// Lets other threads run Python while it lives. Use it and `call` in place of nanobind's own, with which a daemon
/// thread aborts the process if the interpreter ends during a lookup.
class released_gil {
 public:
  released_gil() : state_(PyEval_SaveThread()) {}
  released_gil(const released_gil&) = delete;
  released_gil& operator=(const released_gil&) = delete;
  ~released_gil();

 private:
  PyThreadState* state_;
};

nb::object call(nb::handle function, std::initializer_list<PyObject*> arguments);

nb::object from_package(const char* module, const char* name);

/// Names come from files and need not be UTF-8. Their other bytes become surrogates, as in `os.fsdecode`.
nb::object text_of(std::string_view bytes);
/// The way back, from a str. It also takes bytes.
std::string bytes_of(nb::handle text);

void bind_table(nb::module_& module);
void bind_features(nb::module_& module);
void bind_model(nb::module_& module);
void bind_operations(nb::module_& module);

}  // namespace embshard::python
