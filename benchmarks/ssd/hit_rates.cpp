// The cache's hit rate beside that of LRU and the offline optimum, each with room for the same number of rows.
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <list>
#include <map>
#include <set>
#include <sstream>
#include <stdexcept>
#include <unordered_map>

#include "common/blank_storage.hpp"
#include "embshard/detail/tier/host_cache.hpp"
#include "ssd/suite.hpp"
#include "support/id_stream.hpp"

namespace bench {
namespace {

using trace = std::vector<std::int64_t>;

/// One id a lookup, so that deduplication adds no hits.
std::size_t our_misses(const trace& ids, std::size_t room) {
  const es::matrix_source shape{"trace", static_cast<std::uint64_t>(*std::max_element(ids.begin(), ids.end())) + 1, dim,
                                es::format_of<es::int4>()};
  const std::size_t budget = es::detail::host_cache::bytes_for(room, shape.format.size(dim));
  es::reader reader =
      es::table<es::int4, es::table_wise, es::cached<es::cpu, es::ssd<es::tools::blank_storage>>>(shape, {}, {budget})
          .reader();
  std::vector<float> out(dim);
  std::size_t misses = 0;
  for (const std::int64_t& id : ids) misses += reader.gather(std::span(&id, 1), out).rows_fetched;
  return misses;
}

std::size_t lru_misses(const trace& ids, std::size_t room) {
  std::list<std::int64_t> recent;
  std::unordered_map<std::int64_t, std::list<std::int64_t>::iterator> places;
  std::size_t misses = 0;
  for (const std::int64_t id : ids) {
    const auto [place, is_new] = places.try_emplace(id);
    if (is_new) ++misses;
    if (!is_new) recent.erase(place->second);
    place->second = recent.insert(recent.begin(), id);
    if (recent.size() <= room) continue;
    places.erase(recent.back());
    recent.pop_back();
  }
  return misses;
}

/// Belady's rule: drop the row that is next needed last, which may be the new one.
std::size_t optimal_misses(const trace& ids, std::size_t room) {
  std::vector<std::size_t> next_use(ids.size());
  std::unordered_map<std::int64_t, std::size_t> later;
  for (std::size_t i = ids.size(); i-- > 0;)
    next_use[i] = std::exchange(later.try_emplace(ids[i], ids.size() + i).first->second, i);
  std::set<std::size_t> awaited;
  std::size_t misses = 0;
  for (std::size_t i = 0; i < ids.size(); ++i) {
    misses += 1 - awaited.erase(i);
    awaited.insert(next_use[i]);
    if (awaited.size() > room) awaited.erase(std::prev(awaited.end()));
  }
  return misses;
}

trace movies_in_time_order(const std::string& path) {
  std::ifstream file(path);
  std::multimap<std::int64_t, std::int64_t> events;
  std::string line;
  for (std::getline(file, line); std::getline(file, line);) {
    std::int64_t user = 0, movie = 0, time = 0;
    double rating = 0;
    char comma = 0;
    if (!(std::istringstream(line) >> user >> comma >> movie >> comma >> rating >> comma >> time))
      throw std::runtime_error(
          es::detail::concat(path, " has a line that is not userId,movieId,rating,timestamp: ", line));
    events.emplace(time, movie);
  }
  if (events.empty()) throw std::runtime_error(path + " has no ratings");
  trace movies;
  for (const auto& [time, movie] : events) movies.push_back(movie);
  return movies;
}

void compare(const std::string& name, const trace& ids, results& list) {
  const std::size_t distinct = std::set(ids.begin(), ids.end()).size();
  for (const std::size_t percent : {5U, 10U}) {
    const std::size_t room = distinct * percent / 100;
    const auto rate = [&](auto misses) {
      return 1 - static_cast<double>(misses(ids, room)) / static_cast<double>(ids.size());
    };
    const double ours = rate(our_misses), lru = rate(lru_misses), best = rate(optimal_misses);
    std::printf("  %-10s %2zu%% of %7zu ids %7.1f%% %7.1f%% %7.1f%%\n", name.c_str(), percent, distinct, 100 * ours,
                100 * lru, 100 * best);
    list.push_back(entry("hit_rate_" + name, "lru"));
    list.back().update({{"bag", 1},
                        {"batch", 1},
                        {"cached_percent", percent},
                        {"ours_hit_rate", ours},
                        {"peer_hit_rate", lru},
                        {"optimal_hit_rate", best}});
  }
}

}  // namespace

void measure_hit_rates(const settings& options, results& list) {
  std::printf("\nHit rate                             ours      LRU  optimum\n");
  trace skewed(std::size_t{4} << 20);
  id_stream(options.rows, true).fill(skewed);
  compare("skewed", skewed, list);
  if (!options.movielens.empty()) compare("movielens", movies_in_time_order(options.movielens), list);
}

}  // namespace bench
