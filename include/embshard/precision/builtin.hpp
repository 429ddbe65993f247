// The standard precisions, by the names that files and command lines use.
#pragma once

#include <string_view>

#include "embshard/precision/floating.hpp"
#include "embshard/precision/integer.hpp"

namespace embshard {

/// Calls `use(P{})` for the precision called `name`: fp32, fp16, bf16, int8, int8_half, int4 or int2.
template <class Use>
auto with_precision(std::string_view name, Use use) {
  if (name == fp32::name()) return use(fp32{});
  if (name == fp16::name()) return use(fp16{});
  if (name == bf16::name()) return use(bf16{});
  if (name == int8::name()) return use(int8{});
  if (name == int8_half::name()) return use(int8_half{});
  if (name == int4::name()) return use(int4{});
  if (name == int2::name()) return use(int2{});
  detail::fail(errc::unsupported, "the precision '", name,
               "' is none of fp32, fp16, bf16, int8, int8_half, int4 and int2");
}

}  // namespace embshard
