// Readers, an updater, moves, replacements, saves and read errors, all at once. EMBSHARD_STRESS_SECONDS makes it last
// so long, and EMBSHARD_STRESS_SEED picks the batches, the plans and the errors.
#pragma once

#include <unistd.h>

#include <deque>
#include <future>
#include <iostream>
#include <random>

#include "common/temporary_directory.hpp"
#include "embshard/io/live_collection_file.hpp"
#include "support/editions.hpp"
#include "support/vector_storage.hpp"

namespace testing {

inline std::uint64_t number_from_environment(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : 0;
}

/// Fails one batch in about forty.
struct flaky_storage : vector_storage {
  using vector_storage::vector_storage;

  struct session : vector_storage::session {
    std::minstd_rand random;

    void wait() {
      if (random() % 40 == 0) throw es::error(es::errc::io, "injected");
      vector_storage::session::wait();
    }
  };

  [[nodiscard]] session open() const {  // NOLINT(bugprone-derived-method-shadowing-base-method)
    static std::atomic<std::uint64_t> seed = number_from_environment("EMBSHARD_STRESS_SEED");
    return {{*this}, std::minstd_rand(++seed * 7919)};
  }
};

template <class Places>
class stress {
 public:
  stress(const Places& where, const std::string& directory, std::uint64_t versions)
      : where_(where),
        versions_(versions),
        live_(model_.tables(es::row_wise()), where,
              {.directory = directory,
               .max_new_ids = 600,
               .max_pending_bytes = 256 << 10,
               .journal_bytes = 16 << 10,
               .patience = std::chrono::minutes(5)}) {}

  void run() {
    std::vector<std::future<void>> threads;
    std::uint64_t seed = number_from_environment("EMBSHARD_STRESS_SEED") * 8;
    for (const auto step : {&stress::read_both, &stress::read_ahead, &stress::pool_at_owners, &stress::move_tables,
                            &stress::save, &stress::update})
      threads.push_back(std::async(std::launch::async, &stress::guarded, this, step, ++seed));
    for (std::future<void>& thread : threads) thread.get();
    BOOST_TEST((lookups_ != 0 && errors_ != 0 && moves_ >= 3 && saves_ >= 3));
    BOOST_TEST(live_.settle());
    std::cout << live_.version() << " versions, " << lookups_ << " lookups, " << moves_ << " moves, " << saves_
              << " saves, " << errors_ << " injected errors; " << early_resident_ / 1024
              << " KiB resident after a quarter, " << resident_bytes() / 1024 << " at the end\n";
    BOOST_TEST(most_held_ < std::size_t{32} << 20);
    if (seconds_ >= 60) BOOST_TEST(resident_bytes() < early_resident_ + early_resident_ / 10 + (std::size_t{2} << 20));
  }

 private:
  using random = std::mt19937_64;

  static void require(bool holds, const char* claim) {
    if (!holds) throw std::logic_error(claim);
  }

  static std::size_t resident_bytes() {
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * static_cast<std::size_t>(getpagesize());
  }

  void guarded(void (stress::*work)(random&), std::uint64_t seed) {
    random dice(seed);
    try {
      (this->*work)(dice);
    } catch (...) {
      is_over_ = true;
      throw;
    }
  }

  /// False if it met an injected error.
  bool survives(const std::function<void()>& work) {
    try {
      work();
      return true;
    } catch (const es::error& failure) {
      if (!std::string_view(failure.what()).ends_with("injected")) throw;
      ++errors_;
      return false;
    }
  }

  /// `work` gets the version that was acknowledged before it began.
  void repeat(const std::function<void(std::uint64_t)>& work) {
    for (; !is_over_; std::this_thread::yield()) lookups_ += survives([&, this] { work(acknowledged_); }) ? 1 : 0;
  }

  /// Half come from a few, so that caches hold rows that are being updated.
  ids batch(random& dice) const {
    ids listed(1 + dice() % 48);
    for (std::int64_t& id : listed)
      id = static_cast<std::int64_t>(dice() % (dice() % 2 == 0 ? 24 : 1200)) * 49 % model_.id_count;
    return listed;
  }

  void read_both(random& dice) {
    es::collection_reader reader = live_.reader({{.stats = &stats_}});
    repeat([&, this](std::uint64_t least) {
      const std::optional<std::uint64_t> seen = model_.read(reader, batch(dice));
      require(seen.has_value(), "a row is torn, stale or of another version");
      require(*seen >= least, "a lookup missed an acknowledged update");
    });
  }

