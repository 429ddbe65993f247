// The calls that need no model: the MoE combine, and saving a table.
#include "arrays.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/table_file.hpp"

namespace embshard::python {
namespace {

template <class T>
auto matrix_of(const array& values) {
  const std::span all = values.span<const T>();
  return rows_of(all, values.shape[1]);
}

struct given_slots {
  array experts, indices, weights;

  given_slots(call_arrays& arrays, nb::handle given_experts, nb::handle given_indices, nb::handle given_weights)
      : experts(arrays.input(given_experts, "experts", role::values)),
        indices(arrays.input(given_indices, "indices", role::indices)),
        weights(arrays.input(given_weights, "weights", role::weights)) {
    if (experts.is_on_device()) fail(errc::unsupported, "combine takes arrays in host memory");
    experts.require_rank(2), indices.require_rank(2);
    weights.require_shape(indices.shape);
  }

  [[nodiscard]] token_slots slots() const { return {indices.indices(), indices.shape[1]}; }
  [[nodiscard]] shape result() const { return {indices.shape[0], experts.shape[1]}; }
};

nb::object combine_rows(nb::handle experts, nb::handle indices, nb::handle weights, nb::handle given_out) {
  call_arrays arrays;
  const given_slots given(arrays, experts, indices, weights);
  const nb::object dtype = given_out.is_none() ? text_of(given.experts.element_name()) : nb::object(nb::none());
  const array out = arrays.output(given_out, given.result(), dtype, experts);
  if (out.is_on_device()) fail(errc::unsupported, "combine takes arrays in host memory");
  given.experts.with_element([&]<class T>(T /*element*/) {
    const released_gil released;
    embshard::combine(matrix_of<T>(given.experts), given.slots(), given.weights.span<const float>(), out.to_host());
  });
  return out.source;
}

nb::object combine_gradients(nb::handle given_grad, nb::handle experts, nb::handle indices, nb::handle weights) {
  call_arrays arrays;
  const given_slots given(arrays, experts, indices, weights);
  const array grad = arrays.input(given_grad, "grad", role::values);
  grad.require_shape(given.result());
  if (grad.type != given.experts.type)
    fail(errc::invalid_argument, "grad is ", grad.element_name(), ", but experts is ", given.experts.element_name());
  const array of_experts = arrays.output(nb::none(), given.experts.shape, text_of(grad.element_name()), experts);
  const array of_weights = arrays.output(nb::none(), given.weights.shape, nb::none(), experts);
  grad.with_element([&]<class T>(T /*element*/) {
    const released_gil released;
    workspace space;
    embshard::combine_backward(matrix_of<T>(given.experts), given.slots(), given.weights.span<const float>(),
                               matrix_of<T>(grad), of_experts.to_host(), of_weights.to_host(), space);
  });
  return nb::make_tuple(of_experts.source, of_weights.source);
}

void save_rows(nb::handle given_path, nb::handle given_rows, nb::handle given_name, nb::handle given_precision) {
  const array rows = input_on_host(given_rows, "rows", role::rows);
  rows.require_rank(2);
  const std::string path = bytes_of(given_path), name = bytes_of(given_name);
  const matrix_source source =
      rows.with_element([&]<class T>(T /*element*/) { return matrix(name, matrix_of<T>(rows)); });
  const std::string precision = given_precision.is_none() ? source.format.name : bytes_of(given_precision);
  const released_gil released;
  with_precision(standard_precisions{}, precision, [&]<class P>(P /*precision*/) { save_table<P>(source, path); });
}

}  // namespace

void bind_operations(nb::module_& module) {
  const auto any = nb::arg().none();
  module.def("combine", combine_rows, any, any, any, any);
  module.def("combine_backward", combine_gradients, any, any, any, any);
  module.def("save_table", save_rows, any, any, any, any);
}

}  // namespace embshard::python
