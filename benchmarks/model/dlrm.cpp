// The model in host memory, whole and in row shards, beside FBGEMM.
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "model/header_only.hpp"
#include "model/peers.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

/// The time of each batch, for each contender. They take turns of about 20,000 samples or 400 batches, on fresh ids.
std::vector<std::vector<double>> latencies(const std::vector<action>& contenders, dlrm::batch& batch,
                                           const settings& options) {
  std::vector<std::vector<double>> times(contenders.size());
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  std::mt19937_64 random(1);
  for (int round = 0; round < options.rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const std::size_t index : order) {
      const std::size_t calls = std::min<std::size_t>(400, 20'480 / batch.samples);
      for (std::size_t call = 0; call < calls + calls / 10; ++call) {
        batch.fill([&](std::size_t table) { return random() % dlrm::rows_of(table, options.row_limit); });
        const double time = nanoseconds_of(contenders[index]);
        if (call >= calls / 10) times[index].push_back(time);
      }
    }
  }
  return times;
}

/// The limit that memory sets: it reads both ends of each row, on huge pages, then writes the output in order.
class toucher {
 public:
  toucher(std::uint64_t row_limit, std::size_t row_bytes) : row_bytes_(row_bytes), rows_(nullptr) {
    for (std::size_t table = 0; table < dlrm::tables; ++table)
      starts_.push_back(starts_.back() + dlrm::rows_of(table, row_limit) * row_bytes);
    rows_.reserve(starts_.back());
    std::fill_n(rows_.data(), rows_.size(), 1);
  }

  void operator()(const dlrm::batch& batch, std::vector<float>& out) const {
    constexpr std::size_t ahead = 64;
    const char* pending[ahead];
    std::fill_n(pending, ahead, rows_.data());
    int seen = 0;
    const auto touch = [&](const char* row) { seen += row[0] + row[row_bytes_ / 2] + row[row_bytes_ - 1]; };
    for (std::size_t table = 0, position = 0; table < dlrm::tables; ++table) {
      for (const std::size_t end = position + batch.samples * dlrm::bag_sizes[table]; position < end; ++position) {
        const char* row = &rows_[starts_[table] + static_cast<std::size_t>(batch.ids[position]) * row_bytes_];
        for (const std::size_t offset : {std::size_t{0}, row_bytes_ / 2, row_bytes_ - 1})
          __builtin_prefetch(row + offset);
        touch(std::exchange(pending[position % ahead], row));
      }
    }
    std::for_each(pending, pending + ahead, touch);
    std::memset(out.data(), seen, out.size() * sizeof(float));
  }

 private:
  std::size_t row_bytes_;
  std::vector<std::size_t> starts_ = {0};
  es::detail::buffer<char> rows_;
};

template <class P>
void compare(const settings& options, const std::string& precision, results& list) {
  std::vector<es::table_config> tables = dlrm_tables<P>(options.row_limit);
  const batched_peer fbgemm = load_fbgemm(options.peer_library, tables);
  es::collection_reader whole = es::collection<P>(tables).reader();
  for (std::size_t table = 0; table < tables.size(); ++table) {
    if (dlrm::full_rows[table] > 1'000'000) tables[table].sharding = es::row_wise::even(8);
  }
  es::collection_reader sharded = es::collection<P>(tables).reader();

  const toucher touch(options.row_limit, es::encoded_bytes<P>(1, dlrm::dim));

  for (const std::size_t samples : {1U, 64U, 2048U}) {
    dlrm::batch batch(samples);
    std::vector<float> ours(samples * dlrm::tables * dlrm::dim), theirs = ours, in_shards = ours;
    const auto times = latencies({[&] { whole.pool(batch.view(), ours); }, [&] { fbgemm(batch, {}); },
                                  [&] { sharded.pool(batch.view(), in_shards); }, [&] { touch(batch, theirs); }},
                                 batch, options);
    whole.pool(batch.view(), ours);
    sharded.pool(batch.view(), in_shards);
    fbgemm(batch, theirs);
    if (ours != in_shards ||
        !std::equal(ours.begin(), ours.end(), theirs.begin(), [](float a, float b) { return std::abs(a - b) < 1e-3F; }))
      throw std::runtime_error("the outputs differ");

    const double p50[] = {median(times[0]), median(times[1]), median(times[2])},
                 p99[] = {quantile(times[0], 0.99), quantile(times[1], 0.99), quantile(times[2], 0.99)};
    std::printf("  %s %5zu %10.1f %9.1f %10.1f %9.1f %6.2fx %+10.0f%% %7.2fx\n", precision.c_str(), samples,
                p50[0] / 1e3, p99[0] / 1e3, p50[1] / 1e3, p99[1] / 1e3, p50[1] / p50[0], 100 * (p50[2] / p50[0] - 1),
                p50[1] / median(times[3]));
    list.push_back(entry("dlrm", "fbgemm", precision, samples));
    list.back().update({{"ours_ns", p50[0]},
                        {"peer_ns", p50[1]},
                        {"ours_p99_ns", p99[0]},
                        {"peer_p99_ns", p99[1]},
                        {"limit_ns", median(times[3])}});
    list.push_back(entry("dlrm_8_shards", "unsharded", precision, samples));
    list.back().update({{"ours_ns", p50[2]}, {"peer_ns", p50[0]}, {"ours_p99_ns", p99[2]}, {"peer_p99_ns", p99[0]}});
  }
}

template <class P>
void compare_modes(const settings& options, const std::string& precision, results& list) {
  es::collection_reader compiled = es::collection<P>(dlrm_tables<P>(options.row_limit)).reader();
  const pooling_model header_only = header_only_dlrm(P::name(), options.row_limit);
  for (const std::size_t samples : {1U, 64U, 2048U}) {
    dlrm::batch batch(samples);
    std::vector<float> ours(samples * dlrm::tables * dlrm::dim), theirs = ours;
    // Both write to one buffer while they are timed, since its alignment matters.
    const auto times = latencies(
        {[&] { compiled.pool(batch.view(), ours); }, [&] { header_only(batch.keys, batch.ids, batch.offsets, ours); }},
        batch, options);
    compiled.pool(batch.view(), ours);
    header_only(batch.keys, batch.ids, batch.offsets, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size() * sizeof(float)) != 0)
      throw std::runtime_error("the compiled library and the headers give other bits");

    std::printf("  %s %5zu %10.1f %11.1f %+9.1f%%\n", precision.c_str(), samples, median(times[0]) / 1e3,
                median(times[1]) / 1e3, 100 * (median(times[0]) / median(times[1]) - 1));
    list.push_back(entry("dlrm_compiled", "header_only", precision, samples));
    list.back().update({{"ours_ns", median(times[0])}, {"peer_ns", median(times[1])}});
  }
}

}  // namespace

void measure_modes(const settings& options, results& list) {
  std::printf("\nDLRM through the compiled library and header-only, with the same bits, us a batch\n");
  std::printf("       batch   compiled header-only difference\n");
  compare_modes<es::int4>(options, "int4", list);
  compare_modes<es::int8_half>(options, "int8", list);
}

void measure_dlrm(const settings& options, results& list) {
  std::printf("DLRM, us a batch (targets: 2x in INT4, 1.5x in INT8, and +15%% at most for 8 shards)\n");
  std::printf("       batch   ours p50       p99 FBGEMM p50       p99   speed    8 shards    limit\n");
  compare<es::int4>(options, "int4", list);
  compare<es::int8_half>(options, "int8", list);
}

}  // namespace bench
