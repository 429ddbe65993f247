// Models in host memory, on one thread and on two, beside FBGEMM and a flat loop.
#include <cstdio>
#include <cstring>
#include <map>
#include <optional>
#include <stdexcept>

#include "model/flat_loop.hpp"
#include "model/header_only.hpp"
#include "model/peers.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

using contenders = std::map<std::string, action>;

/// The time of each batch, for each contender. They take turns of about a million ids or 400 batches, on fresh ids.
std::map<std::string, std::vector<double>> latencies(const contenders& all, model_batch& batch,
                                                     const settings& options) {
  std::map<std::string, std::vector<double>> times;
  std::vector<const contenders::value_type*> order;
  for (const auto& each : all) order.push_back(&each);
  std::mt19937_64 random(1);
  const std::size_t calls = std::clamp<std::size_t>(1'000'000 / (batch.ids.size() + 1), 2, 400),
                    unmeasured = calls / 5 + 1;
  for (int round = 0; round < options.rounds; ++round) {
    std::shuffle(order.begin(), order.end(), random);
    for (const auto* each : order) {
      for (std::size_t call = 0; call < unmeasured + calls; ++call) {
        batch.draw();
        const double time = nanoseconds_of(each->second);
        if (call >= unmeasured) times[each->first].push_back(time);
      }
    }
  }
  return times;
}

/// A copy of the tables in one block of huge pages, for the two yardsticks.
class plain_model {
 public:
  explicit plain_model(const std::vector<es::table_config>& configs) : bytes_(nullptr) {
    const auto row_bytes = [](const es::matrix_source& source) { return source.format.size(source.dim).total(); };
    std::size_t total = 0;
    for (const es::table_config& each : configs)
      total += es::detail::round_up(each.source.rows * row_bytes(each.source), 64);
    bytes_.reserve(total);
    std::byte* next = bytes_.data();
    for (const es::table_config& each : configs) {
      const es::matrix_source& source = each.source;
      source.read(0, {next, source.rows * row_bytes(source)});
      tables_.push_back({next, source.rows, source.dim, row_bytes(source), std::exchange(width_, width_ + source.dim)});
      next += es::detail::round_up(source.rows * row_bytes(source), 64);
    }
  }

  void run_flat(const model_batch& batch, std::vector<float>& out, std::size_t step,
                es::executor_ref threads = {}) const {
    const std::size_t samples = batch.samples(),
                      tasks = threads.concurrency() == 1 ? 1 : std::min<std::size_t>(samples, 8);
    threads.run(tasks, [&](std::size_t task) {
      thread_local std::vector<const std::byte*> list(1 << 16);
      flat_loop(tables_, {batch.ids.data(), batch.offsets.data(), samples, width_, out.data()}, samples * task / tasks,
                samples * (task + 1) / tasks, step, list);
    });
  }

  /// The limit that memory sets: it reads both ends and the middle of each row, then writes the output in order.
  void touch(const model_batch& batch, std::vector<float>& out) const {
    constexpr std::size_t ahead = 64;
    const std::byte* pending[ahead];
    std::fill_n(pending, ahead, bytes_.data());
    std::byte seen{};
    std::size_t position = 0, bag = 0;
    for (const flat_table& table : tables_) {
      const std::size_t bytes = table.row_bytes;
      for (const auto end = static_cast<std::size_t>(batch.offsets[bag += batch.samples()]); position < end;
           ++position) {
        const std::byte* row = table.bytes + static_cast<std::size_t>(batch.ids[position]) * bytes;
        for (const std::size_t offset : {std::size_t{0}, bytes / 2, bytes - 1}) __builtin_prefetch(row + offset);
        const std::byte* earlier = std::exchange(pending[position % ahead], row);
        seen ^= earlier[0] ^ earlier[bytes / 2] ^ earlier[bytes - 1];
      }
    }
    for (const std::byte* row : pending) seen ^= row[0];
    std::memset(out.data(), static_cast<int>(seen), out.size() * sizeof(float));
  }

 private:
  es::detail::buffer<std::byte> bytes_;
  std::vector<flat_table> tables_;
  std::size_t width_ = 0;
};

/// One model in one precision, as each contender holds it.
template <class P>
class arena {
 public:
  arena(std::string name, model_shape shape, std::string precision, const settings& options)
      : name_(std::move(name)), precision_(std::move(precision)), shape_(std::move(shape)), options_(options) {
    if (name_ != "dlrm") return;
    std::vector<es::table_config> cut = tables_;
    for (std::size_t table = 0; table < cut.size(); ++table) {
      if (dlrm::full_rows[table] > 1'000'000) cut[table].sharding = es::row_wise::even(8);
    }
    sharded_ = es::collection<P>(cut).reader();
  }

