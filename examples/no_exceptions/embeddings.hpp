// embshard for a C++17 program that is built without exceptions. Only embeddings.cpp needs C++20 and them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>

/// It allocates nothing, so it can report a lack of memory too.
struct [[nodiscard]] status {
  bool is_ok = true;
  std::array<char, 512> message = {};
};

/// An INT4 table and a reader of it, for one thread at a time.
class embeddings {
 public:
  embeddings() noexcept;
  ~embeddings();

  /// If it fails, the table stays as it was.
  status load(const float* weights, std::size_t rows, std::size_t dim) noexcept;
  /// `offsets` has `bags + 1` entries, and `out` has `bags * dim`.
  status pool(const std::int64_t* ids, std::size_t count, const std::int64_t* offsets, std::size_t bags,
              float* out) noexcept;

 private:
  struct state;
  std::unique_ptr<state> state_;
};
