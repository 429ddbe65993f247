// The planner sees the first third of some traffic. The search sees all of it, and tries each table with the real cache
// at sizes 5% apart, with as many first rows, and whole. The reads of the other two thirds count.
#include <algorithm>
#include <cstdio>
#include <span>

#include "common/blank_storage.hpp"
#include "embshard/embshard.hpp"
#include "planner/ranker_traffic.hpp"
#include "planner/suite.hpp"

namespace bench {
namespace {

namespace es = embshard;

constexpr std::size_t ranker_dim = 32, ranker_row_bytes = ranker_dim * sizeof(float);

/// Some memory, and the rows that are read from the drive with it.
struct outcome {
  std::uint64_t bytes, reads;
};

/// The least reads for each amount of memory, in rising order of bytes.
std::vector<outcome> best_of(std::vector<outcome> all) {
  std::sort(all.begin(), all.end(),
            [](outcome a, outcome b) { return std::pair(a.bytes, a.reads) < std::pair(b.bytes, b.reads); });
  std::vector<outcome> best;
  for (const outcome next : all) {
    if (best.empty() || next.reads < best.back().reads) best.push_back(next);
  }
  return best;
}

class replayed_ranker {
 public:
  using table_sizes = std::array<std::uint64_t, ranker_tables.size()>;

  replayed_ranker(std::vector<ranker_batch> batches, const table_sizes& rows, bool hashes)
      : batches_(std::move(batches)), rows_(rows), seen_(batches_.size() / 3) {
    for (std::size_t table = 0; hashes && table < rows.size(); ++table) {
      for (ranker_batch& batch : batches_) {
        for (std::int64_t& id : batch[table]) {
          std::uint64_t mixed = static_cast<std::uint64_t>(id + 1) * 0xd6e8feb86659fd93;
          mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
          id = static_cast<std::int64_t>((mixed >> 32) % rows[table]);
        }
      }
    }
  }

  [[nodiscard]] std::uint64_t planned_reads(std::uint64_t budget) const {
    es::model_spec model{
        {}, {{"ram", "cpu", budget}, {"drive", "ssd", std::uint64_t{1} << 40}}, ranker_traffic::batch_size};
    for (std::size_t table = 0; table < rows_.size(); ++table) {
      es::table_spec spec{ranker_tables[table], rows_[table], ranker_dim, es::format_of<es::fp32>()};
      for (const ranker_batch& batch : std::span(batches_).first(seen_))
        spec.sample.insert(spec.sample.end(), batch[table].begin(), batch[table].end());
      spec.pooling_factor = static_cast<double>(spec.sample.size()) / static_cast<double>(seen_ * model.batch_size);
      model.tables.push_back(std::move(spec));
    }
    const es::model_plan planned = es::plan_model(model);
    std::uint64_t reads = 0;
    for (std::size_t table = 0; table < rows_.size(); ++table) reads += reads_with(table, planned.tables[table].layout);
    return reads;
  }

  [[nodiscard]] std::vector<outcome> searched(std::uint64_t most_bytes) const {
    std::vector<outcome> best = {{0, 0}};
    for (std::size_t table = 0; table < rows_.size(); ++table) {
      std::vector<outcome> sums;
      for (const outcome own : best_of(tried(table, most_bytes))) {
        for (const outcome others : best) sums.push_back({own.bytes + others.bytes, own.reads + others.reads});
      }
      best = best_of(std::move(sums));
    }
    return best;
  }

 private:
  [[nodiscard]] std::uint64_t reads_with(std::size_t table, const es::plan& layout) const {
    using drive = es::ssd<es::tools::blank_storage>;
    const es::matrix_source zeros{
        "table", rows_[table], ranker_dim, es::format_of<es::fp32>(),
        [](std::uint64_t /*first*/, std::span<std::byte> out) { std::fill(out.begin(), out.end(), std::byte{0}); }};
    es::reader reader = es::collection<es::fp32>({{.source = zeros, .sharding = layout}},
                                                 es::places<es::cpu, drive>().add<es::cpu>().add<drive>())
                            .table("table")
                            .reader();
    std::vector<float> out(ranker_dim);
    std::uint64_t reads = 0;
    for (std::size_t i = 0; i < batches_.size(); ++i) {
      const std::vector<std::int64_t>& ids = batches_[i][table];
      const std::vector<std::int64_t> offsets = {0, std::ssize(ids)};
      const std::size_t fetched = reader.pool({ids, offsets}, es::sum, out).rows_fetched;
      reads += i < seen_ ? 0 : fetched;
    }
    return reads;
  }

