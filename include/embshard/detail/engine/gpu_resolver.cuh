// Resolve and fetch for a reader on a GPU: gets a batch and its rows to where a kernel can read them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "embshard/detail/base/bag_range.hpp"
#include "embshard/detail/cuda/copy_rows.cuh"
#include "embshard/detail/engine/gpu_packet.cuh"

namespace embshard::detail {

/// Some bags of one band, ready for a kernel.
struct ready_bags {
  std::size_t band;
  row_finder rows;
  device_bag_batch batch;
  index_range bags;
};

using bag_consumer = function_ref<void(const ready_bags&)>;

/// Its members enqueue on the reader's stream, whose device is current, and return what the host met in fetching.
class gpu_resolver {
 public:
  gpu_resolver(const snapshot& table, const gpu_access& access, const checked_stream& lookups,
               const reader_options& options, read_context& queue, tier_counters* tiers)
      : table_(table),
        access_(access),
        lookups_(lookups),
        max_ids_(options.max_ids),
        cache_staging_(lookups.device(), options.device_memory),
        row_numbers_(pinned_memory_of(options)),
        scratch_(options.memory),
        context_{.io = options.io,
                 .threads = options.cpu.threads,
                 .memory = options.memory,
                 .state = {.shared_queue = &queue, .scratch = &scratch_}},
        fetcher_(
            table,
            [&, this](const band& columns, const slice& part) {
              const device_scope scope(lookups.device());
              return gpu_route(access, columns, part, state_, context_, options);
            },
            context_, tiers, true),
        packet_(lookups, options),
        fetched_(lookups.device()) {
    check_gpu_batch(options.max_ids, options.max_bags);
    scratch_.reset(fetcher_.reserve(options.max_ids));
    if (options.max_ids != 0) packet_.reserve(layout_of_refs(options.max_bags, options.max_ids, options.max_ids).end);
    if (access.reads_all()) reserve_for_caches(options.max_ids);
    if (!access.reads_all() || table.is_live) row_numbers_.reserve(options.max_ids);
  }

  [[nodiscard]] read_context& context() { return context_; }

  lookup_result from_host(const bag_batch& bags, const fetch_terms& terms, bag_consumer consume) {
    check_gpu_batch(bags.ids().size(), bags.size());
    if (needs_host(terms.updated)) return fetch_in_blocks(bags, terms, consume);
    const id_resolver& resolver = *terms.resolver;
    const index_span ids = bags.ids();
    const packet_layout layout(bags.size(), bags.weights().size(), ids.size() * sizeof(std::int64_t), 0);
    refill(layout.end, lookups_.stream(), [&, this] {
      // The host looks at each id too, so that it can report a bad one at once.
      if (resolver.is_plain()) {
        for (std::size_t position = 0; position < ids.size(); ++position) resolver.row_of(ids[position]);
        const device_id_rules rules{.bad_ids = resolver.policy()};
        return in_place(packet_.send_batch(bags, layout), device_resolver::from(rules, table_.rows, true, nullptr),
                        consume);
      }
      device_bag_batch sent = packet_.pack_bags(bags, layout);
      for (std::size_t position = 0; position < ids.size(); ++position)
        packet_.on_host<std::int64_t>(layout.ids)[position] = resolver.row_of(ids[position]);
      sent.ids = device_span{packet_.on_device<std::int64_t>(layout.ids), ids.size()};
      packet_.send(0, layout.end);
      in_place(sent, device_resolver::of_row_numbers(table_.rows), consume);
    });
    return {};
  }

  lookup_result from_device(const device_bag_batch& bags, const device_resolver& resolver, const table_changes* updated,
                            bag_consumer consume) {
    if (!needs_host(updated)) {
      in_place(bags, resolver, consume);
      return {};
    }
    const std::size_t ids = bags.ids.size;
    const packet_layout layout = layout_of_refs(0, 0, ids);
    refill(layout.end, lookups_.stream(), [&, this] {
      row_numbers_.reserve(ids);
      for_each_item(ids, lookups_.stream(), number_rows{resolver, bags.ids, row_numbers_.data()});
      check_cuda(cudaStreamSynchronize(lookups_.stream()), "read the ids of a batch");
      start_fetching(layout, std::span(row_numbers_.data(), ids), {nullptr, updated}, ids, lookups_.stream());
      fetch_rows({0, ids}, {});
      packet_.send(layout.ids, layout.rows + fetcher_.staged_bytes());
      hand_over(layout, ids, bags, {0, bags.size}, consume, resolver.status);
    });
    return fetcher_.result();
  }

