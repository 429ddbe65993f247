// Whether a delta is the next one for a model, and why not.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "embshard/core/error.hpp"
#include "embshard/serving/table_config.hpp"

namespace embshard {

/// Why a delta is not the next one for a model.
enum class delta_refusal {
  already_applied,  ///< The model is at its version or past it, so go on to the next delta.
  gap,              ///< It follows a later version than the model's, so an earlier delta is missing.
  other_model,      ///< It has another `model_id`.
  diverged,         ///< The model has taken an update of its own, or another publisher's delta.
};

/// Returns the name of a reason, such as "gap".
constexpr std::string_view name_of(delta_refusal reason) {
  constexpr std::string_view names[] = {"already_applied", "gap", "other_model", "diverged"};
  return names[static_cast<std::size_t>(reason)];
}

/// Thrown for a delta that is not the next one. Its code is `errc::invalid_argument`.
class delta_error : public error {
 public:
  /// `apply_delta` throws these.
  delta_error(delta_refusal reason, const std::string& message)
      : error(errc::invalid_argument, message), reason_(reason) {}

  /// Tells a delta that can be skipped from one that stops a follower.
  [[nodiscard]] delta_refusal reason() const noexcept { return reason_; }

 private:
  delta_refusal reason_;
};

namespace detail {

/// What a delta does to the revision of a model. The version rises, and the id stays.
struct revision_step {
  std::string path;
  model_revision follows, makes;

  /// Throws `delta_error` unless it starts from `model`.
  void check(const model_revision& model) const {
    if (model == follows) return;
    if (model.model_id.empty())
      refuse(delta_refusal::other_model, "is for the model '", makes.model_id,
             "', and this one has no identity: its tables had no revision, or have lost it in a replace");
    if (model.model_id != makes.model_id)
      refuse(delta_refusal::other_model, "is for another model, '", makes.model_id, "', and this one is '",
             model.model_id, "'");
    if (model.mark == 0)
      refuse(delta_refusal::diverged, "cannot be applied, since the model has diverged: its version ", model.version,
             " was made by an update that was no delta");
    if (model == makes || model.version > makes.version)
      refuse(delta_refusal::already_applied, "is already applied: it makes version ", makes.version,
             ", and the model is at version ", model.version);
    if (model.version < follows.version)
      refuse(delta_refusal::gap, "comes after a gap: it follows version ", follows.version,
             ", but the model is at version ", model.version);
    refuse(delta_refusal::diverged, "leads from version ", follows.version, " to ", makes.version,
           " of a history that has diverged from the model's: its version ", model.version,
           " came from another publisher or checkpoint");
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(delta_refusal reason, const Parts&... parts) const {
    throw delta_error(reason, concat("the delta '", path, "' ", parts...));
  }
};

}  // namespace detail
}  // namespace embshard
