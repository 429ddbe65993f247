// Lookups computed by PyTorch, from the folder that the golden_dir option names, on every placement.
#include <filesystem>

#include "common/any_table.hpp"
#include "common/temporary_directory.hpp"
#include "embshard/embshard.hpp"
#include "embshard/io/safetensors.hpp"
#include "support/back_ends.hpp"

BOOST_AUTO_TEST_SUITE(golden)
using namespace testing;

class golden_case {
 public:
  explicit golden_case(const std::string& path) : file_(path) {}

  void check() const {
    es::with_precision(setting("precision"), [&]<class P>(P /*precision*/) { check_as<P>(); });
  }

 private:
  template <class T>
  [[nodiscard]] std::vector<T> tensor(const std::string& name) const {
    if (!file_.tensors().contains(name)) return {};
    const bytes stored = file_.read(name);
    std::vector<T> values(stored.size() / sizeof(T));
    std::copy(stored.begin(), stored.end(), reinterpret_cast<std::byte*>(values.data()));
    return values;
  }

  [[nodiscard]] ids integers(const std::string& name) const {
    if (file_.tensor(name).dtype == "I64") return tensor<std::int64_t>(name);
    const std::vector<std::int32_t> narrow = tensor<std::int32_t>(name);
    return {narrow.begin(), narrow.end()};
  }

  [[nodiscard]] std::string setting(const std::string& key) const {
    return file_.metadata().contains(key) ? file_.metadata().at(key) : "";
  }

  template <class P>
  void check_as() const {
    es::matrix_source source = file_.matrix("weight");
    bytes packed(es::encoded_bytes<P>(source.rows, source.dim));
    if (setting("quantizer") == "greedy") {
      if constexpr (P::bits < 8) es::quantize<es::greedy<P>>(tensor<float>("weight"), source.dim, packed);
      source = file_.matrix<P>("packed", source.dim);
    } else {
      es::quantize<P>(tensor<float>("weight"), source.dim, packed);
    }
    if (file_.tensors().contains("packed")) BOOST_TEST((packed == file_.read("packed")));

    const floats result = run(on_view(es::table_view<P>(packed, source.dim)), source.dim);
    check_against_pytorch(result, {P::name(), packed, source.rows, source.dim});

    const es::table_shape shape{source.rows, source.dim, es::format_of<P>().granule, 3};  // hbm, cpu and ssd
    std::vector<std::vector<double>> placements = {{0, 1, 0}, {0, 0, 1}, {0, 1, 2}};
    if (es::tools::has_gpu()) placements.insert(placements.end(), {{1, 0, 0}, {1, 1, 1}});
    const es::tools::temporary_directory drive;
    for (const std::vector<double>& shares : placements) {
      for (const es::plan& layout :
           {es::row_wise::by_share(shares).cut(shape), es::column_wise::by_share(shares).cut(shape)}) {
        es::reader reader = es::tools::make_table(source, {P::name(), layout, drive.path()}).reader();
        CHECK_BITS(run(on_reader(reader), source.dim), result);
      }
    }
  }

  [[nodiscard]] floats run(const back_end& lookup, std::size_t dim) const {
    const ids indices = integers("indices");
    const std::vector<std::int32_t> mapping = tensor<std::int32_t>("mapping");
    es::id_rules rules;
    if (!mapping.empty()) rules.pruning = mapping;
    if (!setting("padding_idx").empty()) rules.padding_idx = std::stoll(setting("padding_idx"));
    const std::string pooling = setting("pooling");
    if (pooling == "none") return result_of(lookup, dim, es::bag_batch::fixed(indices, 1), std::nullopt, rules);
    return result_of(lookup, dim, {indices, integers("offsets"), tensor<float>("per_sample_weights")},
                     pooling == "sum"    ? es::sum
                     : pooling == "mean" ? es::mean
                                         : es::max,
                     rules);
  }

  void check_against_pytorch(const floats& result, const reference_table& table) const {
    const floats wanted = tensor<float>("expected");
    if (setting("pooling") == "max" || setting("pooling") == "none") {
      CHECK_BITS(result, wanted);
      return;
    }
    const ids offsets = integers("offsets");
    const floats weights = tensor<float>("per_sample_weights");
    const std::vector<std::int32_t> mapping = tensor<std::int32_t>("mapping");
    std::vector<entry> entries;
    for (const std::int64_t id : integers("indices")) {
      const std::int64_t row = mapping.empty() ? id : mapping[static_cast<std::size_t>(id)];
      entries.push_back({std::to_string(id) == setting("padding_idx") ? entry::padding : row,
                         weights.empty() ? 1 : weights[entries.size()]});
    }
    BOOST_TEST_REQUIRE(result.size() == wanted.size());
    const operation op = setting("pooling") == "sum" ? operation::sum : operation::mean;
    std::size_t too_far = 0;
    for (std::size_t i = 0; i < wanted.size(); ++i) {
      const std::span<const entry> bag(entries.begin() + offsets[i / table.dim],
                                       entries.begin() + offsets[i / table.dim + 1]);
      if (!(std::abs(double{result[i]} - wanted[i]) <= expected(table, bag, op, i % table.dim).tolerance)) ++too_far;
    }
    BOOST_TEST(too_far == 0U);
  }

  es::safetensors_file file_;
};

BOOST_AUTO_TEST_CASE(every_case_agrees_with_pytorch_and_no_placement_changes_a_bit) {
  const char* folder = std::getenv("EMBSHARD_GOLDEN_DIR");
  BOOST_REQUIRE_MESSAGE(folder != nullptr, "EMBSHARD_GOLDEN_DIR must name the folder of cases");
  std::size_t cases = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    if (file.path().extension() != ".safetensors") continue;
    BOOST_TEST_INFO_SCOPE(file.path().filename());
    golden_case(file.path()).check();
    ++cases;
  }
  BOOST_TEST(cases > 0U);
}

BOOST_AUTO_TEST_SUITE_END()
