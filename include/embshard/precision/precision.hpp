// The precision policy: what the bytes of a row mean.
#pragma once

#include <concepts>
#include <cstddef>
#include <numeric>
#include <span>
#include <string>

#include "embshard/core/half.hpp"
#include "embshard/core/rows.hpp"

namespace embshard {

/// The parameters of a row whose values are its codes.
struct unscaled {};

/// The parameters of a row whose values are `scale * code`. `T` converts to `float`.
template <class T>
struct scaled {
  T scale;
};

/// The parameters of a row whose values are `scale * code + bias`. `T` converts to `float`.
template <class T>
struct affine {
  T scale;
  T bias;
};

/// A few plain rows that lie one after another.
struct plain_block {
  static constexpr std::size_t max_rows = 16;

  const float* values;
  std::size_t rows;
  std::size_t dim;

  std::span<const float> operator[](std::size_t row) const { return {values + row * dim, dim}; }
};

namespace detail {

template <class Params>
concept has_scale = requires(Params params) { static_cast<float>(params.scale); };

template <class Params>
concept has_bias = has_scale<Params> && requires(Params params) { static_cast<float>(params.bias); };

template <class P>
concept states_its_size = requires(std::size_t dim) {
  { P::name() } -> std::convertible_to<std::string>;
  requires P::bits >= 1 && P::bits <= 32;
  { P::param_bytes(dim) } -> std::convertible_to<std::size_t>;
};

template <class P>
concept encodes = requires(std::span<const float> row, std::byte* bytes) { P::encode(row, bytes, bytes); };

template <class P>
using params_of = decltype(P::params(static_cast<const std::byte*>(nullptr), std::size_t{}));

template <class P>
concept decodes = requires(const std::byte* bytes, std::size_t column) {
  { P::code(bytes, column) } -> std::same_as<float>;
  requires std::same_as<params_of<P>, unscaled> || has_scale<params_of<P>>;
};

}  // namespace detail

/// A row format. A row is `bits` bits of code for each column, and `param_bytes(dim)` of scale and bias.
///
///     static std::string name();                       // stored in files: one name, one format
///     static constexpr unsigned bits;
///     static std::size_t param_bytes(std::size_t dim);
///     // `row` is finite and `codes` zeroed. Throws `error` with `errc::bad_value` if it cannot be stored.
///     static void encode(std::span<const float> row, std::byte* codes, std::byte* params);
///     // Mark these two EMBSHARD_HOST_DEVICE. Pointers have any alignment.
///     static float code(const std::byte* codes, std::size_t column);
///     static unscaled | scaled<T> | affine<T> params(const std::byte* params, std::size_t column);
///
/// Optional members, of which all but the first only add speed and must not change a bit:
///
///     static constexpr std::size_t scale_block;        // columns that share parameters; else the whole row
///     // On CUDA: the 32 / bits codes of one word.
///     static void unpack_word(std::uint32_t word, float* codes);
///     // On the CPU, over the vector interface `V` of detail/simd/portable.hpp. `load` decodes `vectors`
///     // registers of codes. If it leaves them out of order, or whole codes scaled by up to 2^30, the
///     // optional `settle` undoes that in the sums; `load_settled` may do both at once for a single row.
///     template <class V> struct vector_decoder { vectors; load(codes, V::floats*); settle(V::floats*); };
///     // Encodes as `encode` does, or returns false to leave the rows to it. They may be non-finite.
///     template <class V> static bool try_encode(const plain_block& rows, const row_slots& out);
template <class P>
concept precision = detail::states_its_size<P> && detail::encodes<P> && detail::decodes<P>;

namespace detail {

/// Says in plain words what a type lacks to be a precision.
template <class P>
constexpr bool check_precision() {
  static_assert(states_its_size<P>,
                "a precision must state its size: static name(), static constexpr bits (1 to 32) and "
                "static param_bytes(dim)");
  static_assert(encodes<P>, "a precision must have static encode(std::span<const float> row, codes, params)");
  static_assert(decodes<P>,
                "a precision must have static float code(codes, column), and static params(params, column) "
                "returning unscaled, scaled<T> or affine<T>");
  return precision<P>;
}

/// The precision whose kernels read the rows of `P`. It is another one if `P` only chooses the codes differently.
template <class P>
struct read_as {
  using type = P;
};

/// The columns that share their parameters, or 0 if the whole row does.
template <class P>
inline constexpr std::size_t scale_block_of = 0;

template <class P>
  requires requires { P::scale_block; }
inline constexpr std::size_t scale_block_of<P> = P::scale_block;

/// The fewest columns whose codes fill whole bytes.
template <class P>
inline constexpr std::size_t byte_columns_of = 8 / std::gcd(std::size_t{P::bits}, std::size_t{8});

/// A row can be cut at multiples of this many columns.
template <class P>
inline constexpr std::size_t granule_of =
    scale_block_of<P> == 0 ? byte_columns_of<P> : lcm(byte_columns_of<P>, scale_block_of<P>);

template <class P>
constexpr row_size row_size_of(std::size_t dim) {
  return {ceil_div(dim * P::bits, 8), P::param_bytes(dim)};
}

}  // namespace detail

/// The bytes that `rows` rows of `dim` columns take in precision `P`.
template <precision P>
std::size_t encoded_bytes(std::uint64_t rows, std::size_t dim, row_layout layout = {}) {
  detail::check_dim(dim);
  return detail::row_geometry(layout, detail::row_size_of<P>(dim), rows).bytes();
}

}  // namespace embshard
