#include "embshard/io/collection_file.hpp"
#include "embshard/io/plan_file.hpp"
#include "embshard/open.hpp"
#include "io/model_folder.hpp"
#include "support/numbered_rows.hpp"
#include "support/random_model.hpp"

BOOST_AUTO_TEST_SUITE(open_budget)
using namespace testing;
using namespace testing::checkpoints;

/// A table of 4 MiB and one of 4 KiB.
struct two_tables : model_folder {
  const numbered large{16}, small{16, 0.5};
  const std::string file = *this / "model.safetensors";

  two_tables() { save_edition(large); }

  void save_edition(const numbered& values) {
    save("model.safetensors",
         {f32("large", {65536, 16}, values.rows(run_of(0, 65536))), f32("small", {64, 16}, small.rows(run_of(0, 64)))});
  }
};

std::size_t held_for_rows(const es::model& opened) {
  return opened.ledger().snapshot().bytes([](const es::memory_holder& holder) {
    return holder.kind == es::memory_kind::host && holder.role <= es::memory_role::cache;
  });
}

BOOST_FIXTURE_TEST_CASE(with_no_budget_a_small_model_is_in_memory, two_tables) {
  const es::model opened = es::open(file);
  es::reader reader = opened["large"].reader();
  BOOST_TEST(large.check(reader, run_of(0, 100, 650)) == 0U);
  BOOST_TEST(to_string(opened).starts_with("large: 65536 x 16 as fp32; 4 MiB in RAM\n"), to_string(opened));
  BOOST_TEST(to_string(opened).find("No budget") != std::string::npos);
}

BOOST_FIXTURE_TEST_CASE(what_does_not_fit_is_read_in_place_through_a_cache, two_tables) {
  const es::model opened = es::open(file, {.ram = "1 MiB", .ssd = *this / "unused"});
  es::reader reader = opened["large"].reader(), other = opened["small"].reader();
  const ids hot = run_of(7, 100, 650);
  BOOST_TEST(large.check(reader, hot) == hot.size());
  large.check(reader, hot);
  BOOST_TEST(large.check(reader, hot) == 0U);
  BOOST_TEST(small.check(other, run_of(0, 64)) == 0U);
  BOOST_TEST((held_for_rows(opened) <= 1U << 20 && held_for_rows(opened) > 1U << 19), held_for_rows(opened));
  BOOST_TEST(!std::filesystem::exists(*this / "unused"));
  BOOST_TEST(to_string(opened).find("; 4 MiB read in place, with a cache") != std::string::npos, to_string(opened));
}

BOOST_FIXTURE_TEST_CASE(a_budget_of_nothing_leaves_all_in_place, two_tables) {
  const es::model opened = es::open(file, {.ram = 0});
  es::reader reader = opened["small"].reader();
  BOOST_TEST(small.check(reader, {1, 63}) == 2U);
  BOOST_TEST(held_for_rows(opened) == 0U);
}

BOOST_FIXTURE_TEST_CASE(another_precision_needs_a_directory_whose_files_follow_the_source, two_tables) {
  CHECK_FAILS(es::open(file, {.ram = "100KB", .precision = "bf16"}), bad_plan, "does not fit", "`ssd`");
  const es::open_options options{.ram = "100KB", .ssd = *this / "shards", .precision = "bf16"};
  const auto check_edition = [&, this](const numbered& values) {
    const ids listed = run_of(3, 50, 1300);
    floats out(listed.size() * 16), expected = values.rows(listed);
    for (float& value : expected) value = static_cast<float>(es::bfloat16(value));
    BOOST_TEST(es::open(file, options)["large"].reader().gather(listed, out).rows_fetched != 0U);
    CHECK_BITS(out, expected);
  };
  check_edition(large);
  const std::string shard = options.ssd + "/" + files_in(options.ssd)[0];
  std::filesystem::create_hard_link(shard, *this / "first");
  check_edition(large);
  BOOST_TEST(std::filesystem::equivalent(shard, *this / "first"));
  save_edition({16, 1e6});
  check_edition({16, 1e6});
}

BOOST_FIXTURE_TEST_CASE(rows_can_be_copied_to_a_faster_drive, two_tables) {
  es::reader reader = es::open(file, {.ram = 0, .ssd = *this / "fast", .reads_in_place = false})["large"].reader();
  std::filesystem::permissions(file, std::filesystem::perms::owner_all);
  std::filesystem::resize_file(file, 0);
  large.check(reader, {0, 65535});
}

