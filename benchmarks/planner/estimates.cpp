// Each model is planned with speeds that `embshard plan --measure` has just found, and is then served by that plan.
#include <cstdio>
#include <numeric>

#include "cli/measure.hpp"
#include "embshard/storage/direct_file.hpp"
#include "model/shapes.hpp"
#include "planner/suite.hpp"
#include "support/timing.hpp"

namespace bench {
namespace {

struct timed_case {
  std::string name;
  model_shape shape;
  bool is_int4;
  double memory_share = 1;  ///< Of the model's bytes.
  traffic ids = traffic::uniform;
  bool has_sample = false;  ///< Otherwise the planner is told the skew.
};

std::vector<timed_case> timed_cases() {
  std::vector<timed_case> cases;
  for (const bool is_int4 : {true, false}) {
    for (const std::size_t dim : {32U, 512U}) {
      const std::uint64_t row_bytes = is_int4 ? dim / 2 + 4 : dim * 4;
      const auto add = [&](const std::string& name, std::uint64_t bytes, std::size_t bag, double share, traffic ids) {
        const std::string rows = (is_int4 ? "int4 x " : "fp32 x ") + std::to_string(dim) + ", ";
        cases.push_back({rows + name, {{bytes / row_bytes, dim, bag}}, is_int4, share, ids});
      };
      add("200 KB", 200'000, 10, 1, traffic::uniform);
      add("200 KB, bags of 1", 200'000, 1, 1, traffic::uniform);
      add("4 MB", 4'000'000, 10, 1, traffic::uniform);
      add("400 MB", 400'000'000, 10, 1, traffic::uniform);
      add("400 MB, skewed", 400'000'000, 10, 1, traffic::skewed);
      add("on the drive", 100'000'000, 10, 0, traffic::uniform);
      add("on the drive, skewed", 100'000'000, 10, 0, traffic::skewed);
      add("cached, skewed", 100'000'000, 10, 0.02, traffic::skewed);
    }
  }
  cases.push_back({"400 narrow tables", narrow_shape(), true});
  cases.push_back({"DLRM", dlrm_shape(1'000'000), true});
  cases.push_back({"DLRM, skewed", dlrm_shape(1'000'000), true, 1, traffic::skewed, true});
  cases.push_back({"DLRM, a quarter in memory", dlrm_shape(1'000'000), true, 0.25});
  cases.push_back({"DLRM, cached by its skew", dlrm_shape(1'000'000), true, 0.05, traffic::skewed});
  cases.push_back({"DLRM, cached by a sample", dlrm_shape(1'000'000), true, 0.05, traffic::skewed, true});
  return cases;
}

es::model_spec spec_of(const timed_case& timed, std::vector<es::device_spec> devices) {
  es::model_spec model{{}, std::move(devices)};
  std::mt19937_64 random(2);
  double bytes = 0;
  for (const feature_shape& each : timed.shape) {
    es::table_spec spec{dlrm::name_of(model.tables.size()), each.rows, each.dim,
                        timed.is_int4 ? es::format_of<es::int4>() : es::format_of<es::fp32>(),
                        static_cast<double>(each.bag)};
    spec.skew = timed.ids == traffic::skewed ? 1 : 0;
    spec.sample.resize(timed.has_sample ? 20'000 * each.bag : 0);
    for (std::int64_t& id : spec.sample) id = static_cast<std::int64_t>(skewed_row(each.rows, random));
    bytes += static_cast<double>(each.rows * spec.format.size(each.dim).total());
    model.tables.push_back(std::move(spec));
  }
  model.devices[0].capacity = static_cast<std::uint64_t>(bytes * timed.memory_share);
  return model;
}

/// The estimates are of a model that has been in service for a while, so its caches are filled first.
void warm(const es::collection_lease& served, const timed_case& timed, const es::model_plan& planned) {
  std::mt19937_64 random(3);
  for (std::size_t table = 0; table < timed.shape.size(); ++table) {
    const std::size_t bytes = planned.tables[table].layout.shards.back().cache_bytes;
    const feature_shape& shape = timed.shape[table];
    es::reader reader = served.tables()[table].table.reader();
    std::vector<std::int64_t> ids(4000);
    std::vector<float> out(shape.dim);
    for (std::size_t i = 0; i < 8 * bytes / (timed.is_int4 ? shape.dim / 2 : shape.dim * 4); i += ids.size()) {
      for (std::int64_t& id : ids) id = static_cast<std::int64_t>(skewed_row(shape.rows, random));
      reader.pool(es::bag_batch::fixed(ids, ids.size()), es::sum, out);
    }
  }
}

/// The median of the mean times of short runs, since a mean counts the batches that miss a cache and a median does not.
double served_ns(const es::collection_lease& served, const timed_case& timed, std::size_t samples) {
  es::collection_reader reader = served.reader();
  model_batch batch(timed.shape, samples, timed.ids, 10 + samples);  // Ids that no cache has seen in this order.
  std::vector<float> out(batch.output_size());
  std::vector<double> means;
  for (const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(300);
       means.size() < 7 || std::chrono::steady_clock::now() < end;) {
    double total = 0;
    int count = 0;
    for (; count < 50 && total < 500'000; ++count) {
      batch.draw();
      const es::keyed_batch view = batch.view();
      total += nanoseconds_of([&] { reader.pool(view, out); });
    }
    means.push_back(total / count);
  }
  return median(means);
}

}  // namespace

void compare_estimates(const std::string& folder, results& list) {
  const std::vector<es::device_spec> assumed = {
      {"memory", "cpu", std::uint64_t{1} << 40},
      {.name = "drive", .tier = "ssd", .capacity = std::uint64_t{1} << 40, .path = folder}};
  std::vector<es::device_spec> measured = assumed;
  for (es::device_spec& device : measured) es::tools::measure(device, 0);

  std::printf(
      "Batches of 1, 32 and 512 samples: their time in us, and the estimate over it, with measured speeds and\n"
      "(in brackets) with assumed ones\n");
  for (const timed_case& timed : timed_cases()) {
    es::model_spec model = spec_of(timed, measured), unmeasured = spec_of(timed, assumed);
    std::printf("  %-34s", timed.name.c_str());
    std::optional<es::collection_lease> served;
    std::vector<es::plan> served_by;
    for (const std::size_t samples : {1U, 32U, 512U}) {
      model.batch_size = unmeasured.batch_size = samples;
      const es::model_plan planned = es::plan_model(model);
      const auto is_served = [](const es::table_plan& cut, const es::plan& old) {
        return cut.layout.shards == old.shards;
      };
      if (!std::equal(planned.tables.begin(), planned.tables.end(), served_by.begin(), served_by.end(), is_served)) {
        served.reset();
        served = es::collection<es::int4, es::fp32>(
            es::with_plan(timed.is_int4 ? tables_of<es::int4>(timed.shape) : tables_of<es::fp32>(timed.shape), planned),
            es::places<es::cpu, es::ssd<es::direct_file>>(planned.devices));
        warm(*served, timed, planned);
        served_by.clear();
        for (const es::table_plan& cut : planned.tables) served_by.push_back(cut.layout);
      }
      const double time = served_ns(*served, timed, samples), guess = es::plan_model(unmeasured).batch_ns;
      std::printf(" %9.1f %4.2f (%4.2f)", time / 1e3, planned.batch_ns / time, guess / time);
      list.push_back({{"case", timed.name},
                      {"batch", samples},
                      {"ours_ns", time},
                      {"estimated_ns", planned.batch_ns},
                      {"assumed_ns", guess}});
    }
    std::puts("");
  }
}

}  // namespace bench
