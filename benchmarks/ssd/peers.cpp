#include <rocksdb/db.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/sst_file_writer.h>
#include <rocksdb/table.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <stdexcept>
#include <utility>

#include "embshard/detail/storage/rocksdb_format.hpp"
#include "ssd/peers.hpp"

namespace bench {
namespace {

void check(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error("RocksDB: " + status.ToString());
}

rocksdb::Slice slice_of(const std::uint64_t& key) { return {reinterpret_cast<const char*>(&key), sizeof(key)}; }

/// As FBGEMM sets it up, but for the blocks, which are as small as ours. One sorted file is its best case.
rocksdb::Options tuned_options() {
  rocksdb::BlockBasedTableOptions table;
  table.no_block_cache = true;
  table.block_size = 512;
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  rocksdb::Options options;
  options.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  options.compression = rocksdb::kNoCompression;
  options.create_if_missing = options.use_direct_reads = true;
  return options;
}

void write_sorted_file(const es::matrix_source& source, const std::string& path) {
  const std::size_t row_bytes = source.format.size(source.dim).total();
  rocksdb::SstFileWriter writer({}, tuned_options());
  check(writer.Open(path));
  std::vector<char> rows;
  for (std::uint64_t first = 0; first < source.rows; first += rows.size() / row_bytes) {
    rows.resize(std::min<std::uint64_t>(65536, source.rows - first) * row_bytes);
    source.read(first, std::as_writable_bytes(std::span(rows)));
    for (std::size_t row = 0; row < rows.size() / row_bytes; ++row)
      check(writer.Put(slice_of(__builtin_bswap64(first + row)), {&rows[row * row_bytes], row_bytes}));
  }
  check(writer.Finish());
}

}  // namespace

cost run_fio(const std::string& path, es::io_backend backend, std::size_t block_bytes, std::size_t depth) {
  const bool is_plain = backend == es::io_backend::pread;
  setenv("EMBSHARD_BENCH_FILE", path.c_str(), 1);
  // Batches of submissions and completions are its fastest setting here.
  const std::string command = es::detail::concat(
      R"(fio --name=limit --filename="$EMBSHARD_BENCH_FILE" --readonly --rw=randread --direct=1 --norandommap --randrepeat=0)",
      " --time_based --runtime=500ms --gtod_reduce=1 --output-format=json --bs=", block_bytes, " --ioengine=",
      is_plain                              ? "psync"
      : backend == es::io_backend::io_uring ? "io_uring"
                                            : "libaio",
      " --iodepth=", is_plain ? 1 : depth, " --iodepth_batch_submit=", depth,
      " --iodepth_batch_complete_min=", std::max<std::size_t>(depth / 4, 1), " --iodepth_batch_complete_max=", depth);
  // NOLINTNEXTLINE(bugprone-command-processor)
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> output(popen(command.c_str(), "r"), pclose);
  const nlohmann::json report = output ? nlohmann::json::parse(output.get(), nullptr, false) : nlohmann::json();
  if (!report.contains("jobs") || report["jobs"][0]["error"] != 0) throw std::runtime_error("this failed: " + command);
  const nlohmann::json& job = report["jobs"][0];
  const double wall = 1e9 / job["read"]["iops"].get<double>();
  return {wall, wall * (job["usr_cpu"].get<double>() + job["sys_cpu"].get<double>()) / 100};
}

row_reader load_rocksdb(const es::matrix_source& source, const std::string& folder) {
  write_sorted_file(source, folder + "/rows.sst");
  es::detail::opened_rocksdb opened{};
  check(rocksdb::DB::Open(tuned_options(), folder + "/rocksdb", &opened));
  const std::shared_ptr<rocksdb::DB> database(std::exchange(opened, nullptr));
  rocksdb::IngestExternalFileOptions ingesting;
  ingesting.move_files = true;
  check(database->IngestExternalFile({folder + "/rows.sst"}, ingesting));

  return [database](std::span<const std::int64_t> ids, std::span<std::byte> out) {
    std::vector<std::uint64_t> keys(ids.size());
    std::vector<rocksdb::Slice> slices(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i)
      slices[i] = slice_of(keys[i] = __builtin_bswap64(static_cast<std::uint64_t>(ids[i])));
    std::vector<rocksdb::PinnableSlice> values(ids.size());
    std::vector<rocksdb::Status> statuses(ids.size());
    rocksdb::ReadOptions reading;
    reading.async_io = true;
    reading.verify_checksums = false;
    database->MultiGet(reading, database->DefaultColumnFamily(), ids.size(), slices.data(), values.data(),
                       statuses.data());
    for (std::size_t i = 0; i < ids.size(); ++i) {
      check(statuses[i]);
      std::memcpy(&out[i * values[i].size()], values[i].data(), values[i].size());
    }
  };
}

}  // namespace bench
