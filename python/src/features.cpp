// The lookup of a whole model.
#include <algorithm>

#include "embshard/detail/load/model_outputs.hpp"
#include "readers.hpp"

namespace embshard::python {
namespace {

/// A list of names as the library takes them. Batches mostly have the very objects that the last one had.
class name_list {
 public:
  void assign(nb::handle given, const char* what) {
    if (given.is_none()) return objects_.clear(), names_.clear();
    if (!nb::isinstance<nb::list>(given) && !nb::isinstance<nb::tuple>(given))
      fail(errc::invalid_argument, what, " must be a list of names");
    const std::span items(PySequence_Fast_ITEMS(given.ptr()), static_cast<std::size_t>(Py_SIZE(given.ptr())));
    if (std::ranges::equal(items, objects_, {}, {}, [](const nb::object& name) { return name.ptr(); })) return;
    std::vector<nb::object> objects;
    std::vector<std::string> names;
    for (PyObject* item : items) objects.push_back(nb::borrow(item));
    for (const nb::object& name : objects) names.push_back(bytes_of(name));
    objects_ = std::move(objects), names_ = std::move(names);
  }

  [[nodiscard]] const std::vector<std::string>& names() const { return names_; }

 private:
  std::vector<nb::object> objects_;
  std::vector<std::string> names_;
};

struct keyed_reader {
  collection_reader reader;
  name_list keys = {}, shared = {};

  [[nodiscard]] std::optional<read_path> path() const { return reader.path(); }
};

/// The arrays of a batch.
struct given_batch {
  array ids, lengths, offsets, weights, inverse, batch_sizes;

  given_batch(call_arrays& arrays, nb::handle given_ids, nb::handle given_lengths, nb::handle given_offsets,
              nb::handle given_weights, nb::handle given_sizes, nb::handle given_inverse)
      : ids(arrays.input(given_ids, "ids", role::indices)),
        lengths(arrays.optional_input(given_lengths, "lengths", role::indices)),
        offsets(arrays.optional_input(given_offsets, "offsets", role::indices)),
        weights(arrays.optional_input(given_weights, "weights", role::weights)),
        inverse(arrays.optional_input(given_inverse, "inverse", role::indices)),
        batch_sizes(given_sizes.is_none() ? array() : input_on_host(given_sizes, "batch_sizes", role::indices)) {
    if (static_cast<bool>(lengths) == static_cast<bool>(offsets))
      fail(errc::invalid_argument, "a batch takes either lengths or offsets");
    for (const array* flat : {&ids, &lengths, &offsets, &batch_sizes}) flat->require_rank(1);
    weights.require_shape(ids.shape);
  }

  /// The library takes an empty array for one that is not there.
  void check_against(std::size_t keys) const {
    batch_sizes.require_shape({keys});
    if (inverse.shape.rank() != 1) inverse.require_rank(2);
    if (inverse.shape.rank() == 2) inverse.require_shape({keys, inverse.shape[1]});
    if (inverse && inverse.size == 0 && bags() != 0) fail(errc::size_mismatch, "there are bags, but inverse is empty");
  }

  [[nodiscard]] std::size_t bags() const { return lengths ? lengths.size : std::max<std::size_t>(offsets.size, 1) - 1; }
  [[nodiscard]] bool is_rectangular() const { return !batch_sizes || inverse; }

  [[nodiscard]] keyed_batch on_host(const keyed_reader& one) const {
    return {one.keys.names(),      ids.indices(),     lengths.indices(), offsets.indices(), weights.span<const float>(),
            batch_sizes.indices(), inverse.indices(), one.shared.names()};
  }

  [[nodiscard]] device_keyed_batch on_device(const keyed_reader& one, const array& ids_per_key) const {
    return {one.keys.names(),
            ids.device_indices(),
            lengths.device_indices(),
            offsets.device_indices(),
            weights.on_device<const float>(),
            batch_sizes.indices(),
            inverse.device_indices(),
            one.shared.names(),
            ids_per_key.indices()};
  }
};

class features_handle {
 public:
  features_handle(const model_handle& owner, nb::handle outputs) : served_(owner.served) {
    name_list chosen;
    chosen.assign(outputs, "outputs");
    outputs_ = chosen.names();
    borrow(-1);  // A reader checks the names.

    const std::vector<model_table> tables = served_->opened->tables();
    std::vector<std::pair<std::string, const table_use*>> uses;
    for (const model_table& table : tables) uses.emplace_back(table.name(), &table.use());
    std::map<std::string, detail::model_output> by_name;
    std::vector<std::string> all;
    for (const detail::model_output& output : detail::outputs_of(uses))
      by_name.emplace(all.emplace_back(output.name), output);
    for (const std::string& name : outputs_.empty() ? all : outputs_) {
      const detail::model_output& output = by_name.at(name);
      const model_table& table = tables[output.table];
      (table.use().is_sequence ? sequences : pooled)
          .append(nb::make_tuple(text_of(name), text_of(output.key), table.dim()));
      has_sequences_ |= table.use().is_sequence;
      width_ += table.use().is_sequence ? 0 : table.dim();
    }
  }

