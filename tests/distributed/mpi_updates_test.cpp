#include <sys/resource.h>

#include <csignal>

#include "common/temporary_directory.hpp"
#include "distributed/world.hpp"
#include "embshard/distributed/live_mpi_collection.hpp"
#include "embshard/live/live_collection.hpp"
#include "embshard/storage/direct_file.hpp"
#include "support/editions.hpp"
#include "support/version1_writer.hpp"

BOOST_AUTO_TEST_SUITE(updates)
using namespace testing;

using live = es::live_mpi_collection<es::fp32, es::int4>;

struct trained_world : world {
  const editions model{.id_count = 120, .groups = 3};
  es::tools::temporary_directory folder;
  es::live_options options{.directory = folder.path()};
  std::string own_directory = folder / ("rank-" + std::to_string(rank));

  /// Each rank has two columns of all rows, in turn.
  std::uint64_t train(live& tables) const {
    const std::uint64_t version = tables.version() + 1;
    const ids listed = model.every(3, static_cast<std::int64_t>(version % 3));
    const floats whole = model.rows(listed, version, false);
    es::mpi_update update = tables.begin_update();
    for (const char* name : {"dense", "virtual"}) {
      const es::weight_route route = tables.route_from(name, es::column_wise::even(4).cut({120, 8}));
      for (std::size_t piece = rank; piece < 4; piece += ranks) {
        floats own;
        for (std::size_t i = 0; i < listed.size(); ++i)
          own.insert(own.end(), {whole[8 * i + 2 * piece], whole[8 * i + 2 * piece + 1]});
        update.set(route, piece, listed, own);
      }
    }
    return tables.apply(update);
  }

  void check(live& tables, std::uint64_t version) const {
    const std::vector<std::string> both_keys = {"dense", "virtual"};
    ids twice = model.every(1);
    floats expected = model.rows(twice, version, false), out(2 * expected.size(), NAN);
    for (const std::int64_t id : model.every(1)) twice.push_back(id), model.append_row(expected, id, version, true);
    BOOST_TEST(tables.gather({both_keys, twice, ids{120, 120}}, out).version == version);
    CHECK_BITS(out, expected);
  }
};

BOOST_FIXTURE_TEST_CASE(the_ranks_start_at_the_version_of_their_tables, trained_world) {
  std::vector<es::table_config> sources = model.tables(es::row_wise(), 256);
  for (es::table_config& table : sources) table.revision.version = 256;
  for (std::uint64_t opening = 0; opening < 3; ++opening) {
    live tables(MPI_COMM_WORLD, sources, a_drive_each(), options);
    check(tables, 256 + opening / 2);
    if (opening == 1) train(tables);
  }
}

BOOST_FIXTURE_TEST_CASE(an_erase_reaches_the_owner_and_outlasts_a_restart, trained_world) {
  const std::vector<std::string> key = {"virtual"};
  for (int opening = 0; opening < 2; ++opening) {
    live tables(MPI_COMM_WORLD, model.tables(es::row_wise()), a_drive_each(), options, {.outputs = key});
    es::mpi_update update = tables.begin_update();
    CHECK_FAILS(update.erase("dense", ids{1}), unsupported, "not virtual");
    CHECK_FAILS(update.erase("virtual", ids{2, 120}), bad_id, "id 120");
    if (rank == 0) update.erase("virtual", ids{0, 118}).set("virtual", ids{119}, model.rows({119}, 0, false));
    if (opening == 0) tables.apply(update);
    floats out(4 * editions::dim), expected(2 * editions::dim);
    BOOST_TEST(tables.gather({key, ids{0, 118, 119, 2}, ids{4}}, out).missing == 2U);
    for (const std::int64_t id : {119, 2}) model.append_row(expected, id, 0, false);
    CHECK_BITS(out, expected);
  }
  options.time_to_live = {{"virtual", std::chrono::hours(1)}};
  CHECK_FAILS(live(MPI_COMM_WORLD, model.tables(es::row_wise()), a_drive_each(), options), unsupported, "expire");
}

