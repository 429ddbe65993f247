// The part of a collection's reader that serves one feature of one table.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "embshard/detail/cpu/targets.hpp"
#include "embshard/detail/engine/keyed_bags.hpp"
#include "embshard/detail/engine/owner_pooling.hpp"
#include "embshard/serving/table_use.hpp"

namespace embshard::detail {

/// Results that pass through the host on their way to the output. All features of a reader share it.
struct pooled_scratch {
  buffer<float> pooled;
  buffer<std::byte> narrowed;
};

class feature_reader {
 public:
  feature_reader(std::string key, const lease& table, const table_use& use, const reader_options& options,
                 read_context& queue, bool pools_at_owner)
      : key_(std::move(key)), use_(use), reader_(snapshot_of(table), options, &queue) {
    // A missing row or a maximum is no term of a sum.
    if (pools_at_owner && use.mode != max && use.default_row.empty() && !table.is_virtual())
      owners_.emplace(reader_.table(), options, &queue, queue.memory);
  }

  [[nodiscard]] std::size_t dim() const { return reader_.table().dim; }
  [[nodiscard]] table_reader& get_reader() { return reader_; }

  void use_changes(const table_changes* changes) { reader_.use_changes(changes_ = changes); }

  /// Starts whatever has to be read or sent.
  void start(const keyed_bags::part& input, bool is_pooled, const miss_rules& misses) {
    if (!starts_early_ && !owners_) return;
    named([&, this] {
      if (!is_pooled || !owners_) return reader_.start(input.bags.ids(), operation(is_pooled), use_.rules);
      if (misses.until != no_deadline || !misses.mask.empty())
        fail(errc::unsupported, "pooling at the owner takes no deadline and gives no miss mask");
      naming_table(reader_.table().name, [&, this] { owners_->start(input.bags, use_.rules, changes_); });
    });
  }

  lookup_result finish(const keyed_bags::part& input, bool is_pooled, const output_matrix& out, miss_rules misses,
                       pooled_scratch& scratch) {
    return named([&, this] {
      const bag_batch bags = is_pooled ? input.bags : bag_batch::fixed(input.bags.ids(), 1);
      misses.default_row = use_.default_row;
      if (!misses.mask.empty()) misses.mask = misses.mask.subspan(input.first_position, bags.ids().size());
      if (!is_pooled || (!owners_ && input.inverse.size() == 0))
        return reader_.run(bags, operation(is_pooled), out, use_.rules, misses, true);

      scratch.pooled.reserve(bags.size() * dim());
      const host_output pooled = std::span(scratch.pooled.data(), bags.size() * dim());
      const lookup_result result = owners_
                                       ? sum_owners(bags, misses.absent, scratch.pooled.data())
                                       : reader_.run(bags, operation(true), pooled.matrix(), use_.rules, misses, true);
      emit(input, out, scratch);
      return result;
    });
  }

  void cancel() noexcept {
    reader_.get_engine().cancel();
    if (owners_) owners_->cancel();
  }

 private:
  template <class Work>
  auto named(Work work) const -> decltype(work()) {
    try {
      return work();
    } catch (const error& cause) {
      fail(cause.code(), "feature '", key_, "' of ",
           std::string_view(cause.what()).starts_with("table '") ? "" : concat("table '", reader_.table().name, "': "),
           cause.what());
    }
  }

  [[nodiscard]] reduction operation(bool is_pooled) const {
    return is_pooled ? reduction_of(use_.mode) : reduction::gather;
  }

  lookup_result sum_owners(const bag_batch& bags, on_miss absent, float* out) {
    return reader_.meter().lookup(bags.ids().size(), [&, this] {
      const lookup_result result = owners_->finish(bags, operation(true), use_.rules, absent, out);
      const id_resolver resolver(use_.rules, reader_.table().rows, true);
      if (result.bad_ids != 0 || use_.rules.bad_ids == on_bad_id::row_zero) resolver.note_bad_id();
      reader_.meter().count_by_tier(bags.ids(), resolver);
      return result;
    });
  }

  /// Gives each sample its bag's result, in the output's type.
  void emit(const keyed_bags::part& input, const output_matrix& out, pooled_scratch& scratch) {
    const std::size_t samples = input.inverse.size() != 0 ? input.inverse.size() : input.bags.size();
    const std::size_t row_bytes = dim() * size_of(out.type);
    const bool is_on_host = out.space == memory_space::host;
    if (!is_on_host) scratch.narrowed.reserve(samples * row_bytes);

    for (std::size_t sample = 0; sample < samples; ++sample) {
      const std::size_t bag = input.inverse.size() != 0 ? static_cast<std::size_t>(input.inverse[sample]) : sample;
      narrow_(out.type, &scratch.pooled[bag * dim()],
              is_on_host ? out.at(sample, 0) : &scratch.narrowed[sample * row_bytes], dim());
    }
    if (!is_on_host && samples != 0) reader_.get_engine().upload(scratch.narrowed.data(), samples, out);
  }

  std::string key_;
  const table_use& use_;
  table_reader reader_;
  const table_changes* changes_ = nullptr;
  bool starts_early_ = reader_.get_engine().starts_early();
  std::optional<owner_pooling> owners_;
  decltype(row_kernels::narrow) narrow_ = on_portable::plain_row_kernels.narrow;
};

}  // namespace embshard::detail
