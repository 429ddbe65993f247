// The lookups of one table.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <chrono>

#include "embshard/detail/open/opened_model.hpp"
#include "readers.hpp"

namespace embshard::python {
namespace {

constexpr std::string_view pooling_names[] = {"sum", "mean", "max"};

/// The bags of a call, in the forms that `nn.EmbeddingBag` takes.
class given_bags {
 public:
  given_bags(call_arrays& arrays, nb::handle given_ids, nb::handle offsets, nb::handle weights, bool has_end)
      : ids(arrays.input(given_ids, "ids", role::indices)),
        offsets_(arrays.optional_input(offsets, "offsets", role::indices)),
        weights_(arrays.optional_input(weights, "weights", role::weights)),
        has_end_(has_end) {
    if (ids.shape.rank() != (offsets_ ? 1 : 2)) {
      fail(errc::invalid_argument,
           "pooling takes 1-D ids with offsets, or 2-D ids without, but the ids have the shape ", ids.shape.text());
    }
    offsets_.require_rank(1);
    weights_.require_shape(ids.shape);
    count = !offsets_ ? ids.shape[0] : offsets_.size - (has_end && offsets_.size != 0 ? 1 : 0);
    if (offsets_ && !has_end && ids.is_on_device()) {
      const nb::object append = from_package("_arrays", "with_end");
      offsets_ = arrays.input(call(append, {offsets.ptr(), nb::int_(ids.size).ptr()}), "offsets", role::indices);
    }
  }

  bag_batch on_host() {
    const std::span weights = weights_.span<const float>();
    if (offsets_ && has_end_) return {ids.indices(), offsets_.indices(), weights};
    if (!offsets_ && ids.shape[1] != 0) return bag_batch::fixed(ids.indices(), ids.shape[1], weights);
    const index_span starts = offsets_.indices();
    with_end_.assign(count + 1, static_cast<std::int64_t>(ids.size));
    for (std::size_t bag = 0; bag < starts.size(); ++bag) with_end_[bag] = starts[bag];
    return {ids.indices(), with_end_, weights};
  }

  [[nodiscard]] device_bag_batch on_device() const {
    const auto weights = weights_.on_device<const float>();
    if (!offsets_) return device_bag_batch::fixed(ids.device_indices(), ids.shape[1], weights);
    return {ids.device_indices(), offsets_.device_indices(), weights};
  }

  /// Runs `work`. PyTorch's offsets have no end by default, so that is the likely cause if they are refused.
  template <class Work>
  void hinting(Work work) const {
    try {
      work();
    } catch (const error& cause) {
      if (cause.code() != errc::bad_offsets || !offsets_ || !has_end_) throw;
      fail(cause.code(), cause.what(),
           " (offsets end with the number of ids, unless you pass include_last_offset=False)");
    }
  }

  array ids;
  std::size_t count = 0;

 private:
  array offsets_, weights_;
  bool has_end_;
  std::vector<std::int64_t> with_end_;
};

/// By the names of an export's configuration. It is empty for a table without managed collision.
nb::dict settings_of(const std::optional<detail::collision_rule>& rule) {
  nb::dict settings;
  if (!rule) return settings;
  settings["is_hashed"] = rule->is_hashed, settings["output_segments"] = rule->starts;
  settings["input_hash_size"] = rule->input_hash_size, settings["reserved_slots"] = rule->reserved_slots;
  settings["disable_fallback"] = rule->drops_misses;
  settings["inference_dispatch_div_train_world_size"] = rule->divides_keys;
  return settings;
}

class table_handle {
 public:
  table_handle(const model_handle& owner, nb::handle name)
      : served_(owner.served), table_((*served_->opened)[bytes_of(name)]) {}

  [[nodiscard]] nb::dict describe() const {
    const table_use& use = table_.use();
    nb::list features;
    for (const std::string& key : use.features.empty() ? std::vector{table_.name()} : use.features)
      features.append(text_of(key));
    nb::dict facts;
    facts["name"] = text_of(table_.name()), facts["id_count"] = table_.id_count(), facts["dim"] = table_.dim();
    facts["precision"] = text_of(table_.format().name), facts["padding_idx"] = use.rules.padding_idx;
    facts["mode"] = pooling_names[static_cast<std::size_t>(use.mode)];
    facts["features"] = features, facts["is_sequence"] = use.is_sequence;
    facts["is_managed"] = table_.is_managed();
    nb::dict position_weights;
    for (const auto& [key, weights] : use.position_weights) position_weights[text_of(key)] = weights;
    facts["is_weighted"] = use.is_weighted, facts["position_weights"] = position_weights;
    const detail::opened_table& state = detail::state_of(table_);
    facts["_tensor"] = text_of(state.tensor), facts["_collisions"] = settings_of(state.collisions);
    return facts;
  }

  nb::object gather(nb::handle given, nb::handle given_out, nb::handle dtype, nb::handle stream) {
    call_arrays arrays(stream);
    if (nb::isinstance<pending_batch>(given)) return consume(arrays, given, std::nullopt, given_out, dtype);
    const array ids = arrays.input(given, "ids", role::indices);
    const array out = arrays.output(given_out, ids.shape.with(table_.dim()), dtype, given);
    fill(
        arrays, out, [&](reader& one) { one.gather(ids.indices(), out.to_host()); },
        [&](reader& one) {
          ids.is_on_device() ? one.gather_async(ids.device_indices(), out.to_device())
                             : one.gather_async(ids.indices(), out.to_device());
        });
    return out.source;
  }

