#include <cstdio>
#include <span>

#include "embeddings.hpp"
#include "embshard/embshard.hpp"

namespace es = embshard;

namespace {

status failure(const char* message) noexcept {
  status failed{false};
  std::snprintf(failed.message.data(), failed.message.size(), "%s", message);
  return failed;
}

template <class Work>
status catching(Work work) noexcept {
  try {
    work();
    return {};
  } catch (const std::exception& cause) {
    return failure(cause.what());
  }
}

}  // namespace

struct embeddings::state {
  es::reader reader;  ///< It keeps the table alive.
  std::size_t dim;
};

embeddings::embeddings() noexcept = default;
embeddings::~embeddings() = default;

status embeddings::load(const float* weights, std::size_t rows, std::size_t dim) noexcept {
  return catching([&] {
    const es::table<es::int4, es::table_wise, es::cpu> table(es::matrix("items", std::span(weights, rows * dim), dim));
    state_ = std::make_unique<state>(state{table.reader(), dim});
  });
}

status embeddings::pool(const std::int64_t* ids, std::size_t count, const std::int64_t* offsets, std::size_t bags,
                        float* out) noexcept {
  if (state_ == nullptr) return failure("no table has been loaded");
  return catching([&] {
    state_->reader.pool({std::span(ids, count), std::span(offsets, bags + 1)}, es::sum,
                        std::span(out, bags * state_->dim));
  });
}
