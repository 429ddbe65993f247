// Updates of a live model.
#include "handles.hpp"

using namespace embshard;
using namespace embshard::c_api;

es_status es_update_begin(const es_model* model, es_update** update) {
  return guarded([&] {
    es_update*& made = cleared(update, "update");
    const auto& shared = checked(model, "model").shared;
    made = new es_update{shared, shared->model.live().begin_update()};
  });
}

es_status es_update_set(es_update* update, const char* table, es_array ids, es_array values) {
  return guarded([&] {
    const model_table found = checked(update, "update").shared->table(table);
    with_float_type(values, "values", [&]<class T>(T /*type*/) {
      update->rows.set(found.name(), indices_of(ids, "ids"), elements_of<T>(values, "values"));
    });
  });
}

es_status es_update_erase(es_update* update, const char* table, es_array ids) {
  return guarded([&] {
    const model_table found = checked(update, "update").shared->table(table);
    update->rows.erase(found.name(), indices_of(ids, "ids"));
  });
}

es_status es_update_apply(const es_update* update, uint64_t version, uint64_t* applied) {
  return guarded([&] {
    live_model& live = checked(update, "update").shared->model.live();
    std::uint64_t unwanted = 0;
    std::uint64_t& answer = applied == nullptr ? unwanted : checked(applied, "applied");
    answer = live.apply(update->rows, version == 0 ? std::nullopt : std::optional(version));
  });
}

void es_update_free(es_update* update) { delete update; }

es_status es_save(const es_model* model, const char* folder, uint64_t* saved) {
  return guarded([&] {
    const auto& shared = checked(model, "model").shared;
    const std::string path = &checked(folder, "folder");
    std::uint64_t unwanted = 0;
    std::uint64_t& answer = saved == nullptr ? unwanted : checked(saved, "saved");
    answer = save_collection(shared->model.live(), path);
  });
}

es_status es_apply_delta(const es_model* model, const char* path, uint64_t* applied) {
  return guarded([&] {
    const auto& shared = checked(model, "model").shared;
    const std::string file = &checked(path, "path");
    std::uint64_t unwanted = 0;
    std::uint64_t& answer = applied == nullptr ? unwanted : checked(applied, "applied");
    answer = apply_delta(shared->model.live(), file);
  });
}
