// Summed bags over the whole grid, beside the faster peer and beside the limit that memory sets.
#include <stdexcept>

#include "cpu/limit.hpp"
#include "cpu/peers.hpp"
#include "cpu/suite.hpp"
#include "support/id_stream.hpp"
#include "support/tables.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

/// One cell of the grid: its ids, and the batches that they make.
class cell {
 public:
  cell(measurement description, id_stream& stream)
      : result_(std::move(description)), stream_(stream), ids_(run_ids), offsets_(batch_bags + 1), out_(nullptr) {
    for (std::size_t bag = 0; bag <= batch_bags; ++bag) offsets_[bag] = static_cast<std::int64_t>(bag * result_.bag);
    ids_.resize(es::detail::round_up(run_ids, batch_ids()));
    out_.reserve(batch_bags * result_.dim);
  }

  measurement measure(const contender& ours, const std::vector<contender>& peers, const packed_table& our_rows,
                      int rounds) {
    std::vector<contender> field = {ours};
    for (const std::size_t ahead : {0U, 8U, 32U, 96U}) field.push_back(touching(our_rows, ahead));
    const std::size_t first_peer = field.size();
    for (const contender& peer : peers) check_agreement(ours, field.emplace_back(peer));

    std::vector<action> runs;
    runs.reserve(field.size());
    for (const contender& entrant : field) {
      runs.emplace_back([&] {
        for (std::size_t first = 0; first < ids_.size(); first += batch_ids()) entrant.sum(batch(first, false));
      });
    }
    const std::vector<double> times = race(runs, [&] { stream_.fill(ids_); }, rounds);
    const double* best_peer = std::min_element(&times[first_peer], times.data() + times.size());
    const auto rows = static_cast<double>(ids_.size());
    result_.peer = field[static_cast<std::size_t>(best_peer - times.data())].name;
    result_.ours_ns = times[0] / rows;
    result_.peer_ns = *best_peer / rows;
    result_.limit_ns = *std::min_element(&times[1], &times[first_peer]) / rows;
    return result_;
  }

 private:
  [[nodiscard]] std::size_t batch_ids() const { return batch_bags * result_.bag; }

  sum_batch batch(std::size_t first, bool wants_output) {
    return {std::span(ids_).subspan(first, batch_ids()), offsets_, {out_.data(), out_.size()}, wants_output};
  }

  void check_agreement(const contender& ours, const contender& peer) {
    stream_.fill(ids_);
    ours.sum(batch(0, true));
    const std::vector<float> expected(out_.data(), out_.data() + out_.size());
    std::fill_n(out_.data(), out_.size(), NAN);
    peer.sum(batch(0, true));
    // PyTorch rounds its output to the table's 16 bits.
    const float rounding = peer.name == "torch" && result_.precision.ends_with("16") ? 0x1p-8F : 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (std::abs(out_[i] - expected[i]) <= 1e-5F * static_cast<float>(result_.bag) + rounding * std::abs(expected[i]))
        continue;
      throw std::runtime_error(peer.name + " disagrees on " + result_.precision + " at dim " +
                               std::to_string(result_.dim));
    }
  }

  measurement result_;
  id_stream& stream_;
  std::vector<std::int64_t> ids_, offsets_;
  es::detail::buffer<float> out_;
};

/// Remembers where a table put its rows, so that the limit can be measured on them.
class watched_memory : public std::pmr::memory_resource {
 public:
  std::span<std::byte> block;

 private:
  void* do_allocate(std::size_t bytes, std::size_t alignment) override {
    block = {static_cast<std::byte*>(es::huge_page_memory()->allocate(bytes, alignment)), bytes};
    return block.data();
  }
  void do_deallocate(void* start, std::size_t bytes, std::size_t alignment) override {
    es::huge_page_memory()->deallocate(start, bytes, alignment);
  }
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }
};

void measure_cells(const settings& options, measurement description, const contender& ours,
                   const packed_table& our_rows, const packed_table& peer_rows, std::vector<measurement>& results) {
  const std::vector<contender> peers = peers_on(peer_rows);
  for (const std::string& ids : options.ids) {
    id_stream stream(our_rows.rows(), ids == "skewed", results.size());
    for (const std::size_t bag : options.bags) {
      description.name = ids;
      description.bag = bag;
      const auto measure = [&] { return cell(description, stream).measure(ours, peers, our_rows, options.rounds); };
      measurement& result = results.emplace_back(measure());
      std::vector<double> reruns(result.speedup() < 1 ? 5 : 0);
      for (double& speedup : reruns) speedup = measure().speedup();
      result.confirmed_speedup = reruns.empty() ? result.speedup() : median(reruns);
      print(result);
    }
  }
}

template <class P>
void measure_table(const settings& options, std::size_t dim, const std::string& size,
                   std::vector<measurement>& results) {
  const es::matrix_source source = generated_rows<P>(size == "cache" ? cached_table_bytes : large_table_bytes, dim);
  watched_memory memory;
  const es::table<P, es::table_wise, es::cpu> table(source, {}, {.memory = &memory});
  const packed_table our_rows{P::name(), dim, es::encoded_bytes<P>(1, dim),
                              memory.block.first(es::encoded_bytes<P>(source.rows, dim))};

  packed_table peer_rows = our_rows;
  std::shared_ptr<std::byte> peer_bytes;
  if (options.small_pages || has(options.memories, "default")) {
    peer_bytes = peer_memory(our_rows.bytes.size());
    peer_rows.bytes = {peer_bytes.get(), our_rows.bytes.size()};
    source.read(0, peer_rows.bytes);
  }

  const es::cpu_options cpu{.instructions = options.instructions};
  measurement description{.name = "", .precision = P::name(), .dim = dim, .batch = batch_bags, .table = size};
  if (has(options.memories, "same")) {
    const packed_table& shared = options.small_pages ? peer_rows : our_rows;
    const es::table_view<P> view(shared.bytes, dim);
    const auto sum = [&](const sum_batch& batch) {
      es::pool(view, {batch.ids, batch.offsets}, es::sum, batch.out, {}, cpu);
    };
    measure_cells(options, description, {"ours", sum}, shared, shared, results);
  }
  if (has(options.memories, "default")) {
    es::reader reader = table.reader({.cpu = cpu});
    const auto sum = [&](const sum_batch& batch) { reader.pool({batch.ids, batch.offsets}, es::sum, batch.out); };
    description.memory = "default";
    measure_cells(options, description, {"ours", sum}, our_rows, peer_rows, results);
  }
}

}  // namespace

void measure_lookups(const settings& options, std::vector<measurement>& results) {
  for (const std::string& size : options.tables) {
    for (const std::string& precision : options.precisions) {
      for (const std::size_t dim : options.dims) {
        es::with_precision(precision, [&]<class P>(P /*precision*/) { measure_table<P>(options, dim, size, results); });
      }
    }
  }
}

}  // namespace bench
