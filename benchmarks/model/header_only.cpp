#include "model/header_only.hpp"

// In namespaces of its own, or the linker would take the compiled library's functions for these.
#undef EMBSHARD_SEPARATE_COMPILATION
#define embshard embshard_header_only
#define dlrm dlrm_header_only
#define bench bench_header_only
#include "model/suite.hpp"
#undef bench

bench::pooling_model bench::header_only_dlrm(const std::string& precision, std::uint64_t row_limit) {
  namespace es = embshard;
  return es::with_precision(
      es::precision_list<es::int4, es::int8_half>{}, precision, [&]<class P>(P /*precision*/) -> pooling_model {
        const auto reader = std::make_shared<es::collection_reader>(
            es::collection<P>(bench_header_only::tables_of<P>(bench_header_only::dlrm_shape(row_limit))).reader());
        return [reader](auto keys, auto ids, auto offsets, auto out) {
          reader->pool({.keys = keys, .ids = ids, .offsets = offsets}, out);
        };
      });
}
