// A pool of the library's, or the caller's own threads.
#include <functional>
#include <utility>

#include "embshard/core/thread_pool.hpp"
#include "handles.hpp"

namespace embshard::c_api {
namespace {

class lent_threads {
 public:
  explicit lent_threads(const es_executor& calls) : calls_(calls) {}
  lent_threads(const lent_threads&) = delete;
  lent_threads& operator=(const lent_threads&) = delete;
  ~lent_threads() {
    if (calls_.release != nullptr) calls_.release(calls_.context);
  }

  [[nodiscard]] std::size_t concurrency() const { return calls_.concurrency; }

  void run(std::size_t count, task_ref task) const {
    const auto call = [](void* work, std::size_t index) { (*static_cast<task_ref*>(work))(index); };
    calls_.run(calls_.context, count, call, &task);
  }

 protected:
  es_executor calls_;
};

/// A type of its own, since the library tells by an executor's type whether it takes jobs.
class lent_workers : public lent_threads {
 public:
  using lent_threads::lent_threads;

  void post(std::function<void()> job) const {
    using owned_job = std::unique_ptr<std::function<void()>>;
    const auto call = [](void* work) { (*owned_job(static_cast<std::function<void()>*>(work)))(); };
    owned_job kept = std::make_unique<std::function<void()>>(std::move(job));
    if (const int refusal = calls_.post(calls_.context, call, kept.get()); refusal != 0)
      fail(errc::busy, "the executor refused a job: its post returned ", refusal);
    static_cast<void>(kept.release());  // NOLINT(bugprone-unused-return-value)
  }
};

/// Nothing can fail once the executor is made, so a failed call never releases one.
template <class Executor, class Argument>
es_threads* new_threads(const Argument& argument) {
  auto handle = std::make_unique<es_threads>();
  const auto threads = std::make_shared<Executor>(argument);
  *handle = {threads, *threads};
  return handle.release();
}

}  // namespace
}  // namespace embshard::c_api

using namespace embshard;
using namespace embshard::c_api;

es_status es_threads_start(size_t count, es_threads** threads) {
  return guarded([&] {
    es_threads*& made = cleared(threads, "threads");
    made = new_threads<thread_pool>(count);
  });
}

es_status es_threads_lend(const es_executor* executor, es_threads** threads) {
  return guarded([&] {
    es_threads*& made = cleared(threads, "threads");
    const es_executor calls = read_struct(executor, "executor");
    if (calls.run == nullptr) fail(errc::invalid_argument, "the executor has no run");
    if (calls.concurrency == 0 || calls.concurrency > 65536)
      fail(errc::invalid_argument, "the executor's concurrency is ", calls.concurrency, ", but must be 1 to 65536");
    made = calls.post != nullptr ? new_threads<lent_workers>(calls) : new_threads<lent_threads>(calls);
  });
}

void es_threads_free(es_threads* threads) { delete threads; }
