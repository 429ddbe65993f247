// Slips in a call of the C API, structs from other releases, and handles that are freed in any order.
#include "support.h"

#define REFUSES(call, text) FAILS(call, ES_INVALID_ARGUMENT, text)

static const es_output none;
static const int64_t ids[] = {1, 2, 3};
static float rows[3 * USER_DIM + 1];

static void refuses_null(const es_model* model, es_reader* table, es_reader* whole) {
  const es_array none_in = {0};
  es_model* opened;
  es_reader* reader = table;
  es_prefetched* early;
  es_threads* threads;
  es_update* update;
  char* text;
  int is_ready;
  REFUSES(es_open(NULL, NULL, &opened), "'path' is NULL");
  REFUSES(es_open("model.safetensors", NULL, NULL), "'model' is NULL");
  REFUSES(es_describe(NULL, NULL), "'model' is NULL");
  REFUSES(es_describe(model, NULL), "'info' is NULL");
  REFUSES(es_describe_table(NULL, "users", NULL), "'model' is NULL");
  REFUSES(es_describe_table(model, "users", NULL), "'info' is NULL");
  REFUSES(es_table_reader(NULL, "users", NULL, &reader), "'model' is NULL");
  CHECK(reader == NULL);
  REFUSES(es_table_reader(model, "users", NULL, NULL), "'reader' is NULL");
  REFUSES(es_model_reader(NULL, NULL, &reader), "'model' is NULL");
  REFUSES(es_gather(NULL, none_in, none, NULL), "'reader' is NULL");
  REFUSES(es_pool(table, NULL, 0, none, NULL), "'bags' is NULL");
  REFUSES(es_lookup(whole, NULL, none, none, NULL), "'batch' is NULL");
  REFUSES(es_layout_of(whole, NULL, NULL), "'layout' is NULL");
  REFUSES(es_wait(NULL, NULL), "'reader' is NULL");
  REFUSES(es_prefetch_gather(table, none_in, NULL), "'prefetched' is NULL");
  REFUSES(es_prefetch_pool(NULL, NULL, 0, &early), "'reader' is NULL");
  REFUSES(es_prefetch_lookup(whole, NULL, &early), "'batch' is NULL");
  REFUSES(es_is_ready(NULL, 0, &is_ready), "'prefetched' is NULL");
  REFUSES(es_finish(table, NULL, none, none, NULL), "'prefetched' is NULL");
  REFUSES(es_update_begin(NULL, &update), "'model' is NULL");
  REFUSES(es_update_set(NULL, "users", none_in, none_in), "'update' is NULL");
  REFUSES(es_update_apply(NULL, 0, NULL), "'update' is NULL");
  REFUSES(es_save(NULL, "saved", NULL), "'model' is NULL");
  REFUSES(es_save(model, NULL, NULL), "'folder' is NULL");
  REFUSES(es_statistics(NULL, NULL, 0), "'model' is NULL");
  REFUSES(es_statistics(model, NULL, 3), "'counts' is NULL");
  REFUSES(es_metrics(NULL, &text), "'model' is NULL");
  REFUSES(es_combine(NULL, none, NULL), "'inputs' is NULL");
  REFUSES(es_threads_start(2, NULL), "'threads' is NULL");
  REFUSES(es_threads_start(0, &threads), "not 0");
  REFUSES(es_threads_lend(NULL, &threads), "'executor' is NULL");
  REFUSES(es_threads_lend(&(es_executor){.struct_size = sizeof(es_executor), .concurrency = 2}, &threads), "no run");
  es_model_free(NULL), es_reader_free(NULL), es_prefetched_free(NULL), es_update_free(NULL), es_threads_free(NULL);
  es_text_free(NULL);
}