  /// Fetches a batch on `stream` and keeps it, at addresses that do not depend on its ids.
  lookup_result fetch(const bag_batch& bags, const fetch_terms& terms, cudaStream_t stream) {
    const index_span ids = bags.ids();
    check_gpu_batch(ids.size(), bags.size());
    const batch_shape shape{bags.size(), is_captured_ ? kept_.shape.room : std::max(ids.size(), max_ids_),
                            !bags.weights().empty()};
    if (is_captured_ && (ids.size() > shape.room || shape.bags != kept_.shape.bags ||
                         (shape.is_weighted != kept_.shape.is_weighted && ids.size() != 0))) {
      fail(errc::invalid_argument, "a graph has captured this reader for ", kept_.shape.bags,
           kept_.shape.is_weighted ? " weighted" : " unweighted", " bags of up to ", shape.room,
           " ids in all, but this batch has ", ids.size(), " ids in ", bags.size(),
           shape.is_weighted ? " weighted" : " unweighted", " bags");
    }
    const bool has_single_ids = bags.grouped_by() == bag_batch::grouping::fixed && bags.length(0) == 1;
    if (is_gather_captured_ && !has_single_ids)
      fail(errc::invalid_argument, "a graph has captured a gather of this reader, which takes ids and no bags");
    if (!is_captured_) kept_.shape = shape;
    const packet_layout layout = kept_layout();
    const auto pack_and_send = [&, this] {
      static_cast<void>(packet_.pack_bags(bags, layout, true));
      start_fetching(layout, ids, terms, shape.room, stream);
      fetch_rows({0, ids.size()}, terms.misses);
      packet_.send(0, layout.rows + fetcher_.staged_bytes());
    };
    kept_.is_whole = false;
    packet_.fill(layout.end, stream, [&, this] { fetched_.record_after(stream, pack_and_send); });
    kept_.is_whole = true;
    kept_.has_single_ids = has_single_ids;
    return fetcher_.result();
  }

  void drop_fetched() noexcept { kept_.is_whole = false; }
  [[nodiscard]] const cuda_event& fetched() const { return fetched_; }
  [[nodiscard]] bool is_captured() const { return is_captured_; }

  /// The bags of the last `fetch`.
  [[nodiscard]] device_bag_batch fetched_bags(reduction op) const {
    if (!kept_.is_whole)
      fail(errc::invalid_argument, "there is no batch to decode: call fetch first, with no other lookup in between");
    if (op == reduction::gather && !kept_.has_single_ids && kept_.shape.bags != 0) {
      fail(errc::invalid_argument, "the fetched batch has bags, so decoding it takes a pooling");
    }
    device_index_span ids;
    ids.size = kept_.shape.room;
    const device_span<const float> weights{packet_.on_device<float>(kept_layout().weights),
                                           kept_.shape.is_weighted ? ids.size : 0};
    device_bag_batch bags(ids, device_span{packet_.on_device<std::int32_t>(0), kept_.shape.bags + 1}, weights);
    check_weights(weights.count, ids.size, op);
    return bags;
  }

  void from_fetched(const device_bag_batch& bags, reduction op, bag_consumer consume) {
    const bool is_captured = is_capturing(lookups_.stream());
    is_captured_ |= is_captured;
    is_gather_captured_ |= is_captured && op == reduction::gather;
    fetched_.hold(lookups_.stream());
    hand_over(kept_layout(), kept_.shape.room, bags, {0, bags.size}, consume);
  }

 private:
  /// The host fetches for about this many ids while the GPU works on those before.
  static constexpr std::size_t block_ids = 16384;

  struct batch_shape {
    std::size_t bags = 0;
    std::size_t room = 0;  ///< For ids.
    bool is_weighted = false;
  };

  struct kept_batch {
    batch_shape shape;
    bool is_whole = false;
    bool has_single_ids = false;
  };

  [[nodiscard]] bool needs_host(const table_changes* updated) const {
    return !access_.reads_all() || updated != nullptr || table_.ids != nullptr;
  }

  [[nodiscard]] packet_layout layout_of_refs(std::size_t bags, std::size_t weights, std::size_t ids) const {
    return {bags, weights, ids * table_.bands.size() * sizeof(row_ref), fetcher_.staging_bytes(ids)};
  }

  [[nodiscard]] packet_layout kept_layout() const {
    return layout_of_refs(kept_.shape.bags, kept_.shape.is_weighted ? kept_.shape.room : 0, kept_.shape.room);
  }

  void fetch_rows(index_range positions, const miss_rules& misses) {
    try {
      fetcher_.submit(positions);
      fetcher_.collect(positions.end, misses);
    } catch (...) {
      fetcher_.finish();
      throw;
    }
  }

  /// As `gpu_packet::fill`, for a batch that takes the place of a kept one.
  template <class Work>
  void refill(std::size_t bytes, cudaStream_t stream, Work work) {
    if (is_captured_)
      fail(errc::invalid_argument,
           "a graph has captured this reader's staging, so it takes batches only through fetch");
    kept_.is_whole = false;
    packet_.fill(bytes, stream, work);
  }

  void start_fetching(const packet_layout& layout, index_span ids, const fetch_terms& terms, std::size_t band_step,
                      cudaStream_t stream) {
    fetcher_.finish();
    scratch_.reset(fetcher_.reserve(ids.size()));
    state_ = {stream,
              {packet_.on_host(layout.rows), packet_.on_device(layout.rows), layout.end - layout.rows},
              packet_.last_uses(),
              terms.prefetched};
    fetcher_.use(terms.resolver, terms.updated);
    fetcher_.start(ids, {packet_.on_host<row_ref>(layout.ids), band_step, state_.staging});
  }