  [[nodiscard]] std::vector<outcome> tried(std::size_t table, std::uint64_t most_bytes) const {
    const std::uint64_t rows = rows_[table], whole = rows * ranker_row_bytes;
    std::vector<std::int64_t> read;  // With no memory, each batch reads each of its rows once.
    for (const ranker_batch& batch : std::span(batches_).subspan(seen_)) {
      std::vector<std::int64_t> ids = batch[table];
      std::sort(ids.begin(), ids.end());
      read.insert(read.end(), ids.begin(), std::unique(ids.begin(), ids.end()));
    }
    std::sort(read.begin(), read.end());
    const auto cached = [&](std::uint64_t bytes) {
      return reads_with(table, {{{{0, rows}, {0, ranker_dim}, 1, 0, bytes}}});
    };
    const std::uint64_t first_uses = cached(2 * whole);  // No cache has fewer misses.

    std::vector<outcome> all = {{0, read.size()}, {whole, 0}};
    std::uint64_t misses = read.size();
    for (std::uint64_t bytes = 8192; bytes < std::min(whole, most_bytes); bytes += bytes / 20) {
      if (misses > first_uses + first_uses / 100) all.push_back({bytes, misses = cached(bytes)});
      const auto past = std::lower_bound(read.begin(), read.end(), static_cast<std::int64_t>(bytes / ranker_row_bytes));
      all.push_back({bytes, static_cast<std::uint64_t>(read.end() - past)});
    }
    return all;
  }

  std::vector<ranker_batch> batches_;
  table_sizes rows_;
  std::size_t seen_;
};

void compare(const std::string& name, const replayed_ranker& ranker, const std::vector<std::uint64_t>& budgets_in_kib,
             results& list) {
  const std::vector<outcome> best = ranker.searched(budgets_in_kib.back() << 10);
  for (const std::uint64_t kib : budgets_in_kib) {
    const auto past =
        std::partition_point(best.begin(), best.end(), [&](outcome each) { return each.bytes <= kib << 10; });
    const auto planned = static_cast<double>(ranker.planned_reads(kib << 10)),
               least = static_cast<double>(past[-1].reads);
    std::printf("  %-28s %8.0f %9.0f %9.0f %6.2f\n", name.c_str(), static_cast<double>(kib), planned, least,
                planned == least ? 1 : planned / least);
    list.push_back({{"case", name}, {"budget_bytes", kib << 10}, {"planned_reads", planned}, {"best_reads", least}});
  }
}

}  // namespace

void compare_splits(const std::string& ratings_path, results& list) {
  const ranker_traffic traffic(ratings_path);
  replayed_ranker::table_sizes trained;
  for (std::size_t table = 0; table < trained.size(); ++table) trained[table] = traffic.ids_of(table);
  constexpr replayed_ranker::table_sizes hashed = {1'000'000, 60'000, 20'000, 200'000, 1'000'000};

  std::printf("Rows read from the drive by the MovieLens ranker\n  %-28s %8s %9s %9s %6s\n", "traffic, tables", "KiB",
              "planned", "searched", "ratio");
  const std::pair<std::string, std::vector<ranker_batch>> kinds[] = {{"requests", traffic.requests(3000)},
                                                                     {"shuffled", traffic.shuffled(1500)},
                                                                     {"in time order", traffic.in_time_order()}};
  for (const auto& [name, batches] : kinds) {
    compare(name + ", as trained", {batches, trained, false}, {128, 256, 512, 1024, 2048, 3072, 4096}, list);
    compare(name + ", hashed", {batches, hashed, true}, {256, 512, 1024, 2048, 4096, 8192, 16384, 49152}, list);
  }
}

}  // namespace bench
