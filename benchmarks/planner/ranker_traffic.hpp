// The ids that examples/ranker looks up in its five tables, from the ratings of MovieLens.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <map>
#include <random>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace bench {

inline constexpr std::array<const char*, 5> ranker_tables = {"users", "movies", "ratings", "recents", "histories"};

/// The ids of each table.
using ranker_batch = std::array<std::vector<std::int64_t>, ranker_tables.size()>;

class ranker_traffic {
 public:
  static constexpr std::size_t batch_size = 32;

  /// Users and movies are numbered as they first appear.
  explicit ranker_traffic(const std::string& path) {
    std::ifstream file(path);
    std::multimap<std::int64_t, rating> by_time;
    for (std::string line; std::getline(file, line);) {
      std::replace(line.begin(), line.end(), ',', ' ');
      rating read{};
      if (std::int64_t time = 0; std::istringstream(line) >> read.user >> read.movie >> read.stars >> time)
        by_time.emplace(time, read);
    }
    if (by_time.size() < 100 * batch_size) throw std::runtime_error(path + " has too few ratings");
    std::map<std::size_t, std::size_t> users, movies;
    for (auto [time, next] : by_time) {
      next.user = users.emplace(next.user, users.size()).first->second;
      next.movie = movies.emplace(next.movie, movies.size()).first->second;
      by_user_.resize(users.size());
      fans_.resize(movies.size());
      next.earlier = by_user_[next.user].size();
      by_user_[next.user].push_back(next);
      if (next.stars >= 4) fans_[next.movie].push_back(next.user);
      ratings_.push_back(next);
    }
  }

  [[nodiscard]] std::uint64_t ids_of(std::size_t table) const { return table == 0 ? by_user_.size() : fans_.size(); }

  /// Each rating is a sample, in the order of time: ids come in bursts, and new ones never stop coming.
  [[nodiscard]] std::vector<ranker_batch> in_time_order() const {
    std::vector<ranker_batch> batches(ratings_.size() / batch_size);
    for (std::size_t i = 0; i < batches.size() * batch_size; ++i) add_sample(batches[i / batch_size], ratings_[i]);
    return batches;
  }

  /// Samples as train.py draws them: any user, at any of their ratings.
  [[nodiscard]] std::vector<ranker_batch> shuffled(std::size_t count) const {
    std::mt19937_64 random(1);
    std::vector<ranker_batch> batches(count);
    for (std::size_t i = 0; i < count * batch_size; ++i) {
      const std::vector<rating>& past = by_user_[random() % by_user_.size()];
      add_sample(batches[i / batch_size], past[random() % past.size()]);
    }
    return batches;
  }

  /// Requests as serve.cpp gets them: one user's features, and those of a batch of candidates.
  [[nodiscard]] std::vector<ranker_batch> requests(std::size_t count) const {
    std::mt19937_64 random(1);
    std::vector<ranker_batch> batches(count);
    for (ranker_batch& batch : batches) {
      const std::size_t user = random() % by_user_.size();
      add_user(batch, user, by_user_[user].size());
      for (std::size_t i = 0; i < batch_size; ++i) add_movie(batch, user, random() % fans_.size());
    }
    return batches;
  }

 private:
  static constexpr std::size_t history = 20;

  struct rating {
    std::size_t user, movie;
    double stars;
    std::size_t earlier;  ///< The user's ratings before it.
  };

  void add_sample(ranker_batch& batch, const rating& rated) const {
    add_user(batch, rated.user, rated.earlier);
    add_movie(batch, rated.user, rated.movie);
  }

  void add_user(ranker_batch& batch, std::size_t user, std::size_t seen) const {
    batch[0].push_back(static_cast<std::int64_t>(user));
    for (std::size_t i = seen - std::min(seen, history); i < seen; ++i) {
      const rating& past = by_user_[user][i];
      for (std::size_t table = past.stars >= 4 ? 1 : 2; table < batch.size(); ++table)
        batch[table].push_back(static_cast<std::int64_t>(past.movie));
    }
  }

  void add_movie(ranker_batch& batch, std::size_t user, std::size_t movie) const {
    batch[1].push_back(static_cast<std::int64_t>(movie));
    for (std::size_t i = 0; i < std::min(fans_[movie].size(), history); ++i) {
      if (fans_[movie][i] != user) batch[0].push_back(static_cast<std::int64_t>(fans_[movie][i]));
    }
  }

  std::vector<rating> ratings_;
  std::vector<std::vector<rating>> by_user_;
  std::vector<std::vector<std::size_t>> fans_;
};

}  // namespace bench