BOOST_FIXTURE_TEST_CASE(a_table_over_all_ids_is_read_from_every_rank_and_takes_no_updates, trained_world) {
  const auto config = [](const ids& row_ids, const es::any_sharding& cut) {
    return std::vector<es::table_config>{{es::virtual_matrix(numbered{2, 1}.source(4), row_ids), {}, {}, cut}};
  };
  for (const es::any_sharding& cut : std::vector<es::any_sharding>{es::row_wise(), es::table_wise{}}) {
    live tables(MPI_COMM_WORLD, config({-1, INT64_MIN, 0, 9}, cut), a_drive_each());
    floats out(8);
    BOOST_TEST(tables.gather({keys, ids{9, 1, INT64_MIN, -1}, ids{4}}, out).missing == 1U);
    CHECK_BITS(out, {7, 8, 0, 0, 3, 4, 1, 2});
    CHECK_FAILS(tables.begin_update().set("t", ids{0}, floats(2)), unsupported, "any 64-bit id");
    CHECK_FAILS(tables.begin_update().erase("t", ids{0}), unsupported, "any 64-bit id");
  }
  if (ranks > 1)
    CHECK_FAILS(live(MPI_COMM_WORLD, config({1, 2, 3, rank == 0 ? 4 : 5}, {}), a_drive_each()), bad_plan,
                "same tables");
}

BOOST_FIXTURE_TEST_CASE(a_trainers_columns_reach_every_plan_and_outlast_it, trained_world) {
  es::plan copies;
  for (std::size_t host = 0; host < ranks; ++host) copies.shards.push_back({{0, 120}, {0, 8}, host, host});
  for (const es::any_sharding& cut :
       std::vector<es::any_sharding>{es::row_wise(), es::column_wise(), es::table_wise{ranks - 1}, copies}) {
    std::optional<live> tables;
    for (std::uint64_t version = 0; version < 4; ++version) {
      if (version % 2 == 0) tables.emplace(MPI_COMM_WORLD, model.tables(cut), a_drive_each(), options);
      check(*tables, version);
      BOOST_TEST(train(*tables) == version + 1);
    }
    tables.reset();
    std::filesystem::remove_all(own_directory);
  }
}

BOOST_FIXTURE_TEST_CASE(rows_go_only_to_their_owner_who_quantizes_them, trained_world) {
  es::table_config table = ten_rows_each();
  table.precision = "int4";
  live tables(MPI_COMM_WORLD, {table}, a_drive_each(), options);
  es::mpi_update update = tables.begin_update();
  const std::size_t next = (rank + 1) % ranks;
  const ids own = {static_cast<std::int64_t>(10 * next)};
  update.set("t", own, floats{-15, 30});
  CHECK_FAILS(update.set("t", ids{0, -1}, floats(4)), bad_id, "id -1");
  for (std::size_t peer = 0; peer < ranks; ++peer) BOOST_TEST((update.bytes_for(peer) != 0) == (peer == next));
  tables.apply(update, 5);

  es::mpi_update bad = tables.begin_update().set("t", own, floats{1, rank == 0 ? NAN : 2});
  CHECK_FAILS(tables.apply(bad), bad_value, "rank ");
  if (ranks > 1) CHECK_FAILS(tables.apply(tables.begin_update(), 6 + rank), invalid_argument, "different versions");
  floats out(2);
  BOOST_TEST(tables.pool({keys, own, ids{1}}, out).version == 5U);
  CHECK_BITS(out, {-15, 30});
}

BOOST_FIXTURE_TEST_CASE(a_route_outlasts_its_model_only_if_it_reaches_the_owners, trained_world) {
  const es::plan trainer = es::table_wise().cut({10 * ranks, 2});
  const ids last = {static_cast<std::int64_t>(10 * ranks - 1)};
  es::plan copies;
  for (std::size_t host = 0; host < ranks; ++host) copies.shards.push_back({{0, 10 * ranks}, {0, 2}, host, host});
  const auto open = [&](const es::any_sharding& cut) {
    es::table_config table = ten_rows_each();
    table.sharding = cut;
    std::filesystem::remove_all(own_directory);
    return live(MPI_COMM_WORLD, {table}, a_drive_each(), options);
  };
  const auto last_row_after = [&](const es::weight_route& route, const es::any_sharding& cut) {
    live tables = open(cut);
    tables.apply(tables.begin_update().set(route, 0, last, floats{7, 8}));
    floats out(2);
    tables.gather({keys, last, ids{1}}, out);
    return out;
  };
  const es::weight_route by_rows = open(es::row_wise()).route_from("t", trainer);
  CHECK_BITS(last_row_after(by_rows, es::row_wise()), {7, 8});
  const es::weight_route to_all = open(copies).route_from("t", trainer);
  CHECK_BITS(last_row_after(to_all, es::row_wise()), {7, 8});
  if (ranks == 1) return;
  for (const es::any_sharding& cut : std::vector<es::any_sharding>{es::table_wise{0}, copies})
    CHECK_FAILS(last_row_after(by_rows, cut), bad_plan, "table 't'", "route_from");
}

