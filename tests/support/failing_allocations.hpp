// Fails each allocation of a live model's life in turn.
#pragma once

#include "common/temporary_directory.hpp"
#include "support/allocations.hpp"
#include "support/editions.hpp"

namespace testing {

/// Each step that meets the failure must say so, change nothing, and work when it is tried again.
/// Returns whether the life was long enough to meet it.
inline bool survives_a_failure(const std::function<std::size_t(std::size_t)>& arm, std::size_t nth, const auto& where,
                               const es::reader_options& reading = {}) {
  const editions model{.id_count = 24, .groups = 2, .reign = 4, .erases = true};
  const es::tools::temporary_directory folder;
  const es::memory_ledger ledger;
  const es::live_options options{
      .directory = folder.path(), .max_new_ids = 12, .journal_bytes = 0, .loading = {.ledger = ledger}};
  std::optional<es::live_collection<es::fp32>> live;
  std::int64_t version = -1;
  const auto step = [&](const std::function<void()>& work) {
    try {
      arm(nth);
      work();
      nth = arm(0);
      return;
    } catch (const std::bad_alloc&) {
      nth = arm(0);
    } catch (const es::error& failure) {
      nth = arm(0);
      BOOST_TEST_REQUIRE((failure.code() == es::errc::out_of_memory), failure.what());
    }
    if (live) BOOST_TEST_REQUIRE(model.version_in(*live) == version);
    work();
  };

  const auto first = model.tables(es::row_wise()), second = model.tables(es::row_wise(), 4);
  step([&] { live.emplace(first, where, options); });
  for (version = 0; version < 3; ++version) {
    const es::row_update update = model.update(*live, static_cast<std::uint64_t>(version + 1));
    step([&] { live->apply(update); });
  }
  step([&] { live->replan({{"virtual", es::column_wise()}}, where); });
  std::int64_t seen = 0;
  step([&] { seen = model.version_in(*live, reading); });
  live.reset();
  step([&] { live.emplace(first, where, options); });
  BOOST_TEST((seen == 3 && model.version_in(*live) == 3));
  step([&] { live->replace(second, where); });
  BOOST_TEST(model.version_in(*live) == 4);
  live.reset();
  BOOST_TEST(ledger.snapshot().blocks.size() == 0U);
  return nth == 0;
}

}  // namespace testing
