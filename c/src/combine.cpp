// The combine of a mixture of experts.
#include "embshard/moe/combine.hpp"
#include "handles.hpp"

using namespace embshard;
using namespace embshard::c_api;

es_status es_combine(const es_combine_inputs* inputs, es_output out, es_result* result) {
  return guarded([&] {
    const es_combine_inputs given = read_struct(inputs, "inputs");
    const token_slots slots = {indices_of(given.slots, "slots"), given.top_k,
                               given.is_by_slot != 0 ? slot_order::by_slot : slot_order::by_token};
    combine_options options = {.bad_ids = bad_ids_of(given.bad_ids)};
    if (given.scale != nullptr) options.scale = checked(given.scale, "scale");
    if (is_given(given.addend)) options.addend = values_of(given.addend, "addend");
    const cpu_options cpu = {.threads = threads_of(given.threads).executor};
    const host_output rows = host_output_of(out, "out");
    report_to(result, [&] {
      return with_float_type(given.experts, "experts", [&]<class T>(T /*type*/) {
        const std::span values = elements_of<T>(given.experts, "experts");
        const auto experts = rows_of(values, given.hidden);
        return is_given(given.weights)
                   ? combine(experts, slots, values_of(given.weights, "weights"), rows, options, cpu)
                   : combine_no_weight(experts, slots, {}, rows, options, cpu);
      });
    });
  });
}
