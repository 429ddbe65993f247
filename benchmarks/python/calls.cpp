// The C++ side of overhead.py: the same lookups, with a reader and an output that are made once.
#include <cstdint>
#include <ctime>
#include <span>
#include <string>
#include <vector>

#include "embshard/open.hpp"

namespace es = embshard;

namespace {

double thread_seconds() {
  timespec now{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) / 1e9;
}

template <class Call>
double seconds_for(Call call, std::size_t calls) {
  call();
  const double start = thread_seconds();
  for (std::size_t i = 0; i < calls; ++i) call();
  return (thread_seconds() - start) / static_cast<double>(calls);
}

}  // namespace

extern "C" {

es::model* open_model(const char* path, const char* config) {
  return new es::model(es::open(path, {.config = config, .prints_warnings = false}));
}

/// The seconds of one call, which is "gather" or "pool" of the first table, or "features". It leaves the result in
/// `out`.
double time_calls(const es::model* model, const char* kind, const std::int64_t* first_id, std::size_t id_count,
                  const std::int64_t* first_offset, std::size_t bags, float* first_value, std::size_t values,
                  std::size_t calls) {
  const std::span ids(first_id, id_count), offsets(first_offset, bags + 1);
  const std::span out(first_value, values);
  es::reader one = model->tables()[0].reader();
  if (kind == std::string("gather")) return seconds_for([&] { one.gather(ids, out); }, calls);
  if (kind == std::string("pool")) return seconds_for([&] { one.pool({ids, offsets}, es::sum, out); }, calls);
  std::vector<std::string> keys;
  for (const es::model_table& table : model->tables()) keys.push_back(table.name());
  es::collection_reader all = model->reader();
  return seconds_for([&] { all.pool({.keys = keys, .ids = ids, .offsets = offsets}, out); }, calls);
}
}
