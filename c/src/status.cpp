// Exceptions as status codes and messages, and what the library says of itself.
#include <cstdio>
#include <exception>

#include "arguments.hpp"
#include "embshard/live/delta_error.hpp"

namespace embshard::c_api {
namespace {

// Not a string, since there may be no memory left when it is written.
thread_local char last_message[4096];

constexpr es_status status_of(errc code) { return static_cast<es_status>(code) + 1; }
constexpr es_status status_of(delta_refusal reason) { return ES_ALREADY_APPLIED + static_cast<es_status>(reason); }

static_assert(status_of(delta_refusal::diverged) == ES_DIVERGED);
static_assert(status_of(errc::device) == ES_DEVICE && detail::errc_count == ES_DEVICE, "embshard.h needs every errc");

void keep_message(const char* message) {
  if (std::snprintf(last_message, sizeof last_message, "%s", message) < static_cast<int>(sizeof last_message)) return;
  std::size_t end = sizeof last_message - sizeof "...";
  while (end != 0 && (last_message[end] & 0xC0) == 0x80) --end;  // Keeps UTF-8 whole.
  std::memcpy(last_message + end, "...", sizeof "...");
}

}  // namespace

es_status current_status() noexcept {
  try {
    throw;
  } catch (const delta_error& cause) {
    keep_message(cause.what());
    return status_of(cause.reason());
  } catch (const std::bad_alloc&) {
    keep_message("there is not enough memory");
  } catch (const std::exception& cause) {
    keep_message(cause.what());
  } catch (...) {
    keep_message("an executor has thrown an exception");
  }
  return status_of(detail::current_errc());
}

}  // namespace embshard::c_api

const char* es_last_error() { return embshard::c_api::last_message; }

const char* es_status_name(es_status status) {
  // The names are literals, so they end in a NUL.
  if (status >= ES_ALREADY_APPLIED && status <= ES_DIVERGED)
    return name_of(static_cast<embshard::delta_refusal>(status - ES_ALREADY_APPLIED)).data();
  if (status < ES_OK || status > ES_DEVICE) return "unknown";
  return status == ES_OK ? "ok" : name_of(static_cast<embshard::errc>(status - 1)).data();
}

const char* es_version() { return EMBSHARD_VERSION; }

int es_has_cuda() {
#ifdef EMBSHARD_WITH_CUDA
  return 1;
#else
  return 0;
#endif
}