static void refuses_bad_arrays(es_reader* table) {
  const es_array listed = es_i64(ids, 3);
  const es_output out = es_f32_output(rows, 3 * USER_DIM);
  REFUSES(es_gather(table, es_i64(NULL, 3), out, NULL), "'ids' is NULL");
  REFUSES(es_gather(table, listed, es_f32_output(NULL, out.count), NULL), "'out' is NULL");
  REFUSES(es_gather(table, (es_array){(const char*)ids + 4, 2, ES_I64, 0}, out, NULL), "'ids' is not aligned to 8");
  REFUSES(es_gather(table, listed, (es_output){(char*)rows + 2, out.count, ES_F32, 0, 0}, NULL),
          "'out' is not aligned");
  REFUSES(es_gather(table, es_i64(ids, SIZE_MAX), out, NULL), "'ids' cannot have");
  const es_type not_ids[] = {0, ES_F32, ES_U64 + 1, -1}, not_rows[] = {0, ES_I32, 99, -1};
  for (size_t i = 0; i < 4; ++i) {
    REFUSES(es_gather(table, (es_array){ids, 3, not_ids[i], 0}, out, NULL), "the type of 'ids'");
    REFUSES(es_gather(table, listed, (es_output){rows, out.count, not_rows[i], 0, 0}, NULL), "the type of 'out'");
  }
  FAILS(es_gather(table, (es_array){ids, 3, ES_I64, 1}, out, NULL), ES_UNSUPPORTED, "host memory");
  REFUSES(es_gather(table, listed, (es_output){rows, out.count, ES_F32, 1, 0}, NULL), "runs on the CPU");
  FAILS(es_gather(table, listed, es_f32_output(rows, out.count - 1), NULL), ES_SIZE_MISMATCH, "holds 23");
  FAILS(es_gather(table, listed, es_f32_output(rows, out.count + 1), NULL), ES_SIZE_MISMATCH, "holds 25");
  FAILS(es_gather(table, listed, (es_output){rows, out.count, ES_F32, 0, SIZE_MAX}, NULL), ES_SIZE_MISMATCH, "stride");
  uint8_t mask[2];
  FAILS(es_gather(table, listed, out,
                  &(es_lookup_options){.struct_size = sizeof(es_lookup_options), .mask = mask, .mask_count = 2}),
        ES_SIZE_MISMATCH, "mask");

  es_bags bags = {.struct_size = sizeof bags, .ids = listed};
  FAILS(es_pool(table, &bags, ES_SUM, none, NULL), ES_BAD_OFFSETS, "");
  bags.offsets = listed;
  FAILS(es_pool(table, &bags, ES_SUM, es_f32_output(rows, 2 * USER_DIM), NULL), ES_BAD_OFFSETS, "");
  bags.bag_size = 1;
  REFUSES(es_pool(table, &bags, ES_SUM, out, NULL), "only one of");
  bags.offsets = (es_array){0};
  REFUSES(es_pool(table, &bags, 4, out, NULL), "the pooling is 4");
  bags.weights = es_f32(rows, 0);
  FAILS(es_pool(table, &bags, ES_SUM, out, NULL), ES_SIZE_MISMATCH, "'weights' has 0");
  bags.weights = listed;
  REFUSES(es_pool(table, &bags, ES_SUM, out, NULL), "the type of 'weights'");

  OK(es_gather(table, listed, out, NULL));
  CHECK(has_rows(USERS, ids, 3, rows));
}

static void refuses_mixed_up_handles(const es_model* model, es_reader* table, es_reader* whole) {
  const char* const keys[] = {"items", NULL};
  const es_output out = es_f32_output(rows, 3 * USER_DIM);
  es_batch batch = {.struct_size = sizeof batch, .keys = keys, .key_count = 2};
  es_reader* other;
  es_prefetched* early;
  REFUSES(es_gather(whole, es_i64(ids, 3), out, NULL), "es_table_reader");
  REFUSES(es_lookup(table, &batch, none, none, NULL), "es_model_reader");
  REFUSES(es_lookup(whole, &batch, none, none, NULL), "entry 1 of 'keys' is NULL");
  batch.lengths = batch.offsets = es_i64(ids, 3);
  REFUSES(es_lookup(whole, &batch, none, none, NULL), "not both");

  es_reader_options options = {.struct_size = sizeof options, .bad_ids = 3};
  REFUSES(es_table_reader(model, "users", &options, &other), "bad_ids is 3");
  REFUSES(es_model_reader(model, &options, &other), "only a table's reader");
  options = (es_reader_options){.struct_size = sizeof options, .outputs = keys, .output_count = 1};
  REFUSES(es_table_reader(model, "users", &options, &other), "takes outputs");

  OK(es_table_reader(model, "items", NULL, &other));
  es_reader* const wrong[] = {other, whole};
  for (size_t i = 0; i < 2; ++i) {
    OK(es_prefetch_gather(table, es_i64(ids, 3), &early));
    REFUSES(es_finish(wrong[i], early, out, none, NULL), "from another table");
    REFUSES(es_finish(table, early, out, none, NULL), "consumed");
    es_prefetched_free(early);
  }
  es_reader_free(other);
}

static void takes_structs_of_other_releases(const es_model* model) {
  const char* const wanted[] = {"users"};
  es_model* opened;
  es_model_info info = {.struct_size = sizeof info};
  struct {
    es_open_options known;
    uint64_t added[2];
  } newer = {{.struct_size = sizeof newer, .tensors = wanted, .tensor_count = 1}, {0, 0}};
  OK(es_open("model.safetensors", &newer.known, &opened));
  OK(es_describe(opened, &info));
  CHECK(info.table_count == 1);
  es_model_free(opened);
  newer.added[1] = (uint64_t)1 << 63;
  FAILS(es_open("model.safetensors", &newer.known, &opened), ES_UNSUPPORTED, "sets a field");

  // What follows an older struct is neither read nor written.
  newer.known.struct_size = offsetof(es_open_options, tensors);
  OK(es_open("model.safetensors", &newer.known, &opened));
  info = (es_model_info){.struct_size = offsetof(es_model_info, warnings), .warning_count = 77};
  OK(es_describe(opened, &info));
  CHECK(info.table_count == 3 && info.warning_count == 77 && info.struct_size == offsetof(es_model_info, warnings));
  es_model_free(opened);

  const size_t slips[] = {0, sizeof(void*), sizeof newer.known - 1, SIZE_MAX - 7};
  for (size_t i = 0; i < COUNT(slips); ++i) {
    newer.known.struct_size = slips[i];
    REFUSES(es_open("model.safetensors", &newer.known, &opened), "struct_size");
  }

  struct {
    es_counts known;
    uint64_t added;
  } counts[3] = {{{.struct_size = sizeof *counts}, 5}};
  OK(es_statistics(model, &counts->known, 3));
  CHECK(strcmp(counts[2].known.table, "history") == 0 && counts[0].added == 0);
}

