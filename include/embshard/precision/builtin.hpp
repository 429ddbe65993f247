// The standard precisions, by the names that files and command lines use.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "embshard/precision/floating.hpp"
#include "embshard/precision/fp8.hpp"
#include "embshard/precision/integer.hpp"
#include "embshard/precision/row_format.hpp"
#include "embshard/precision/tight.hpp"

namespace embshard {

/// A list of precisions, for code that chooses one at run time.
template <precision... Precisions>
struct precision_list {
  /// The same list with more precisions at its end.
  template <precision... More>
  using with = precision_list<Precisions..., More...>;
};

/// The float and integer precisions.
using basic_precisions = precision_list<fp32, fp16, bf16, int8, int8_half, int4, int2>;

/// Every precision that files and the command know by name, and that the compiled library has kernels for.
using standard_precisions = basic_precisions::with<fp8_e4m3<float>, fp8_e4m3<bfloat16>, fp8_e4m3<float16>,
                                                   fp8_e4m3<ue8m0>, fp8_fbgemm<>, int4_tight, int8_tight>;

/// Every precision that a `checkpoint` can give a matrix: the standard ones, and FP8 with scales for blocks of columns.
using checkpoint_precisions = standard_precisions::with<fp8_e4m3<float, 128>, fp8_e4m3<float, 32>>;

namespace detail {

template <class P, class List>
inline constexpr bool is_listed = false;
template <class P, class... Precisions>
inline constexpr bool is_listed<P, precision_list<Precisions...>> = (std::same_as<P, Precisions> || ...);

/// Whether this source file takes the kernels of `P` from the compiled library.
template <class P, class List = standard_precisions>
constexpr bool is_compiled =
#ifdef EMBSHARD_SEPARATE_COMPILATION
    is_listed<P, List>;
#else
    false;
#endif

template <class... Precisions>
std::vector<std::string> names_of(precision_list<Precisions...> /*list*/) {
  return {Precisions::name()...};
}

template <class... Precisions>
std::vector<row_format> formats_of(precision_list<Precisions...> /*list*/) {
  return {format_of<Precisions>()...};
}

[[noreturn]] inline void refuse_precision(std::string_view name, const std::vector<std::string>& known) {
  std::string listed;
  for (const std::string& each : known)
    listed += concat(listed.empty() ? "" : &each == &known.back() ? " and " : ", ", each);
  fail(errc::unsupported, "the precision '", name, "' is none of ", listed);
}

template <class List, class P, class... Rest, class Use>
auto use_named(std::string_view name, Use& use) {
  if (name == P::name()) return use(P{});
  if constexpr (sizeof...(Rest) == 0) {
    refuse_precision(name, names_of(List{}));
  } else {
    return use_named<List, Rest...>(name, use);
  }
}

}  // namespace detail

/// Calls `use(P{})` for the precision in the list that is called `name`, and returns its result. `use` is compiled for
/// each of them. Throws `errc::unsupported`, listing the names, if there is none.
template <class... Precisions, class Use>
auto with_precision(precision_list<Precisions...> /*list*/, std::string_view name, Use use) {
  return detail::use_named<precision_list<Precisions...>, Precisions...>(name, use);
}

/// Calls `use(P{})` for the one of `basic_precisions` that is called `name`.
template <class Use>
auto with_precision(std::string_view name, Use use) {
  return with_precision(basic_precisions{}, name, use);
}

}  // namespace embshard
