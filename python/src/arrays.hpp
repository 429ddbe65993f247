// Python's arrays as the library's views. What cannot be viewed as it is goes through _arrays.py first.
#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "embshard/core/device_batch.hpp"
#include "interpreter.hpp"

namespace embshard::python {

class shape {
 public:
  static constexpr std::size_t max_rank = 8;

  shape() = default;
  shape(std::initializer_list<std::size_t> sizes) {
    for (const std::size_t size : sizes) append(size);
  }

  void append(std::size_t size) {
    if (rank_ == max_rank) fail(errc::unsupported, "an array may have up to ", max_rank, " dimensions");
    sizes_[rank_++] = size;
    count_ *= size;
  }
  [[nodiscard]] shape with(std::size_t last) const {
    shape longer = *this;
    longer.append(last);
    return longer;
  }

  [[nodiscard]] std::size_t rank() const { return rank_; }
  [[nodiscard]] std::size_t count() const { return count_; }
  [[nodiscard]] std::span<const std::size_t> sizes() const { return std::span(sizes_).first(rank_); }
  std::size_t operator[](std::size_t axis) const { return sizes_[axis]; }
  bool operator==(const shape&) const = default;

  [[nodiscard]] nb::object tuple() const;
  [[nodiscard]] std::string text() const { return nb::repr(tuple()).c_str(); }

 private:
  std::array<std::size_t, max_rank> sizes_ = {};
  std::size_t rank_ = 0, count_ = 1;
};

/// What a call does with an array, which decides the types that it may have.
enum class role : std::uint8_t {
  indices,  ///< Any integers.
  weights,  ///< FP32.
  values,   ///< FP32, FP16 or BF16, as are the next two.
  rows,     ///< Values to be stored, which need no gradient.
  out,
};

/// A contiguous array. One that the caller left out has no elements.
struct array {
  const char* name = "";
  nb::object source;  ///< What the caller gave, or is to get.
  nb::object copy;    ///< What _arrays.py has made of it, if anything.
  nb::ndarray<nb::ro> exported;
  std::byte* data = nullptr;
  std::size_t size = 0;
  python::shape shape;
  nb::dlpack::dtype type = nb::dtype<std::int64_t>();
  int device = -1;  ///< -1 for host memory.

  explicit operator bool() const { return source.is_valid(); }
  [[nodiscard]] bool is_on_device() const { return device >= 0; }
  [[nodiscard]] std::span<const std::byte> bytes() const { return {data, size * type.bits / 8}; }

  /// These pass an array that was left out.
  void require_rank(std::size_t rank) const;
  void require_shape(const python::shape& wanted) const;

  template <class T>
  [[nodiscard]] std::span<T> span() const {
    return {reinterpret_cast<T*>(data), size};
  }
  template <class T>
  [[nodiscard]] device_span<T> on_device() const {
    return {reinterpret_cast<T*>(data), size};
  }

  /// Calls `use` with a value of the type of its values.
  template <class Use>
  auto with_element(Use use) const {
    if (type.code == static_cast<std::uint8_t>(nb::dlpack::dtype_code::Bfloat)) return use(bfloat16{});
    return type.bits == 16 ? use(float16{}) : use(float{});
  }
  [[nodiscard]] const char* element_name() const;

  [[nodiscard]] index_span indices() const;
  [[nodiscard]] device_index_span device_indices() const { return detail::indices_at(data, indices()); }
  [[nodiscard]] host_output to_host() const {
    return with_element([this]<class T>(T /*element*/) { return host_output(span<T>()); });
  }
  [[nodiscard]] device_output to_device() const {
    return with_element([this]<class T>(T /*element*/) { return device_output(on_device<T>()); });
  }
};

/// Takes in the arrays of one call, and checks them against each other.
class call_arrays {
 public:
  explicit call_arrays(nb::handle stream = nb::none()) : stream_(nb::borrow(stream)) {}

  /// All inputs must be where the first is.
  array input(nb::handle value, const char* name, role use);
  array optional_input(nb::handle value, const char* name, role use) {
    return value.is_none() ? array() : input(value, name, use);
  }

  /// Checks `out`, or if that is None makes an array of the kind of `like`.
  array output(nb::handle out, const shape& wanted, nb::handle dtype, nb::handle like);

  /// The stream on which the arrays on a device are ready.
  [[nodiscard]] cuda_stream stream() const { return handle_; }

 private:
  array take(nb::handle value, const char* name, role use);

  struct taken {
    const char* name;
    std::span<const std::byte> bytes;
  };

  nb::object stream_;
  cuda_stream handle_ = nullptr;
  std::array<taken, 5> inputs_ = {};
  std::size_t count_ = 0;
  int device_ = -1;
};

/// For an input that must be in host memory, whatever the call's other arrays.
array input_on_host(nb::handle value, const char* name, role use);

/// Finds the functions of _arrays.py.
void import_arrays();

}  // namespace embshard::python
