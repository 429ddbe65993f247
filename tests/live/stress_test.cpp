#include "embshard/embshard.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/stress.hpp"

BOOST_AUTO_TEST_SUITE(live_stress)
using namespace testing;

BOOST_AUTO_TEST_CASE(no_row_is_torn_stale_or_of_another_version) {
  using flaky = es::ssd<flaky_storage>;
  using drive = es::cached<es::cpu, es::ssd<es::direct_file>>;
  const es::tools::temporary_directory folder;
  es::places<es::cpu, flaky, es::cached<es::cpu, flaky>, drive> where;
  where.add<es::cpu>().add<flaky>().add<es::cached<es::cpu, flaky>>({8 << 10}).add<es::cached<es::cpu, flaky>>(
      {1 << 20});
  where.add<drive>({8 << 10, {folder / "shards"}});
  stress(where, folder / "updates", 600).run();
}

BOOST_AUTO_TEST_SUITE_END()
