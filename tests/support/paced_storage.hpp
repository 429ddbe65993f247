// An asynchronous storage in memory, whose rows come when the test lets them.
#pragma once

#include <functional>
#include <set>
#include <thread>

#include "support/vector_storage.hpp"

namespace testing {

/// Rows are numbered as in the table.
struct pace {
  std::size_t rows_a_step = 7;
  std::set<std::uint64_t> stalled = {}, absent = {}, failing = {};
  std::uint64_t first_column_affected = 0;
  std::atomic<std::size_t> reads = 0, batches = 0;
  std::function<void()> before_step = {};
};

class paced_storage {
 public:
  struct options {
    pace* script = nullptr;
  };

  struct session {
    const paced_storage& storage;
    std::span<es::row_request> requests = {};

    void submit(std::span<es::row_request> batch) {
      requests = batch;
      ++storage.script_->batches;
    }
    void cancel() { requests = {}; }

    bool advance(es::deadline limit) {
      pace& script = *storage.script_;
      if (script.before_step) script.before_step();
      std::size_t steps = 0, left = 0;
      for (es::row_request& request : requests) {
        if (request.state != es::row_state::pending) continue;
        if (storage.is_in(script.stalled, request) || steps == script.rows_a_step) {
          ++left;
          continue;
        }
        if (storage.is_in(script.failing, request)) throw es::error(es::errc::io, "the drive is gone");
        ++steps, ++script.reads;
        request.state = storage.is_in(script.absent, request) ? es::row_state::absent : es::row_state::filled;
        if (request.state == es::row_state::filled) vector_storage::session{storage.rows_, {&request, 1}}.wait();
      }
      if (steps == 0 && left != 0 && limit > es::deadline::clock::now())
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
      return left == 0;
    }
  };

  paced_storage(const options& settings, const es::shard_info& info)
      : script_(settings.script), info_(info), rows_({}, info) {}

  void append(const es::host_rows& rows) { rows_.append(rows); }
  void seal() {}
  [[nodiscard]] session open() const { return {*this}; }

 private:
  [[nodiscard]] bool is_in(const std::set<std::uint64_t>& rows, const es::row_request& request) const {
    return info_.columns.begin >= script_->first_column_affected && rows.contains(info_.rows.begin + request.row);
  }

  pace* script_;
  es::shard_info info_;
  vector_storage rows_;
};

}  // namespace testing