  nb::object lookup(nb::handle keys, nb::handle ids, nb::handle lengths, nb::handle offsets, nb::handle weights,
                    nb::handle batch_sizes, nb::handle inverse, nb::handle shared, nb::handle given_counts,
                    nb::handle dtype, nb::handle stream) {
    call_arrays arrays(stream);
    const given_batch batch(arrays, ids, lengths, offsets, weights, batch_sizes, inverse);
    const bool is_on_device = batch.ids.is_on_device();
    const array counts =
        is_on_device && !given_counts.is_none() ? input_on_host(given_counts, "ids_per_key", role::indices) : array();
    const auto one = borrow(batch.ids.device);
    take_keys(*one, batch, keys, shared);

    // Asking the reader would take as long as a small lookup, and that checks the shapes anyway.
    std::pair<std::size_t, std::size_t> sizes{
        batch.bags() / std::max<std::size_t>(one->keys.names().size(), 1) * width_, 0};
    if (has_sequences_ || batch.batch_sizes || !one->shared.names().empty()) {
      sizes = sizes_of(is_on_device ? one->reader.layout(batch.on_device(*one, counts))
                                    : one->reader.layout(batch.on_host(*one)));
    }
    const results out = make_results(arrays, sizes, batch.is_rectangular(), dtype, ids);
    if (const released_gil released; is_on_device) {
      finish_on(one->reader, arrays.stream(), [&] {
        one->reader.lookup_async(batch.on_device(*one, counts), out.first.to_device(), out.second.to_device());
      });
    } else {
      one->reader.lookup(batch.on_host(*one), out.first.to_host(), out.second.to_host());
    }
    return returned(out);
  }

  pending_batch prefetch(nb::handle keys, nb::handle ids, nb::handle lengths, nb::handle offsets, nb::handle weights,
                         nb::handle batch_sizes, nb::handle inverse, nb::handle shared) {
    call_arrays arrays;
    const given_batch batch(arrays, ids, lengths, offsets, weights, batch_sizes, inverse);
    if (batch.ids.is_on_device()) fail(errc::unsupported, "ids must be in host memory for a prefetch");
    const auto one = borrow(-1);
    take_keys(*one, batch, keys, shared);
    pending_batch pending{served_, {}, batch.ids.source, {}, batch.is_rectangular()};
    {
      const released_gil released;
      pending.batch = one->reader.prefetch(batch.on_host(*one));
    }
    return pending;
  }

  nb::object consume(pending_batch& pending, nb::handle dtype) {
    call_arrays arrays;
    const auto one = borrow(-1);
    pending.check_is_there();
    const results out =
        make_results(arrays, sizes_of(one->reader.layout(pending.batch)), pending.is_matrix, dtype, pending.like);
    prefetched batch = pending.take();
    {
      const released_gil released;
      one->reader.lookup(std::move(batch), out.first.to_host(), out.second.to_host());
    }
    return returned(out);
  }

  nb::list pooled, sequences;

 private:
  using results = std::pair<array, array>;

  reader_pool<keyed_reader>::loan borrow(int device) {
    return readers_.borrow(
        device, [&, this] { return keyed_reader{served_->opened->reader({served_->options_for(device), outputs_})}; });
  }

  static void take_keys(keyed_reader& one, const given_batch& batch, nb::handle keys, nb::handle shared) {
    one.keys.assign(keys, "keys");
    one.shared.assign(shared, "shared");
    batch.check_against(one.keys.names().size());
  }

  static std::pair<std::size_t, std::size_t> sizes_of(const model_layout& layout) {
    return {layout.pooled.size, layout.sequences.size};
  }

  results make_results(call_arrays& arrays, std::pair<std::size_t, std::size_t> sizes, bool is_matrix, nb::handle dtype,
                       nb::handle like) const {
    const auto make = [&](const shape& wanted) { return arrays.output(nb::none(), wanted, dtype, like); };
    return {width_ == 0 ? array() : make(is_matrix ? shape{sizes.first / width_, width_} : shape{sizes.first}),
            has_sequences_ ? make({sizes.second}) : array()};
  }

  static nb::object returned(const results& out) {
    const auto or_none = [](const array& made) { return made ? made.source : nb::object(nb::none()); };
    return nb::make_tuple(or_none(out.first), or_none(out.second));
  }

  std::shared_ptr<served_model> served_;
  std::vector<std::string> outputs_;
  std::size_t width_ = 0;  ///< Of the pooled features together.
  bool has_sequences_ = false;
  reader_pool<keyed_reader> readers_;
};

}  // namespace

void bind_features(nb::module_& module) {
  const auto any = nb::arg().none();
  nb::class_<features_handle>(module, "Features")
      .def(nb::init<const model_handle&, nb::handle>(), any, any)
      .def_ro("pooled", &features_handle::pooled)
      .def_ro("sequences", &features_handle::sequences)
      .def("lookup", &features_handle::lookup, any, any, any, any, any, any, any, any, any, any, any)
      .def("prefetch", &features_handle::prefetch, any, any, any, any, any, any, any, any)
      .def("consume", &features_handle::consume, nb::arg(), any);
}

}  // namespace embshard::python