  /// With a `status`, the kernel checks the offsets.
  void hand_over(const packet_layout& layout, std::size_t band_step, device_bag_batch batch, index_range bags,
                 bag_consumer consume, status_record* status = nullptr) const {
    batch.ids.data = nullptr;
    for (std::size_t band = 0; band < table_.bands.size(); ++band) {
      consume(
          {band, row_finder::of_refs(packet_.on_device<row_ref>(layout.ids) + band * band_step, status), batch, bags});
    }
  }

  lookup_result fetch_in_blocks(const bag_batch& bags, const fetch_terms& terms, bag_consumer consume) {
    fetcher_.check_deadline(terms.misses.until);
    row_fetcher* prefetched = terms.prefetched;
    if (prefetched != nullptr && !prefetched->wait(terms.misses.until)) prefetched->give_up();
    const index_span ids = bags.ids();
    const packet_layout layout = layout_of_refs(bags.size(), bags.weights().size(), ids.size());
    refill(layout.end, lookups_.stream(), [&, this] {
      const device_bag_batch sent = packet_.pack_bags(bags, layout);
      start_fetching(layout, ids, terms, ids.size(), lookups_.stream());
      for (bag_cursor next; next.bag < bags.size();) {
        const bag_cursor first = next;
        next = seek(bags, first, std::min(first.work() + block_ids, bags.size() + ids.size()));
        const std::size_t staged = fetcher_.staged_bytes();
        fetch_rows({first.position, next.position}, terms.misses);
        if (first.bag == 0 && next.bag == bags.size()) {
          packet_.send(0, layout.rows + fetcher_.staged_bytes());
        } else {
          if (first.bag == 0) packet_.send(0, layout.ids);
          for (std::size_t band = 0; band < table_.bands.size(); ++band) {
            const std::size_t refs = layout.ids + band * ids.size() * sizeof(row_ref);
            packet_.send(refs + first.position * sizeof(row_ref), refs + next.position * sizeof(row_ref));
          }
          packet_.send(layout.rows + staged, layout.rows + fetcher_.staged_bytes());
        }
        hand_over(layout, ids.size(), sent, {first.bag, next.bag}, consume);
      }
    });
    return {.rows_fetched = (prefetched != nullptr ? *prefetched : fetcher_).result().rows_fetched,
            .missing = fetcher_.result().missing};
  }

  void reserve_for_caches(std::size_t ids) {
    if (!access_.has_cache()) return;
    std::size_t widest = 0;
    for (const band& columns : table_.bands) widest = std::max(widest, staged_stride(columns));
    const std::size_t bytes = ids * (sizeof(row_ref) + widest);
    if (bytes <= cache_staging_.size()) return;
    if (has_captured_caches_ || is_capturing(lookups_.stream())) {
      fail(errc::invalid_argument,
           "a reader's scratch cannot grow once a graph uses it: give it a max_ids of at least ", ids);
    }
    lookups_.finished().wait();
    cache_staging_.reserve(bytes);
  }

  /// For a table of which the GPU can read every row.
  void in_place(const device_bag_batch& bags, device_resolver resolver, bag_consumer consume) {
    if (access_.has_cache()) {
      reserve_for_caches(bags.ids.size);
      has_captured_caches_ |= is_capturing(lookups_.stream());
      lookups_.finished().hold(lookups_.stream());
    }
    for (std::size_t band = 0; band < table_.bands.size(); ++band, resolver.status = nullptr) {
      const row_finder by_id = access_.finder(band, resolver);
      ready_bags ready{band, by_id, bags, {0, bags.size}};
      if (access_.has_cache()) {
        const detail::band& columns = table_.bands[band];
        auto* refs = reinterpret_cast<row_ref*>(cache_staging_.data());
        const row_slots slots = row_geometry({params_place::after, 16}, columns.size, bags.ids.size)
                                    .slots(reinterpret_cast<std::byte*>(refs + bags.ids.size));
        for_each_item_in_warps(bags.ids.size, lookups_.stream(),
                               resolve_through_caches{by_id, bags.ids, columns.size, slots, refs, lookups_.record()});
        ready.rows = row_finder::of_refs(refs, resolver.status);
        ready.batch.ids.data = nullptr;
      }
      consume(ready);
    }
  }

  const snapshot& table_;
  const gpu_access& access_;
  const checked_stream& lookups_;
  std::size_t max_ids_;
  device_buffer cache_staging_;
  buffer<std::int64_t> row_numbers_;
  scratch_arena scratch_;
  read_context context_;
  gpu_fetch_state state_;
  row_fetcher fetcher_;
  gpu_packet packet_;
  kept_batch kept_;
  bool is_captured_ = false;
  bool is_gather_captured_ = false;
  bool has_captured_caches_ = false;
  cuda_event fetched_;
};

}  // namespace embshard::detail