  void read_ahead(random& dice) {
    es::reader reader = live_.table_reader("virtual", {.stats = &stats_});
    std::deque<std::tuple<ids, std::uint64_t, es::prefetched>> pending;
    repeat([&, this](std::uint64_t least) {
      const ids next = batch(dice);
      pending.emplace_back(next, least, reader.prefetch(next));
      if (pending.size() < 3) return;
      auto oldest = std::move(pending.front());
      pending.pop_front();
      floats out(std::get<0>(oldest).size() * editions::dim, NAN);
      const std::uint64_t seen = reader.gather(std::move(std::get<2>(oldest)), out).version;
      require(seen >= std::get<1>(oldest) && out == model_.rows(std::get<0>(oldest), seen, true),
              "a prefetched row is wrong");
    });
  }

  void pool_at_owners(random& dice) {
    es::collection_reader reader = live_.reader({.outputs = {"dense"}, .pools_at_owner = true});
    const std::vector<std::string> keys = {"dense"};
    repeat([&, this](std::uint64_t least) {
      const ids listed = batch(dice);
      floats out(listed.size() * editions::dim, NAN);
      const std::uint64_t seen = reader.pool({keys, listed, ids(listed.size(), 1)}, out).version;
      require(seen >= least && out == model_.rows(listed, seen, false), "an owner's sum is wrong");
    });
  }

  [[nodiscard]] es::any_sharding any_plan(random& dice) const {
    const std::size_t places = where_.listed().size(), a = dice() % places, b = dice() % places;
    const es::index_range all{0, 1200};
    const es::plan plans[] = {{{{all, {0, 8}, a}}},
                              {{{all, {0, 2}, a}, {all, {2, 8}, b}}},
                              {{{{0, 400}, {0, 8}, a}, {{400, 1200}, {0, 8}, b}}},
                              {{{all, {0, 8}, a, 0}, {all, {0, 8}, b, 1}}}};
    return plans[dice() % 4];
  }

  void move_tables(random& dice) {
    for (; !is_over_; std::this_thread::sleep_for(std::chrono::milliseconds(10))) {
      moves_ += survives([&, this] { live_.replan({{dice() % 2 == 0 ? "dense" : "virtual", any_plan(dice)}}, where_); })
                    ? 1
                    : 0;
      most_held_ =
          std::max(most_held_, live_.ledger().snapshot().bytes([](const es::memory_holder& /*any*/) { return true; }));
      static_cast<void>(stats_.read());
    }
  }

  /// A save that fails must leave the last one.
  void save(random& /*dice*/) {
    const es::tools::temporary_directory folder;
    for (std::uint64_t version = 0; !is_over_; std::this_thread::sleep_for(std::chrono::milliseconds(30))) {
      const std::uint64_t least = acknowledged_;
      if (survives([&, this] { version = es::save_collection(live_, folder.path()); })) {
        require(version >= least, "a save missed an acknowledged update");
        ++saves_;
      }
      if (saves_ == 0) continue;
      const es::live_collection<es::fp32> replica(es::open_collection(folder.path()));
      require(std::cmp_equal(model_.version_in(replica), version), "a save is not of one version");
    }
  }

  void update(random& dice) {
    const auto start = std::chrono::steady_clock::now();
    for (std::uint64_t version = 1; !is_over_; acknowledged_ = version++) {
      if (version % model_.reign != 0) {
        require(live_.apply(model_.update(live_, version)) == version, "an update has the wrong version");
      } else {
        while (!survives([&, this] { live_.replace(model_.tables(any_plan(dice), version), where_); })) continue;
      }
      const auto spent =
          static_cast<std::uint64_t>((std::chrono::steady_clock::now() - start) / std::chrono::seconds(1));
      if (early_resident_ == 0 && 4 * spent >= seconds_) early_resident_ = resident_bytes();
      if (version >= versions_ && spent >= seconds_ && moves_ >= 3 && saves_ >= 3 && errors_ != 0) is_over_ = true;
    }
  }

  const Places& where_;
  const editions model_{.reign = 64, .erases = true};
  const std::uint64_t versions_, seconds_ = number_from_environment("EMBSHARD_STRESS_SECONDS");
  es::statistics stats_;
  es::live_collection<es::fp32> live_;
  std::atomic<bool> is_over_ = false;
  std::atomic<std::uint64_t> acknowledged_ = 0, lookups_ = 0, errors_ = 0, moves_ = 0, saves_ = 0;
  std::size_t most_held_ = 0, early_resident_ = 0;
};

}  // namespace testing
