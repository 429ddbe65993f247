// The definitions for reader.hpp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>

#include "embshard/detail/engine/fallback_rules.hpp"
#include "embshard/detail/engine/model_reader.hpp"
#include "embshard/serving/reader.hpp"

namespace embshard {

EMBSHARD_INLINE reader::reader(reader&& other) noexcept = default;
EMBSHARD_INLINE reader& reader::operator=(reader&& other) noexcept = default;
EMBSHARD_INLINE reader::~reader() = default;

EMBSHARD_INLINE reader::reader(std::unique_ptr<detail::model_reader> state) : state_(std::move(state)) {}

EMBSHARD_INLINE void reader::fall_back_on(const id_rules& rules, std::span<const float> default_row) {
  fallbacks_ = std::make_unique<detail::fallback_rules>(rules, default_row);
}

template <class Rules>
const Rules& reader::completed(const Rules& given) {
  // NOLINTNEXTLINE(bugprone-return-const-ref-from-parameter): it is used within the call that was given it.
  return fallbacks_ ? fallbacks_->complete(given) : given;
}

EMBSHARD_INLINE lookup_result reader::pool(const bag_batch& bags, pooling mode, host_output out, const id_rules& rules,
                                           const miss_rules& misses) {
  return run(bags, detail::reduction_of(mode), out.matrix(), rules, misses);
}

EMBSHARD_INLINE lookup_result reader::gather(index_span ids, host_output out, const id_rules& rules,
                                             const miss_rules& misses) {
  return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, misses);
}

EMBSHARD_INLINE lookup_result reader::gather_encoded(index_span ids, std::span<std::byte> out, row_layout layout,
                                                     const id_rules& rules, const miss_rules& misses) {
  return state_->at_current([&, this](detail::staged_batch& batch) {
    return batch.copy(ids, out, layout, completed(rules), completed(misses));
  });
}

EMBSHARD_INLINE prefetched reader::prefetch(const bag_batch& bags, const id_rules& rules) {
  return prefetched(state_->prefetch(
      [&, this](detail::staged_batch& batch) { batch.bind(bags, detail::reduction::sum, completed(rules)); }));
}

EMBSHARD_INLINE prefetched reader::prefetch(index_span ids, const id_rules& rules) {
  return prefetched(state_->prefetch([&, this](detail::staged_batch& batch) {
    batch.bind(bag_batch::fixed(ids, 1), detail::reduction::gather, completed(rules));
  }));
}

EMBSHARD_INLINE lookup_result reader::pool(prefetched batch, pooling mode, host_output out, const miss_rules& misses) {
  return consume(std::move(batch), detail::reduction_of(mode), out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result reader::gather(prefetched batch, host_output out, const miss_rules& misses) {
  return consume(std::move(batch), detail::reduction::gather, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result reader::gather_encoded(prefetched batch, std::span<std::byte> out, row_layout layout,
                                                     const miss_rules& misses) {
  detail::staged_batch& staged = batch.ticket_.batch();
  return state_->consume(staged, [&, this](detail::open_model& reducer, executor_ref threads) {
    staged.bound().change_op(detail::reduction::gather);
    return staged.copy(out, layout, completed(misses), reducer, threads);
  });
}

EMBSHARD_INLINE lookup_result reader::warm(index_span ids, const id_rules& rules) {
  return state_->at_current([&, this](detail::staged_batch& batch) {
    return batch.run(nullptr, [&, this] {
      batch.bind(bag_batch::fixed(ids, 1), detail::reduction::gather, completed(rules));
      return batch.warm(no_deadline);
    });
  });
}

EMBSHARD_INLINE std::uint64_t reader::refresh() { return state_->refresh(); }

EMBSHARD_INLINE std::optional<read_path> reader::path() const { return state_->own().model().context().state.path; }

EMBSHARD_INLINE lookup_result reader::pool_async(const bag_batch& bags, pooling mode, device_output out,
                                                 const id_rules& rules, const miss_rules& misses) {
  return run(bags, detail::reduction_of(mode), out.matrix(), rules, misses);
}

EMBSHARD_INLINE lookup_result reader::gather_async(index_span ids, device_output out, const id_rules& rules,
                                                   const miss_rules& misses) {
  return run(bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules, misses);
}

EMBSHARD_INLINE lookup_result reader::pool_async(prefetched batch, pooling mode, device_output out,
                                                 const miss_rules& misses) {
  return consume(std::move(batch), detail::reduction_of(mode), out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result reader::gather_async(prefetched batch, device_output out, const miss_rules& misses) {
  return consume(std::move(batch), detail::reduction::gather, out.matrix(), misses);
}

EMBSHARD_INLINE lookup_result reader::pool_async(const device_bag_batch& bags, pooling mode, device_output out,
                                                 const device_id_rules& rules) {
  return run(bags, detail::reduction_of(mode), out.matrix(), rules);
}

EMBSHARD_INLINE lookup_result reader::gather_async(device_index_span ids, device_output out,
                                                   const device_id_rules& rules) {
  return run(device_bag_batch::fixed(ids, 1), detail::reduction::gather, out.matrix(), rules);
}

EMBSHARD_INLINE lookup_result reader::fetch(const bag_batch& bags, cuda_stream stream, const id_rules& rules) {
  return fetch(bags, detail::reduction::sum, stream, rules);
}

EMBSHARD_INLINE lookup_result reader::fetch(index_span ids, cuda_stream stream, const id_rules& rules) {
  return fetch(bag_batch::fixed(ids, 1), detail::reduction::gather, stream, rules);
}

EMBSHARD_INLINE void reader::decode_async(pooling mode, device_output out) {
  state_->own().named([&, this] { state_->own().gpus().decode({out.matrix()}, detail::reduction_of(mode)); });
}

EMBSHARD_INLINE void reader::decode_async(device_output out) {
  state_->own().named([&, this] { state_->own().gpus().decode({out.matrix()}, detail::reduction::gather); });
}

EMBSHARD_INLINE reader& reader::on(cuda_stream stream) {
  state_->own().model().use_stream(stream);
  return *this;
}

EMBSHARD_INLINE lookup_result reader::wait() { return state_->wait(); }

EMBSHARD_INLINE lookup_result reader::run(const bag_batch& bags, detail::reduction op, const detail::output_matrix& out,
                                          const id_rules& rules, const miss_rules& misses) {
  return state_->at_current([&, this](detail::staged_batch& batch) {
    return batch.look_up(bags, op, out, completed(rules), completed(misses));
  });
}

EMBSHARD_INLINE lookup_result reader::run(const device_bag_batch& bags, detail::reduction op,
                                          const detail::output_matrix& out, const device_id_rules& rules) {
  return state_->look_up(bags, op, out, completed(rules));
}

EMBSHARD_INLINE lookup_result reader::consume(prefetched batch, detail::reduction op, const detail::output_matrix& out,
                                              const miss_rules& misses) {
  detail::staged_batch& staged = batch.ticket_.batch();
  return state_->consume(staged, {out}, completed(misses), [&] { staged.bound().change_op(op); });
}

EMBSHARD_INLINE lookup_result reader::fetch(const bag_batch& bags, detail::reduction op, cuda_stream stream,
                                            const id_rules& rules) {
  const auto fetch_into = [&, this](detail::staged_batch& batch) {
    return batch.run(&batch.model(), [&, this] {
      batch.bind(bags, op, completed(rules));
      return batch.fetch(stream);
    });
  };
  return state_->at_current(fetch_into, true);
}

}  // namespace embshard
