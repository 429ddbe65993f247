// A storage of your own: rows in a nameless temporary file. It is checked, and then serves a table behind a cache.
#include <unistd.h>

#include <cstdio>
#include <memory>
#include <vector>

#include "embshard/embshard.hpp"
#include "embshard/storage/conformance.hpp"

namespace es = embshard;

class scratch_file {
 public:
  struct options {};

  struct session {
    const scratch_file& storage;
    std::span<es::row_request> requests = {};

    // A remote store would send its requests here, and collect the answers in wait.
    void submit(std::span<es::row_request> batch) { requests = batch; }

    void wait() const {
      const auto bytes = static_cast<off_t>(storage.size_.total());
      for (const es::row_request& request : requests) {
        const off_t offset = static_cast<off_t>(request.row) * bytes;
        require(pread(fileno(storage.file_.get()), request.destination, storage.size_.total(), offset) == bytes);
      }
    }
  };

  scratch_file(const options& /*settings*/, const es::shard_info& shard) : size_(shard.size) {
    require(file_ != nullptr);
  }

  void append(const es::host_rows& rows) {
    for (std::uint64_t row = 0; row < rows.count; ++row) {
      require(std::fwrite(rows[row].codes, 1, size_.codes, file_.get()) == size_.codes);
      require(std::fwrite(rows[row].params, 1, size_.params, file_.get()) == size_.params);
    }
  }

  void seal() { require(std::fflush(file_.get()) == 0); }
  [[nodiscard]] session open() const { return {*this}; }

 private:
  static void require(bool has_worked) {
    if (!has_worked) throw es::error(es::errc::io, "the scratch file has failed");
  }

  es::row_size size_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{std::tmpfile(), std::fclose};
};

int main() try {
  es::check_storage<scratch_file>({});

  const std::vector<float> weights = {0, 15, 1, 16, 2, 17, 3, 18};
  const es::table<es::int4, es::table_wise, es::cached<es::cpu, es::ssd<scratch_file>>> items(
      es::matrix("items", weights, 2), {}, {.bytes = 4096});
  es::reader reader = items.reader();
  const std::vector<int> ids = {0, 3};
  std::vector<float> out(2);
  const std::size_t first = reader.pool(es::bag_batch::fixed(ids, 2), es::sum, out).rows_fetched;
  const std::size_t second = reader.pool(es::bag_batch::fixed(ids, 2), es::sum, out).rows_fetched;
  std::printf("[%g, %g] after %zu reads, and then after %zu\n", out[0], out[1], first, second);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