BOOST_FIXTURE_TEST_CASE(all_ranks_refuse_a_source_with_one_other_row, trained_world) {
  std::vector<es::table_config> configs = model.tables(es::row_wise());
  const auto open = [&] { return live(MPI_COMM_WORLD, configs, a_drive_each(), options); };
  static_cast<void>(open());
  floats values = model.rows(model.every(1), 0, false);
  configs[0].source = es::matrix("dense", values, editions::dim);
  BOOST_TEST(open().version() == 0U);
  values.back() += 1;
  CHECK_FAILS(open(), invalid_argument, "other rows");
}

BOOST_FIXTURE_TEST_CASE(all_ranks_refuse_a_kept_source_whose_scale_has_changed, trained_world) {
  const std::string file = own_directory + ".fp8";
  const std::size_t rows = ranks + 1;  // A lone row's scale would be its own, and not kept in memory.
  write_file(file, raw(floats{1}) + std::string(rows, '\x38'));
  const es::matrix_source kept = es::extent_matrix<es::fp8_e4m3<float>>("t", 1, {{file, 4, rows}}, {{file, 0, 1}});
  write_file(file, raw(floats{3}) + std::string(rows + 1, '\x38'));
  CHECK_FAILS(live(MPI_COMM_WORLD, {{kept, "fp32", {}, es::row_wise()}}, a_drive_each()), bad_file,
              "has changed since it was opened");
}

BOOST_FIXTURE_TEST_CASE(after_a_crash_between_their_journals_the_ranks_reopen_at_one_version, trained_world) {
  const auto open = [&] { return live(MPI_COMM_WORLD, model.tables(es::row_wise()), a_drive_each(), options); };
  const std::string journal = own_directory + "/journal";
  std::string before;
  {
    live tables = open();
    train(tables);
    before = read_file(journal);
    train(tables);
  }
  // The last rank has not written the second record, so none has acknowledged it.
  write_file(journal, before + (rank + 1 == ranks ? "" : read_file(journal).substr(before.size())));
  for (const std::uint64_t version : {1U, 2U}) {
    live tables = open();
    check(tables, version);
    train(tables);
  }
  if (rank == 0) std::filesystem::remove_all(own_directory);
  if (ranks > 1) CHECK_FAILS(open(), bad_file, "other ranks lack");
}

// Each rank's folder stands for the drive of its host.
BOOST_FIXTURE_TEST_CASE(ranks_that_restart_on_each_others_hosts_do_not_start_again_from_the_sources, trained_world) {
  if (ranks == 1) return;
  const auto open = [&](MPI_Comm order) { return live(order, model.tables(es::row_wise()), a_drive_each(), options); };
  MPI_Comm rotated = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, static_cast<int>((rank + 1) % ranks), &rotated);
  BOOST_TEST(open(rotated).version() == 0U);
  {
    live tables = open(MPI_COMM_WORLD);
    train(tables);
  }
  CHECK_FAILS(open(rotated), invalid_argument, "has updates up to version 1");
  MPI_Comm_free(&rotated);
  live tables = open(MPI_COMM_WORLD);
  check(tables, 1);
}

BOOST_FIXTURE_TEST_CASE(nor_does_a_model_that_goes_from_one_process_to_ranks_or_back, trained_world) {
  const auto alone = [&] { return es::live_collection<es::fp32>({ten_rows_each()}, options); };
  const auto together = [&] { return live(MPI_COMM_WORLD, {ten_rows_each()}, a_drive_each(), options); };
  const auto update = [](auto tables) { tables.apply(tables.begin_update().set("t", ids{0}, floats{7, 7})); };
  update(alone());
  CHECK_FAILS(together(), invalid_argument, "has updates up to version 1");
  options.directory = folder / "other";
  update(together());
  CHECK_FAILS(alone(), invalid_argument, "has updates up to version 1");
}

BOOST_FIXTURE_TEST_CASE(a_first_update_that_one_rank_lacks_is_dropped, trained_world) {
  const auto open = [&] { return live(MPI_COMM_WORLD, model.tables(es::row_wise()), a_drive_each(), options); };
  const std::string journal = own_directory + "/journal";
  std::string before;
  {
    live tables = open();
    before = read_file(journal);
    train(tables);
  }
  write_file(journal, before + (rank + 1 == ranks ? "" : read_file(journal).substr(before.size())));
  live tables = open();
  check(tables, 0);
}