  nb::object pool(nb::handle ids, nb::handle offsets, std::optional<std::string_view> mode_name, nb::handle weights,
                  bool has_end, std::optional<std::int64_t> padding, nb::handle given_out, nb::handle dtype,
                  nb::handle stream) {
    const pooling mode = mode_name ? pooling_named(*mode_name) : table_.use().mode;
    call_arrays arrays(stream);
    if (nb::isinstance<pending_batch>(ids)) {
      if (!offsets.is_none() || !weights.is_none() || !has_end || padding)
        fail(errc::invalid_argument, "a prefetch has its own offsets, include_last_offset, weights and padding_idx");
      return consume(arrays, ids, mode, given_out, dtype);
    }
    given_bags bags(arrays, ids, offsets, weights, has_end);
    const array out = arrays.output(given_out, {bags.count, table_.dim()}, dtype, ids);
    bags.hinting([&, this] {
      fill(
          arrays, out, [&](reader& one) { one.pool(bags.on_host(), mode, out.to_host(), {padding}); },
          [&](reader& one) {
            bags.ids.is_on_device() ? one.pool_async(bags.on_device(), mode, out.to_device(), {padding})
                                    : one.pool_async(bags.on_host(), mode, out.to_device(), {padding});
          });
    });
    return out.source;
  }

  pending_batch prefetch(nb::handle given) {
    const array ids = input_on_host(given, "ids", role::indices);
    return {served_, start([&](reader& one) { return one.prefetch(ids.indices()); }), ids.source, ids.shape, false};
  }

  pending_batch prefetch_bags(nb::handle ids, nb::handle offsets, nb::handle weights, bool has_end,
                              std::optional<std::int64_t> padding) {
    call_arrays arrays;
    given_bags bags(arrays, ids, offsets, weights, has_end);
    if (bags.ids.is_on_device()) fail(errc::unsupported, "ids must be in host memory for a prefetch");
    pending_batch pending{served_, {}, bags.ids.source, {bags.count}, true};
    bags.hinting(
        [&, this] { pending.batch = start([&](reader& one) { return one.prefetch(bags.on_host(), {padding}); }); });
    return pending;
  }

 private:
  static pooling pooling_named(std::string_view name) {
    for (const pooling mode : {sum, mean, max}) {
      if (name == pooling_names[static_cast<std::size_t>(mode)]) return mode;
    }
    fail(errc::invalid_argument, "mode is '", name, "', not sum, mean or max");
  }

  reader_pool<reader>::loan borrow(int device) {
    return readers_.borrow(device, [&, this] { return table_.reader(served_->options_for(device)); });
  }

  template <class ToHost, class ToDevice>
  void fill(const call_arrays& arrays, const array& out, ToHost to_host, ToDevice to_device) {
    const auto one = borrow(out.device);
    const released_gil released;
    if (!out.is_on_device()) return to_host(*one);
    finish_on(*one, arrays.stream(), [&] { to_device(*one); });
  }

  template <class Start>
  prefetched start(Start start_on) {
    const auto one = borrow(-1);
    const released_gil released;
    return start_on(*one);
  }

  /// Without a mode it gathers.
  nb::object consume(call_arrays& arrays, nb::handle given, std::optional<pooling> mode, nb::handle given_out,
                     nb::handle dtype) {
    auto& pending = nb::cast<pending_batch&>(given);
    if (pending.is_matrix != mode.has_value())
      fail(errc::invalid_argument, "gather takes the result of prefetch, and pool that of prefetch_bags");
    const array out = arrays.output(given_out, pending.rows.with(table_.dim()), dtype, pending.like);
    prefetched batch = pending.take();
    fill(
        arrays, out,
        [&](reader& one) {
          mode ? one.pool(std::move(batch), *mode, out.to_host()) : one.gather(std::move(batch), out.to_host());
        },
        [&](reader& one) {
          mode ? one.pool_async(std::move(batch), *mode, out.to_device())
               : one.gather_async(std::move(batch), out.to_device());
        });
    return out.source;
  }

  std::shared_ptr<served_model> served_;
  model_table table_;
  reader_pool<reader> readers_;
};

bool wait_for(pending_batch& pending, std::optional<double> seconds) {
  constexpr double longest = 1e9;  // Beyond it, the clock's nanoseconds could overflow.
  if (seconds && !(*seconds >= 0)) fail(errc::invalid_argument, "a timeout must be 0 or more");
  const std::chrono::duration<double> span(std::min(seconds.value_or(longest), longest));
  const deadline limit = seconds ? deadline::clock::now() + std::chrono::ceil<deadline::duration>(span) : no_deadline;
  prefetched batch = pending.take();
  bool is_ready = false;
  {
    const released_gil released;
    is_ready = seconds == 0 ? batch.ready() : batch.wait(limit);
  }
  pending.batch = std::move(batch);
  return is_ready;
}

}  // namespace

void bind_table(nb::module_& module) {
  nb::class_<pending_batch>(module, "Prefetched",
                            "A batch whose rows are being read. Give it once to a lookup, in place of the ids.")
      .def("wait", wait_for, nb::arg("timeout").none() = nb::none(),
           "Waits for the rows, for up to so many seconds, and returns whether they are there.")
      .def(
          "ready", [](pending_batch& pending) { return wait_for(pending, 0); },
          "Returns whether a lookup would now not have to wait.");

  const auto any = nb::arg().none();
  nb::class_<table_handle>(module, "Table")
      .def(nb::init<const model_handle&, nb::handle>())
      .def("describe", &table_handle::describe)
      .def("gather", &table_handle::gather, any, any, any, any)
      .def("pool", &table_handle::pool, any, any, any, any, any, any, any, any, any)
      .def("prefetch", &table_handle::prefetch, any)
      .def("prefetch_bags", &table_handle::prefetch_bags, any, any, any, any, any);
}

}  // namespace embshard::python
