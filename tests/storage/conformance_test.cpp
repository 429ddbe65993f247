#include "embshard/storage/conformance.hpp"
#include "support/paced_storage.hpp"

BOOST_AUTO_TEST_SUITE(storage_conformance)
using namespace testing;

enum class fault : std::uint8_t { expects_sorted_rows, writes_past_a_row, forgets_parameters, ignores_cancel };

template <fault Fault>
struct broken_storage : vector_storage {
  es::row_size size;

  struct session {
    const broken_storage& storage;
    std::span<es::row_request> requests = {};
    std::byte* cancelled = nullptr;

    void submit(std::span<es::row_request> batch) { requests = batch; }
    void cancel() { cancelled = Fault == fault::ignores_cancel ? requests[0].destination : nullptr; }

    bool advance(es::deadline /*limit*/) {
      if (Fault == fault::expects_sorted_rows && requests.size() > 1) std::swap(requests[0], requests[1]);
      vector_storage::session{storage, requests}.wait();
      for (es::row_request& request : requests) request.state = es::row_state::filled;
      if (Fault == fault::writes_past_a_row) requests[0].destination[storage.size.total()] = {};
      if (Fault == fault::forgets_parameters)
        std::fill_n(requests[0].destination + storage.size.codes, storage.size.params, std::byte{0});
      if (cancelled != nullptr) *std::exchange(cancelled, nullptr) = {};
      return true;
    }
  };

  broken_storage(const options& settings, const es::shard_info& info)
      : vector_storage(settings, info), size(info.size) {}
  [[nodiscard]] session open() const { return {*this}; }  // NOLINT(bugprone-derived-method-shadowing-base-method)
};

BOOST_AUTO_TEST_CASE(sound_storages_pass) {
  pace script{.rows_a_step = 100};
  BOOST_CHECK_NO_THROW(es::check_storage<vector_storage>({}));
  BOOST_CHECK_NO_THROW(es::check_storage<paced_storage>({&script}));
}

BOOST_AUTO_TEST_CASE(each_breach_is_named) {
  CHECK_FAILS(es::check_storage<broken_storage<fault::expects_sorted_rows>>({}), invalid_argument, "changed or moved");
  CHECK_FAILS(es::check_storage<broken_storage<fault::writes_past_a_row>>({}), invalid_argument,
              "beside a destination");
  CHECK_FAILS(es::check_storage<broken_storage<fault::forgets_parameters>>({}), invalid_argument, "other bytes",
              "68 bytes");
  CHECK_FAILS(es::check_storage<broken_storage<fault::ignores_cancel>>({}), invalid_argument, "after cancel");
}

BOOST_AUTO_TEST_SUITE_END()
