// Kernels on plain rows and the encoders' fast path, written once over the vector interface `V`.
// targets.hpp includes this file once for each instruction set.

template <element From, element To>
void convert(const void* from, void* to, std::size_t count) {
  const auto* source = static_cast<const std::byte*>(from);
  auto* target = static_cast<std::byte*>(to);
  std::size_t i = 0;
  for (; i + V::lanes <= count; i += V::lanes)
    V::store<To>(target + i * sizeof(To), V::load<From>(source + i * sizeof(From)));
  for (; i < count; ++i) {
    simd::portable::store<To>(target + i * sizeof(To), simd::portable::load<From>(source + i * sizeof(From)));
  }
}

inline void widen_ids(const std::byte* __restrict from, std::int64_t* __restrict to, std::size_t count) {
  constexpr std::size_t stretch = 16;  // Of a fixed length, so that compilers use vectors at -O2.
  std::size_t i = 0;
  for (; i + stretch <= count; i += stretch) {
    for (std::size_t j = 0; j < stretch; ++j) to[i + j] = load_unaligned<std::int32_t>(from + 4 * (i + j));
  }
  for (; i < count; ++i) to[i] = load_unaligned<std::int32_t>(from + 4 * i);
}

inline void widen(element_type type, const std::byte* from, float* to, std::size_t count) {
  if (type == element_type::f16) return convert<float16, float>(from, to, count);
  if (type == element_type::bf16) return convert<bfloat16, float>(from, to, count);
  std::memcpy(to, from, count * sizeof(float));
}

inline void narrow(element_type type, const float* from, std::byte* to, std::size_t count) {
  if (type == element_type::f16) return convert<float, float16>(from, to, count);
  if (type == element_type::bf16) return convert<float, bfloat16>(from, to, count);
  std::memcpy(to, from, count * sizeof(float));
}

inline void divide(float* values, float divisor, std::size_t count) {
  std::size_t i = 0;
  for (; i + V::lanes <= count; i += V::lanes)
    V::store<float>(values + i, V::div(V::load<float>(values + i), V::splat(divisor)));
  for (; i < count; ++i) values[i] /= divisor;
}

inline void add_into(float* totals, const float* values, std::size_t count) {
  std::size_t i = 0;
  for (; i + V::lanes <= count; i += V::lanes) {
    V::store<float>(totals + i, V::add(V::load<float>(totals + i), V::load<float>(values + i)));
  }
  for (; i < count; ++i) totals[i] += values[i];
}

inline void max_into(float* totals, const float* values, std::size_t count) {
  std::size_t i = 0;
  for (; i + V::lanes <= count; i += V::lanes) {
    V::store<float>(totals + i, V::max(V::load<float>(values + i), V::load<float>(totals + i)));
  }
  for (; i < count; ++i) totals[i] = simd::portable::max(values[i], totals[i]);
}

inline constexpr row_kernels plain_row_kernels = {widen_ids, widen, narrow, divide, add_into, max_into};

template <class P>
[[gnu::flatten]] bool try_encode([[maybe_unused]] const plain_block& rows, [[maybe_unused]] const row_slots& out) {
  constexpr bool matches_encode = !derives_from_builtin<P> || has_builtin_encode<P>;
  if constexpr (V::lanes > 1 && matches_encode && requires { P::template try_encode<V>(rows, out); }) {
    for (std::size_t row = 0; !reads_as_builtin<P> && row < rows.rows; ++row)
      clear_row(row_size_of<P>(rows.dim), out.codes_of(row), out.params_of(row));
    return P::template try_encode<V>(rows, out);
  } else {
    return false;
  }
}
