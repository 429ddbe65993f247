#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <utility>

#include "cli/bench_server.hpp"
#include "cli/interruption.hpp"

namespace embshard::tools {

// A bucket is the exponent of a float and the first 7 bits of its fraction, counted from 1 ns.
void fine_histogram::record(double nanoseconds) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(std::max(nanoseconds, 1.0)));
  ++buckets_[(bits - std::bit_cast<std::uint32_t>(1.0F)) >> 16];
  ++count_;
  total_ns_ += nanoseconds;
  max_ns_ = std::max(max_ns_, nanoseconds);
}

void fine_histogram::add(const fine_histogram& other) {
  for (std::size_t i = 0; i < buckets_.size(); ++i) buckets_[i] += other.buckets_[i];
  count_ += other.count_;
  total_ns_ += other.total_ns_;
  max_ns_ = std::max(max_ns_, other.max_ns_);
}

double fine_histogram::quantile_ns(double share) const {
  std::uint32_t end = 0;
  for (std::uint64_t seen = 0; static_cast<double>(seen) < share * static_cast<double>(count_);)
    seen += buckets_[end++];
  return std::min<double>(std::bit_cast<float>(std::bit_cast<std::uint32_t>(1.0F) + (end << 16)), max_ns_);
}

bench_server::bench_server(const collection_lease& model, bench_requests& requests, thread_pool& threads)
    : requests_(requests), threads_(threads) {
  while (callers_.size() < threads.concurrency()) callers_.push_back({model.reader({.reader = {.stats = &counts_}})});
}

keyed_batch bench_server::view_of(const bench_batch& batch) const {
  return {.keys = requests_.keys(), .ids = batch.ids, .lengths = batch.lengths, .weights = batch.weights};
}

// Making ids takes longer than looking them up, so doing it between lookups would keep the threads from competing.
std::size_t bench_server::make_round(std::uint64_t first, std::uint64_t most) {
  constexpr std::size_t most_batches = 1 << 14, enough_entries = 1 << 21, most_entries = 1 << 26;
  std::size_t count = 0, entries = 0;
  while (count < std::min<std::uint64_t>(most, most_batches) &&
         entries < (count < 32 * callers_.size() ? most_entries : enough_entries)) {
    stop_if_interrupted();
    if (count == round_.size()) round_.emplace_back();
    ready_batch& batch = round_[count];
    requests_.fill(batch, first + count++);
    entries += batch.ids.size() + batch.lengths.size();
    const model_layout& layout = callers_[0].reader.layout(view_of(batch));
    batch.pooled_size = layout.pooled.size;
    batch.sequences_size = layout.sequences.size;
    for (caller& each : callers_) {
      each.pooled.resize(std::max(each.pooled.size(), batch.pooled_size));
      each.sequences.resize(std::max(each.sequences.size(), batch.sequences_size));
    }
  }
  return count;
}

bench_phase bench_server::serve(bench_length length, std::uint64_t first) {
  using clock = std::chrono::steady_clock;
  using seconds = std::chrono::duration<double>;
  const auto end = clock::now() + seconds(length.seconds);
  bench_phase phase;
  for (std::uint64_t done = 0; done < length.batches && (done == 0 || clock::now() < end);) {
    const std::size_t count = make_round(first + done, length.batches - done);
    std::atomic<std::size_t> next = 0;
    const auto round_start = clock::now();
    threads_.run(callers_.size(), [&, this](std::size_t index) {
      caller& own = callers_[index];
      try {
        for (std::size_t i = next++; i < count; i = next++) {
          stop_if_interrupted();
          const ready_batch& batch = round_[i];
          const auto start = clock::now();
          own.reader.lookup(view_of(batch), std::span(own.pooled).first(batch.pooled_size),
                            std::span(own.sequences).first(batch.sequences_size));
          const auto now = clock::now();
          own.latency.record(1e9 * seconds(now - start).count());
          if (phase.seconds + seconds(now - round_start).count() >= length.seconds) break;
        }
      } catch (...) {
        own.failure = std::current_exception();
        next = count;
      }
    });
    phase.seconds += seconds(clock::now() - round_start).count();
    done += count;
    for (const caller& each : callers_) {
      if (each.failure) std::rethrow_exception(each.failure);
    }
  }
  for (caller& each : callers_) phase.latency.add(std::exchange(each.latency, {}));
  phase.counts = counts_.read();
  return phase;
}

}  // namespace embshard::tools