/// Runs of one table, each of which stops before the next starts.
struct restarted_world : trained_world {
  es::table_config table = ten_rows_each();
  const bool is_last = rank + 1 == ranks;

  live open() { return {MPI_COMM_WORLD, {table}, a_drive_each(), options}; }

  /// Each value makes a version, in which every rank's first row has it.
  void run(const floats& values) {
    live tables = open();
    for (const float value : values)
      tables.apply(tables.begin_update().set("t", ids{static_cast<std::int64_t>(10 * rank)}, floats(2, value)));
  }

  float last_value(live tables) const {
    floats out(2);
    tables.gather({keys, ids{static_cast<std::int64_t>(10 * (ranks - 1))}, ids{1}}, out);
    return out[0];
  }

  static void copy(const std::string& from, const std::string& to) {
    std::filesystem::remove_all(to);
    std::filesystem::copy(from, to);
  }
  void keep(const char* name) const { copy(own_directory, folder / name); }
  void restore(const char* name) const { copy(folder / name, own_directory); }
};

BOOST_FIXTURE_TEST_CASE(directories_of_two_runs_are_not_mixed, restarted_world) {
  for (const std::size_t journal_bytes : {0U, 1U << 20}) {
    options.journal_bytes = journal_bytes;
    for (const floats& in_common : {floats{}, floats{1, 2}}) {
      std::filesystem::remove_all(own_directory);
      run(in_common);
      keep("fork");
      run({3, 4, 5});
      keep("first");
      restore("fork");
      run({6, 7, 8});
      if (is_last) restore("first");
      if (ranks > 1) CHECK_FAILS(open(), bad_file, "different runs");
      if (!is_last) restore("first");
      BOOST_TEST(last_value(open()) == 5);
    }
  }
}

BOOST_FIXTURE_TEST_CASE(an_update_that_was_dropped_does_not_come_back_with_a_copy, restarted_world) {
  if (ranks == 1) return;
  const std::string journal = own_directory + "/journal";
  run({1});
  const std::string before = read_file(journal);
  run({2});
  write_file(journal, before + (is_last ? read_file(journal).substr(before.size()) : ""));
  keep("crashed");
  run({3});
  if (is_last) restore("crashed");
  CHECK_FAILS(open(), bad_file, "different runs");
}

BOOST_FIXTURE_TEST_CASE(nor_does_one_that_a_rank_failed_to_write, restarted_world) {
  if (ranks == 1) return;
  {
    live tables = open();
    const auto set = [&](float value) { tables.apply(tables.begin_update().set("t", ids{0}, floats(2, value))); };
    set(1);
    rlimit usual{};
    getrlimit(RLIMIT_FSIZE, &usual);
    const rlimit full{is_last ? 0 : usual.rlim_cur, usual.rlim_max};
    const auto handler = std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &full);
    CHECK_FAILS(set(2), io, "journal");
    setrlimit(RLIMIT_FSIZE, &usual);
    static_cast<void>(std::signal(SIGXFSZ, handler));
    keep("failed");
    set(3);
  }
  BOOST_TEST(open().version() == 2U);
  if (rank == 0) restore("failed");
  CHECK_FAILS(open(), bad_file, "different runs");
}

BOOST_FIXTURE_TEST_CASE(a_run_that_is_killed_as_it_begins_its_first_update_leaves_no_mark, restarted_world) {
  run({1});
  keep("before");
  run({2});
  if (!is_last) write_file(own_directory + "/journal", read_file(folder / "before/journal"));
  if (is_last) restore("before");
  BOOST_TEST(last_value(open()) == 1);
  run({3});
  BOOST_TEST(last_value(open()) == 3);
}

BOOST_FIXTURE_TEST_CASE(directories_that_name_no_run_open_but_not_beside_one_that_does, restarted_world) {
  run({1});
  std::filesystem::remove(own_directory + "/run");  // As release 0.1.0 left it.
  keep("released");
  run({2});
  std::filesystem::remove(own_directory + "/run");
  keep("other");
  restore("released");
  BOOST_TEST(last_value(open()) == 1);
  run({3});
  BOOST_TEST(last_value(open()) == 3);
  if (is_last) restore("other");
  if (ranks > 1) CHECK_FAILS(open(), bad_file, "different runs");
}