BOOST_FIXTURE_TEST_CASE(a_saved_plan_gives_the_same_model, two_tables) {
  const es::model first = es::open(file, {.ram = "1MiB"});
  es::save_plan(first.plan(), *this / "plan.json");
  const es::model again = es::open(file, {.plan = *this / "plan.json"});
  es::reader reader = again["large"].reader();
  BOOST_TEST(large.check(reader, {9, 60000}) == 2U);
  BOOST_TEST(held_for_rows(again) == held_for_rows(first));
  es::save_plan(es::open(file, {.tensors = {"small"}}).plan(), *this / "part.json");
  CHECK_FAILS(es::open(file, {.plan = *this / "part.json"}), bad_plan, "1 of", "`tensors`");
  CHECK_FAILS(es::open(file, {.ram = 1, .plan = *this / "plan.json"}), invalid_argument, "no budget");
}

BOOST_FIXTURE_TEST_CASE(wrong_options_are_named, two_tables) {
  CHECK_FAILS(es::open(file, {.ram = "16G"}), invalid_argument, "'16G' is no size");
  CHECK_FAILS(es::open(file, {.ssd = file}), io, "is a file");
  CHECK_FAILS(es::open(file, {.ram = -1}), invalid_argument, "negative");
  CHECK_FAILS(es::open(file, {.hbm = "1GiB"}), unsupported, "without CUDA");
  CHECK_FAILS(es::open(file, {.precision = "int3"}), unsupported, "'int3'", "int4");
  CHECK_FAILS(es::open(file, {.precision = "gguf_q4_0"}), invalid_argument, "only read");
  CHECK_FAILS(es::open(file, {.tensors = {"small", "small"}}), invalid_argument, "two tables");
  CHECK_FAILS(es::open<es::int4>(file), unsupported, "'fp32' is none of int4");
  CHECK_FAILS(es::open(file).live(), unsupported, "no updates");
}

BOOST_FIXTURE_TEST_CASE(a_live_model_keeps_its_updates_under_another_budget, two_tables) {
  const es::live_options live{.directory = *this / "updates"};
  const numbered newer{16, 0.25};
  const ids changed = {5, 60000};
  {
    const es::model opened = es::open(file, {.ram = "1MiB", .live = live});
    es::reader reader = opened["large"].reader();
    large.check(reader, changed);
    BOOST_TEST(opened.live().apply(opened.live().begin_update().set("large", changed, newer.rows(changed))) == 1U);
    newer.check(reader, changed);
  }
  es::reader reader = es::open(file, {.live = live})["large"].reader();
  newer.check(reader, changed);
  large.check(reader, {6});
}

BOOST_AUTO_TEST_CASE(added_rows_do_not_pass_the_budget) {
  const es::tools::temporary_directory folder;
  const numbered values{256};
  es::save_collection({{es::virtual_matrix(values.source(2), ids{0, 1})}}, folder / "saved");
  const es::open_options options{.ram = "1MiB", .live = es::live_options{.directory = folder / "updates"}};
  const ids added = run_of(2, 4000);
  for (const bool is_restart : {false, true}) {
    const es::model opened = es::open(folder / "saved", options);
    if (!is_restart) opened.live().apply(opened.live().begin_update().set("t", added, values.rows(added)));
    BOOST_TEST(opened.ledger().snapshot().bytes(es::memory_kind::host) < 1U << 20);
    es::reader reader = opened.table().reader();
    values.check(reader, {1, 2, 4001});
  }
}

BOOST_AUTO_TEST_CASE(any_saved_model_is_the_same_under_any_budget) {
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    const es::tools::temporary_directory folder;
    dice random(seed + 2000);
    const random_model model(random, 1);
    es::save_collection(with_model_precisions<es::collection>(model.tables()), folder.path());
    std::uint64_t for_ids = 0;
    for (const es::table_config& table : model.tables()) for_ids += table.source.ids ? 24 * table.source.rows + 64 : 0;
    if (for_ids != 0) CHECK_FAILS(es::open(folder.path(), {.ram = 0}), bad_plan, "id maps");
    for (const unsigned budget : {0U, 3000U, 20'000U, 1U << 30}) {
      es::collection_reader reader = es::open(folder.path(), {.ram = for_ids + budget}).reader();
      model.check(model.batch(random), on_collection(reader));
    }
  }
}

BOOST_AUTO_TEST_CASE(a_thousand_tables_share_a_budget) {
  model_folder folder;
  std::vector<tensor> tensors;
  tensors.reserve(1000);
  for (int i = 0; i < 1000; ++i)
    tensors.push_back(f32("t" + std::to_string(i), {256, 4}, numbered{4, static_cast<float>(i)}.rows(run_of(0, 256))));
  folder.save("model.safetensors", tensors);
  const es::model opened = es::open(folder.path(), {.ram = "1MiB"});
  BOOST_TEST(opened.tables().size() == 1000U);
  BOOST_TEST(held_for_rows(opened) <= 1U << 20);
  for (int i = 0; i < 1000; i += 37) {
    es::reader reader = opened["t" + std::to_string(i)].reader();
    numbered{4, static_cast<float>(i)}.check(reader, {0, 255});
  }
}

BOOST_AUTO_TEST_SUITE_END()