/// Uses what is left after each free, which AddressSanitizer watches.
static void frees_in_any_order(void) {
  for (int order = 0; order < 10; ++order) {
    es_threads* threads;
    es_model* model;
    es_reader* reader;
    es_prefetched* early;
    es_update* update;
    int is_ready = 0;
    OK(es_threads_start(2, &threads));
    OK(es_open("model.safetensors",
               &(es_open_options){.struct_size = sizeof(es_open_options),
                                  .ram = 1 << 20,
                                  .updates = "updates",
                                  .keeps_statistics = 1,
                                  .threads = threads},
               &model));
    OK(es_table_reader(
        model, "items",
        &(es_reader_options){.struct_size = sizeof(es_reader_options), .threads = threads, .prefetch_threads = threads},
        &reader));
    OK(es_prefetch_gather(reader, es_i64(ids, 3), &early));
    OK(es_update_begin(model, &update));
    for (int step = 0; step < 5; ++step) {
      switch ((order + (order < 5 ? step : 5 - step)) % 5) {
        case 0: es_threads_free(threads); break;
        case 1: es_model_free(model); break;
        case 2: es_reader_free(reader), reader = NULL; break;
        case 3: es_prefetched_free(early), early = NULL; break;
        default: es_update_free(update), update = NULL;
      }
      float out[ITEM_DIM];
      if (reader != NULL)
        OK(es_gather(reader, es_i64(ids, 1), es_f32_output(out, ITEM_DIM), NULL)), CHECK(has_rows(ITEMS, ids, 1, out));
      if (early != NULL) OK(es_is_ready(early, UINT64_MAX, &is_ready)), CHECK(is_ready);
      if (update != NULL) OK(es_update_set(update, "users", es_i64(ids, 1), es_f32(rows, USER_DIM)));
      if (update != NULL && step == 3) OK(es_update_apply(update, 0, NULL));
    }
  }
}

static void names_statuses_and_cuts_messages(const es_model* model) {
  const char* const names[] = {
      "ok",        "invalid_argument", "bad_id",      "bad_offsets", "size_mismatch", "bad_value", "bad_plan",
      "not_found", "bad_file",         "unsupported", "io",          "busy",          "timed_out", "out_of_memory",
      "device",    "unknown"};
  const es_status codes[] = {ES_OK,
                             ES_INVALID_ARGUMENT,
                             ES_BAD_ID,
                             ES_BAD_OFFSETS,
                             ES_SIZE_MISMATCH,
                             ES_BAD_VALUE,
                             ES_BAD_PLAN,
                             ES_NOT_FOUND,
                             ES_BAD_FILE,
                             ES_UNSUPPORTED,
                             ES_IO,
                             ES_BUSY,
                             ES_TIMED_OUT,
                             ES_OUT_OF_MEMORY,
                             ES_DEVICE,
                             -1};
  for (size_t i = 0; i < COUNT(codes); ++i) CHECK(strcmp(es_status_name(codes[i]), names[i]) == 0);

  static char name[10002] = "x";
  for (size_t i = 1; i < 10001; i += 2) name[i] = '\xc3', name[i + 1] = '\xa9';
  es_reader* reader;
  FAILS(es_table_reader(model, name, NULL, &reader), ES_NOT_FOUND, "\xc3\xa9...");
  FAILS(es_table_reader(model, name + 1, NULL, &reader), ES_NOT_FOUND, "\xc3\xa9...");
}

int main(void) {
  es_model* model;
  es_reader *table, *whole;
  CHECK(*es_last_error() == '\0');
  enter_scratch_folder();
  OK(es_open("model.safetensors", &(es_open_options){.struct_size = sizeof(es_open_options), .keeps_statistics = 1},
             &model));
  OK(es_table_reader(model, "users", NULL, &table));
  OK(es_model_reader(model, NULL, &whole));
  refuses_null(model, table, whole);
  refuses_bad_arrays(table);
  refuses_mixed_up_handles(model, table, whole);
  takes_structs_of_other_releases(model);
  frees_in_any_order();
  names_statuses_and_cuts_messages(model);
  es_model_free(model), es_reader_free(table), es_reader_free(whole);
  return 0;
}
