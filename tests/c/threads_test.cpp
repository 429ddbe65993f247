// The C API from C++17 without exceptions: lent threads, threads that share a model, and allocations that fail.
#include <new>
#include <thread>
#include <vector>

#include "support.h"

namespace {

/// The allocation that many from now fails. None does while it is negative.
thread_local long allocations_left = -1;

template <class Struct>
Struct sized() {
  Struct value = {};
  value.struct_size = sizeof value;
  return value;
}

struct own_pool {
  int runs = 0, releases = 0, refusal = 0;
  std::vector<std::thread> jobs;

  static void run(void* self, size_t count, void (*task)(void*, size_t), void* work) {
    ++static_cast<own_pool*>(self)->runs;
    const auto every_other = [=](size_t first) {
      for (size_t index = first; index < count; index += 2) task(work, index);
    };
    std::thread other(every_other, 0);
    every_other(1);
    other.join();
  }

  static int post(void* self, void (*job)(void*), void* work) {
    own_pool& pool = *static_cast<own_pool*>(self);
    if (pool.refusal == 0) pool.jobs.emplace_back(job, work);
    return pool.refusal;
  }

  es_threads* lend(bool takes_jobs) {
    const auto release = [](void* self) { ++static_cast<own_pool*>(self)->releases; };
    const es_executor executor = {sizeof executor, this, 2, run, takes_jobs ? post : nullptr, release};
    es_threads* threads = nullptr;
    OK(es_threads_lend(&executor, &threads));
    return threads;
  }
};

std::vector<int64_t> random_items(size_t count) {
  std::vector<int64_t> ids(count);
  for (int64_t& id : ids) id = random_below(ITEM_ROWS);
  return ids;
}

void works_on_lent_threads() {
  own_pool pool;
  es_threads* threads = pool.lend(false);
  auto opening = sized<es_open_options>();
  opening.precision = "fp16", opening.threads = threads;
  auto options = sized<es_reader_options>();
  options.threads = threads;
  es_model* model = nullptr;
  es_reader* reader = nullptr;
  OK(es_open("model.safetensors", &opening, &model));
  OK(es_table_reader(model, "items", &options, &reader));
  es_threads_free(threads), es_model_free(model);
  const int runs_to_load = pool.runs;

  const std::vector<int64_t> ids = random_items(20000);
  std::vector<float> out(ids.size() * ITEM_DIM);
  OK(es_gather(reader, es_i64(ids.data(), ids.size()), es_f32_output(out.data(), out.size()), nullptr));
  CHECK(has_rows(ITEMS, ids.data(), ids.size(), out.data()) && runs_to_load != 0 && pool.runs > runs_to_load);
  CHECK(pool.releases == 0);
  es_reader_free(reader);
  CHECK(pool.releases == 1);
}

void prefetches_on_lent_threads() {
  own_pool pool;
  auto opening = sized<es_open_options>();
  opening.ram = 1 << 20;
  es_model* model = nullptr;
  OK(es_open("model.safetensors", &opening, &model));
  const std::vector<int64_t> ids = random_items(1000);
  std::vector<float> out(ids.size() * ITEM_DIM);
  for (const bool takes_jobs : {false, true}) {
    es_threads* threads = pool.lend(takes_jobs);
    auto options = sized<es_reader_options>();
    options.prefetch_threads = threads, options.queue_depth = 4;
    es_reader* reader = nullptr;
    es_prefetched* early = nullptr;
    OK(es_table_reader(model, "items", &options, &reader));
    const auto prefetch = [&] { return es_prefetch_gather(reader, es_i64(ids.data(), ids.size()), &early); };
    pool.refusal = 5;
    FAILS(prefetch(), takes_jobs ? ES_BUSY : ES_INVALID_ARGUMENT, takes_jobs ? "returned 5" : "has no post");
    if (takes_jobs) {
      pool.refusal = 0;
      OK(prefetch());
      CHECK(pool.jobs.size() == 1);
      pool.jobs[0].join();
      int is_ready = 0;
      OK(es_is_ready(early, 0, &is_ready));
      OK(es_finish(reader, early, es_f32_output(out.data(), out.size()), {}, nullptr));
      CHECK(is_ready && has_rows(ITEMS, ids.data(), ids.size(), out.data()));
    }
    es_threads_free(threads), es_reader_free(reader), es_prefetched_free(early);
  }
  es_model_free(model);
  CHECK(pool.releases == 2);
}

/// Version v sets every value of two rows to v.
void reads_while_it_is_updated(const es_model* model) {
  static constexpr int64_t ids[] = {0, 99};
  static constexpr uint64_t last = 50;
  const auto read = [model](const char* absent) {
    auto result = sized<es_result>();
    auto call = sized<es_lookup_options>();
    call.result = &result;
    es_reader *reader = nullptr, *unmade = nullptr;
    FAILS(es_table_reader(model, absent, nullptr, &unmade), ES_NOT_FOUND, absent);
    OK(es_table_reader(model, "history", nullptr, &reader));
    for (float out[2 * HISTORY_DIM]; result.version != last; std::this_thread::yield()) {
      OK(es_gather(reader, es_i64(ids, 2), es_f32_output(out, COUNT(out)), &call));
      if (result.version == 0) CHECK(has_rows(HISTORY, ids, 2, out));
      for (const float value : out) CHECK(result.version == 0 || value == static_cast<float>(result.version));
    }
    CHECK(strstr(es_last_error(), absent) != nullptr);
    es_reader_free(reader);
  };
  std::thread first(read, "first's"), second(read, "second's");
  for (uint64_t version = 1; version <= last; ++version) {
    const std::vector<float> values(2 * size_t{HISTORY_DIM}, static_cast<float>(version));
    es_update* update = nullptr;
    OK(es_update_begin(model, &update));
    OK(es_update_set(update, "history", es_i64(ids, 2), es_f32(values.data(), values.size())));
    OK(es_update_apply(update, 0, nullptr));
    es_update_free(update);
  }
  first.join(), second.join();
}

void survives_failing_allocations(const es_model* model) {
  const char* const keys[] = {"items", "viewer", "author", "history", "a key that is too long for a short string"};
  const int64_t ids[] = {1, 2, 3, 4, 5}, lengths[] = {1, 1, 1, 1, 1};
  auto batch = sized<es_batch>();
  batch.keys = keys, batch.key_count = 5, batch.ids = es_i64(ids, 5), batch.lengths = es_i64(lengths, 5);
  float pooled[2 * USER_DIM + ITEM_DIM], rows[HISTORY_DIM];
  const es_output out = es_f32_output(pooled, COUNT(pooled)), sequences = es_f32_output(rows, COUNT(rows));
  // The metrics take thousands, all alike.
  for (long allowed = 0;; allowed += allowed < 300 ? 1 : 500) {
    es_reader* reader = nullptr;
    es_prefetched* early = nullptr;
    char* text = nullptr;
    allocations_left = allowed;
    es_status status = es_model_reader(model, nullptr, &reader);
    if (status == ES_OK) status = es_prefetch_lookup(reader, &batch, &early);
    if (status == ES_OK) status = es_finish(reader, early, out, sequences, nullptr);
    if (status == ES_OK) status = es_metrics(model, &text);
    const bool has_failed = allocations_left < 0;
    allocations_left = -1;
    CHECK(status == ES_OK || (has_failed && status == ES_OUT_OF_MEMORY));
    if (reader != nullptr) {
      OK(es_lookup(reader, &batch, out, sequences, nullptr));
      allocations_left = 0;  // A reader that is warmed up needs none.
      OK(es_lookup(reader, &batch, out, sequences, nullptr));
      allocations_left = -1;
      CHECK(has_rows(USERS, ids + 1, 2, pooled) && has_rows(HISTORY, ids + 3, 1, rows));
    }
    es_reader_free(reader), es_prefetched_free(early), es_text_free(text);
    if (!has_failed) return CHECK(allowed > 10);
  }
}

}  // namespace

// This file cannot throw, so the C++ library does it.
void* operator new(size_t size) {
  if (allocations_left-- == 0) std::__throw_bad_alloc();
  return malloc(size);
}
void* operator new(size_t size, const std::nothrow_t& /*tag*/) noexcept { return malloc(size); }
void operator delete(void* memory) noexcept { free(memory); }
void operator delete(void* memory, size_t /*size*/) noexcept { free(memory); }

int main() {
  enter_scratch_folder();
  works_on_lent_threads();
  prefetches_on_lent_threads();
  auto options = sized<es_open_options>();
  options.is_live = options.keeps_statistics = 1;
  es_model* model = nullptr;
  OK(es_open("model.safetensors", &options, &model));
  reads_while_it_is_updated(model);
  survives_failing_allocations(model);
  es_model_free(model);
}