  void race(std::size_t samples, traffic kind, results& list) {
    model_batch batch(shape_, samples, kind);
    std::vector<float> out(batch.output_size());
    contenders all = {{"ours", [&] { one_.pool(batch.view(), out); }}, {"fbgemm", [&] { fbgemm_(batch, 1, {}); }}};
    if (has_flat_) {
      for (const std::size_t step : {1U, 4U, 16U})
        all["flat" + std::to_string(step)] = [&, step] { plain_.run_flat(batch, out, step); };
    }
    if (samples >= 128) {
      all["ours2"] = [&] { two_.pool(batch.view(), out); };
      if (has_flat_) all["flat_two"] = [&] { plain_.run_flat(batch, out, 1, threads_); };
    }
    if (sharded_ && kind == traffic::uniform) all["sharded"] = [&] { sharded_->pool(batch.view(), out); };
    check(all, batch, out);
    if (samples >= 128) all["fbgemm2"] = [&] { fbgemm_(batch, 2, {}); };
    if (all.contains("sharded")) all["limit"] = [&] { plain_.touch(batch, out); };
    report(latencies(all, batch, options_), samples, kind, list);
  }

 private:
  void check(const contenders& all, model_batch& batch, std::vector<float>& out) {
    std::vector<float> ours = out;
    one_.pool(batch.view(), ours);
    for (const auto& [name, run] : all) {
      std::fill(out.begin(), out.end(), NAN);
      name == "fbgemm" ? fbgemm_(batch, 1, out) : run();
      const auto agree = [is_peer = name == "fbgemm"](float a, float b) {
        return is_peer ? std::abs(a - b) < 1e-3F : a == b;
      };
      if (!std::equal(ours.begin(), ours.end(), out.begin(), agree))
        throw std::runtime_error("the output of " + name + " differs");
    }
  }

  void report(const std::map<std::string, std::vector<double>>& times, std::size_t samples, traffic kind,
              results& list) const {
    const auto at = [&](const char* name, double share = 0.5) {
      return times.contains(name) ? quantile(times.at(name), share) : NAN;
    };
    const std::string name = name_ + (kind == traffic::uniform ? "" : kind == traffic::skewed ? "_skewed" : "_ragged");
    const char* best_flat =
        std::min({"flat1", "flat4", "flat16"}, [&](const char* a, const char* b) { return at(a) < at(b); });
    const double ours = at("ours"), flat = at(best_flat);
    std::printf("  %-13s %s %5zu %9.1f %9.1f", name.c_str(), precision_.c_str(), samples, ours / 1e3,
                at("ours", 0.99) / 1e3);
    for (const double ratio : {at("fbgemm") / ours, at("fbgemm") / at("limit"), ours / flat, at("sharded") / ours,
                               ours / at("ours2"), at("flat1") / at("flat_two"), at("fbgemm2") / at("ours2")})
      std::isnan(ratio) ? std::printf(" %8s", "") : std::printf(" %8.2f", ratio);
    std::printf("\n");

    const auto add = [&](const std::string& label, const char* peer, const char* own, const char* other, int threads) {
      if (!times.contains(own) || !times.contains(other)) return;
      list.push_back(entry(label, peer, precision_, samples));
      list.back().update({{"ours_ns", at(own)},
                          {"peer_ns", at(other)},
                          {"threads", threads},
                          {"dim", shape_[0].dim},
                          {"ours_p99_ns", at(own, 0.99)},
                          {"peer_p99_ns", at(other, 0.99)}});
    };
    add(name, "fbgemm", "ours", "fbgemm", 1);
    if (times.contains("limit")) list.back()["limit_ns"] = at("limit");
    add(name + "_8_shards", "unsharded", "sharded", "ours", 1);
    add(name + "_flat", "flat loop", "ours", best_flat, 1);
    add(name + "_two_threads", "fbgemm", "ours2", "fbgemm2", 2);
    add(name + "_flat_two_threads", "flat loop", "ours2", "flat_two", 2);
  }

  std::string name_, precision_;
  model_shape shape_;
  const settings& options_;
  bool has_flat_ = std::same_as<P, es::int4> && has_flat_loop();
  es::thread_pool threads_{2};
  std::vector<es::table_config> tables_ = tables_of<P>(shape_);
  batched_peer fbgemm_ = load_fbgemm(options_.peer_library, tables_);
  es::collection<P> model_{tables_};
  es::collection_reader one_ = model_.reader(), two_ = model_.reader({.reader = {.cpu = {threads_}}});
  std::optional<es::collection_reader> sharded_;
  plain_model plain_{tables_};
};

template <class P>
void race_all(const std::string& name, const std::string& precision, const settings& options, results& list) {
  arena<P> model(name, name == "dlrm" ? dlrm_shape(options.row_limit) : narrow_shape(), precision, options);
  const std::vector<std::size_t> sizes =
      name == "dlrm" ? std::vector<std::size_t>{1, 16, 64, 128, 2048} : std::vector<std::size_t>{1, 16, 128, 1024};
  for (const std::size_t samples : sizes) model.race(samples, traffic::uniform, list);
  for (const traffic kind : {traffic::skewed, traffic::ragged}) {
    for (const std::size_t samples : {1U, 128U}) model.race(samples, kind, list);
  }
}