BOOST_FIXTURE_TEST_CASE(directories_of_format_version_1_are_migrated_at_the_version_that_all_have, restarted_world) {
  run({});
  version1_writer released(own_directory, 1, {{0, {1, 1}}});
  released.append(2, {{1, {2, 2}}});
  if (is_last && ranks > 1) released.append(3, {{0, {3, 3}}}, false);
  keep("released");
  // The second time, only the last rank has yet to be migrated.
  for (int opening = 0; opening < 2; ++opening) {
    if (is_last) restore("released");
    BOOST_TEST(open().version() == 2U);
    BOOST_TEST((last_value(open()) == 1 && format_in(own_directory) == 2));
  }
  run({4});
  BOOST_TEST(last_value(open()) == 4);
}

BOOST_FIXTURE_TEST_CASE(a_lost_directory_is_not_taken_for_a_crash_in_the_first_update, restarted_world) {
  if (ranks == 1) return;
  const std::string journal = own_directory + "/journal";
  run({});
  const std::string before = read_file(journal);
  run({1});
  // The header is not synced, so a power cut can take the acknowledgement away.
  write_file(journal, before + read_file(journal).substr(before.size()));
  keep("whole");
  if (is_last) std::filesystem::remove_all(own_directory);
  for (int attempt = 0; attempt < 2; ++attempt) CHECK_FAILS(open(), bad_file, "other ranks lack");
  if (is_last) restore("whole");
  BOOST_TEST(last_value(open()) == 1);
}

BOOST_FIXTURE_TEST_CASE(ranks_that_return_to_old_copies_do_not_leave_out_newer_updates_beside_them, restarted_world) {
  if (ranks == 1) return;
  const std::string neighbour = folder / ("rank-" + std::to_string((rank + 1) % ranks));
  run({1});
  keep("old");
  run({2});
  copy(own_directory, neighbour);
  restore("old");
  CHECK_FAILS(open(), invalid_argument, "has updates up to version 2");
  restore("old");
  std::filesystem::remove_all(neighbour);
  run({3});
  copy(folder / "old", neighbour);
  BOOST_TEST(last_value(open()) == 3);
}

BOOST_FIXTURE_TEST_CASE(a_directory_with_the_updates_of_ranks_is_not_called_new, restarted_world) {
  const auto saved = [](const std::string& directory) {
    const std::optional<es::saved_model> found = es::saved_model_in(directory);
    return found ? found->tag + " " + std::to_string(found->version) : "new";
  };
  options.tag = "model";
  BOOST_TEST(saved(folder / "missing") == "new");
  BOOST_TEST(saved(options.directory) == "new");
  run({});
  BOOST_TEST(saved(options.directory) == "model 0");
  run({1});
  keep("old");
  BOOST_TEST(saved(options.directory) == "model 1");
  CHECK_FAILS(es::live_collection<es::fp32>({table}, options), invalid_argument, "has updates up to version 1");
  BOOST_TEST(saved(options.directory) == "model 1");
  run({2});
  copy(folder / "old", folder / "rank-99");
  BOOST_TEST(saved(options.directory) == "model 1");
  BOOST_TEST(saved(own_directory) == "model 2");
  BOOST_TEST(last_value(open()) == 2);
}

BOOST_FIXTURE_TEST_CASE(a_start_that_is_refused_overwrites_no_shard, restarted_world) {
  es::places<es::ssd<es::direct_file>> where;
  for (std::size_t host = 0; host < ranks; ++host)
    where.add<es::ssd<es::direct_file>>({.path = folder / "shards", .tag = "model"}, host);
  const auto on_drives = [&] { return live(MPI_COMM_WORLD, {table}, where, options); };
  {
    live tables = on_drives();
    tables.apply(tables.begin_update().set("t", ids{1}, floats{7, 7}));
  }
  table.source = numbered{2, 0.5F}.source(10 * ranks);
  CHECK_FAILS(on_drives(), invalid_argument, "other rows");
  table.source.read = {};  // The shards are then taken on trust.
  BOOST_TEST(last_value(on_drives()) == static_cast<float>(20 * (ranks - 1)));
}

BOOST_FIXTURE_TEST_CASE(a_rank_without_rows_cannot_restart_with_another_pruning_map, restarted_world) {
  if (ranks == 1) return;
  ids rows = run_of(0, 10 * ranks);
  table.sharding = es::table_wise{0};
  table.use.rules.pruning = rows;
  run({1});
  const es::id_hash_map hashed(rows, rows);
  if (is_last) table.use.rules.pruning = {hashed, rows.size()};
  BOOST_TEST(last_value(open()) == 1);
  table.use.rules.pruning = rows;
  if (is_last) std::reverse(rows.begin(), rows.end());
  CHECK_FAILS(open(), bad_plan, "pruning maps");
}

BOOST_AUTO_TEST_SUITE_END()
