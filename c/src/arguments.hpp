// Checks what a C caller passes, and turns it into the library's types.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>
#include <vector>

#include "embshard/core/lookup.hpp"
#include "embshard/core/values.hpp"

// A field that a later release put into padding would be read from bytes that an older caller never set.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wpadded"
#include "embshard.h"
#pragma GCC diagnostic pop

namespace embshard::c_api {

using detail::fail;

/// Keeps the message of the exception being handled, and returns its status.
es_status current_status() noexcept;

/// Runs the body of a C function.
template <class Work>
es_status guarded(Work work) noexcept {
  try {
    work();
    return ES_OK;
  } catch (...) {
    return current_status();
  }
}

template <class T>
std::span<T> checked_span(T* data, std::size_t count, const char* name) {
  if (count == 0) return {};
  if (data == nullptr) fail(errc::invalid_argument, "'", name, "' is NULL");
  if (reinterpret_cast<std::uintptr_t>(data) % alignof(T) != 0)
    fail(errc::invalid_argument, "'", name, "' is not aligned to ", alignof(T), " bytes");
  if (count > (std::size_t{1} << 56) / sizeof(T))  // NOLINT(bugprone-sizeof-expression)
    fail(errc::invalid_argument, "'", name, "' cannot have ", count, " elements");
  return {data, count};
}

template <class T>
T& checked(T* pointer, const char* name) {
  return checked_span(pointer, 1, name)[0];
}

/// The place for a new handle, which is null if the call fails.
template <class T>
T*& cleared(T** place, const char* name) {
  return checked(place, name) = nullptr;
}

/// Refuses 0 and the size of a pointer, which are slips that would drop every field.
template <class Struct>
std::size_t size_of_struct(const Struct* given, const char* name) {
  const std::size_t size = checked(given, name).struct_size;
  if (size <= sizeof(void*) || size > 4096 || size % alignof(Struct) != 0)
    fail(errc::invalid_argument, "the struct_size of '", name, "' is ", size, ": set it to the struct's sizeof");
  return size;
}

/// A copy of a struct from any release's header. The fields that it lacks are zeros, as must be those that it adds.
template <class Struct>
Struct read_struct(const Struct* given, const char* name) {
  const std::size_t size = size_of_struct(given, name);
  Struct known = {};
  std::memcpy(&known, given, std::min(size, sizeof known));
  for (std::size_t at = sizeof known; at < size; ++at) {
    if (reinterpret_cast<const unsigned char*>(given)[at] != 0)
      fail(errc::unsupported, "'", name, "' sets a field at byte ", at, ", which embshard ", es_version(), " lacks");
  }
  return known;
}

template <class Struct>
Struct read_options(const Struct* given) {
  return given == nullptr ? Struct{} : read_struct(given, "options");
}

/// Fills `size` bytes, with zeros for the fields that a later release has added.
template <class Struct>
void write_struct(void* to, std::size_t size, Struct value) {
  value.struct_size = size;
  std::memset(to, 0, size);
  std::memcpy(to, &value, std::min(size, sizeof value));
}

/// Fills `result`, if there is one. It is checked first, so that no work is done for a call that must fail.
template <class Work>
void report_to(es_result* result, Work work) {
  const std::size_t size = result == nullptr ? 0 : size_of_struct(result, "result");
  const lookup_result found = work();
  if (size != 0)
    write_struct(result, size, es_result{0, found.bad_ids, found.rows_fetched, found.missing, found.version});
}

inline std::string text_of(const char* text) { return text == nullptr ? "" : text; }

/// Allocates nothing if `names` had the same ones before.
void read_names(const char* const* given, std::size_t count, const char* name, std::vector<std::string>& names);

/// For a list whose default is all names, which a forgotten count must not choose.
inline void read_choice(const char* const* given, std::size_t count, const char* name,
                        std::vector<std::string>& names) {
  if (given != nullptr && count == 0) fail(errc::invalid_argument, "'", name, "' is given, but its count is 0");
  read_names(given, count, name, names);
}

[[noreturn]] void refuse_type(es_type type, const char* name, const char* wanted);

/// An empty array is given too if it points somewhere, since its count may have been forgotten.
inline bool is_given(const es_array& array) { return array.data != nullptr || array.count != 0; }

template <class T>
std::span<const T> elements_of(const es_array& array, const char* name) {
  if (array.on_device != 0) fail(errc::unsupported, "'", name, "' is on a device, but inputs must be in host memory");
  return checked_span(static_cast<const T*>(array.data), array.count, name);
}

/// Calls `visit` with a value of the float type that an array has.
template <class Array, class Visit>
auto with_float_type(const Array& array, const char* name, Visit visit) {
  if (array.type == ES_F32 || (array.type == 0 && array.count == 0)) return visit(float{});
  if (array.type == ES_F16) return visit(float16{});
  if (array.type != ES_BF16) refuse_type(array.type, name, "ES_F32, ES_F16 or ES_BF16");
  return visit(bfloat16{});
}

index_span indices_of(const es_array& array, const char* name);
host_input values_of(const es_array& array, const char* name);
/// FP32 values, which are `count` if there are any.
std::span<const float> floats_of(const es_array& array, std::size_t count, const char* name);
host_output host_output_of(const es_output& out, const char* name);
device_output device_output_of(const es_output& out, const char* name);
on_bad_id bad_ids_of(es_bad_ids rule);

}  // namespace embshard::c_api