template <class P>
void compare_modes(const settings& options, const std::string& precision, results& list) {
  const model_shape shape = dlrm_shape(options.row_limit);
  es::collection_reader compiled = es::collection<P>(tables_of<P>(shape)).reader();
  const pooling_model header_only = header_only_dlrm(P::name(), options.row_limit);
  for (const std::size_t samples : {1U, 64U, 2048U}) {
    model_batch batch(shape, samples);
    std::vector<float> ours(batch.output_size()), theirs = ours;
    // Both write to one buffer while they are timed, since its alignment matters.
    const auto times = latencies({{"compiled", [&] { compiled.pool(batch.view(), ours); }},
                                  {"headers", [&] { header_only(batch.keys, batch.ids, batch.offsets, ours); }}},
                                 batch, options);
    compiled.pool(batch.view(), ours);
    header_only(batch.keys, batch.ids, batch.offsets, theirs);
    if (std::memcmp(ours.data(), theirs.data(), ours.size() * sizeof(float)) != 0)
      throw std::runtime_error("the compiled library and the headers give other bits");

    const double own = median(times.at("compiled")), other = median(times.at("headers"));
    std::printf("  %s %5zu %10.1f %11.1f %+9.1f%%\n", precision.c_str(), samples, own / 1e3, other / 1e3,
                100 * (own / other - 1));
    list.push_back(entry("dlrm_compiled", "header_only", precision, samples));
    list.back().update({{"ours_ns", own}, {"peer_ns", other}});
  }
}

}  // namespace

void measure_tight(const settings& options, results& list) {
  const model_shape shape = dlrm_shape(options.row_limit);
  const std::vector<es::table_config> plain = tables_of<es::int4>(shape), tight = tables_of<es::int4_tight>(shape);
  std::vector<es::table_config> mixed;
  for (std::size_t table = 0; table < shape.size(); ++table) {
    es::table_config& added = mixed.emplace_back(shape[table].rows >= 100'000 ? tight[table] : plain[table]);
    added.precision = added.source.format.name;
  }
  const batched_peer fbgemm = load_fbgemm(options.peer_library, plain);
  es::collection_reader as_plain = es::collection<es::int4>(plain).reader();
  es::collection_reader as_mixed = es::collection<es::int4, es::int4_tight>(mixed).reader();

  std::printf("\nDLRM with tight INT4 rows in its tables of 100,000 rows or more\n");
  std::printf("  batch us a batch over our INT4 over FBGEMM's\n");
  for (const std::size_t samples : {1U, 64U, 2048U}) {
    model_batch batch(shape, samples);
    std::vector<float> out(batch.output_size()), theirs = out;
    as_mixed.pool(batch.view(), out);
    fbgemm(batch, 1, theirs);
    // Both quantize the same values, from -1 to 1, with errors of up to a step of 2/15 for each of up to 100 ids.
    if (!std::equal(out.begin(), out.end(), theirs.begin(), [](float a, float b) { return std::abs(a - b) < 4; }))
      throw std::runtime_error("the sums of tight rows are far from FBGEMM's");
    const auto times = latencies({{"tight", [&] { as_mixed.pool(batch.view(), out); }},
                                  {"int4", [&] { as_plain.pool(batch.view(), out); }},
                                  {"fbgemm", [&] { fbgemm(batch, 1, {}); }}},
                                 batch, options);
    const double own = median(times.at("tight"));
    std::printf("  %5zu %10.1f %13.2f %13.2f\n", samples, own / 1e3, median(times.at("int4")) / own,
                median(times.at("fbgemm")) / own);
    for (const char* peer : {"fbgemm", "int4"}) {
      list.push_back(entry("dlrm", peer, "int4_tight", samples));
      list.back().update({{"ours_ns", own}, {"peer_ns", median(times.at(peer))}, {"dim", dlrm::dim}});
    }
  }
}

void measure_modes(const settings& options, results& list) {
  std::printf("\nDLRM through the compiled library and header-only, with the same bits, us a batch\n");
  std::printf("       batch   compiled header-only difference\n");
  compare_modes<es::int4>(options, "int4", list);
  compare_modes<es::int8_half>(options, "int8", list);
}

void measure_in_memory(const std::string& model, const settings& options, results& list) {
  std::printf("\n%26s %19s %17s %17s %17s %8s\n", "", "us a batch", "speed over FBGEMM", "time over",
              "gain from 2 threads", "on two");
  std::printf("%26s %9s %9s %8s %8s %8s %8s %8s %8s %8s\n", "batch", "p50", "p99", "ours", "limit", "flat", "8 shards",
              "ours", "flat", "FBGEMM");
  race_all<es::int4>(model, "int4", options, list);
  race_all<es::int8_half>(model, "int8", options, list);
}

}  // namespace bench
