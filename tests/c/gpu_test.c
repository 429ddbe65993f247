// Lookups into device memory through the C API.
#include <cuda_runtime_api.h>

#include "support.h"

enum { WIDTH = 2 * USER_DIM + ITEM_DIM, ROOM = 4 * ITEM_DIM };
static const es_output none;
static const int64_t ids[] = {ITEM_ROWS - 1, 4, PADDING, 99};
static cudaStream_t stream;
static void* device_memory;

static es_output on_device(size_t first, size_t count) {
  return (es_output){(float*)device_memory + first, count, ES_F32, 1, 0};
}

/// Waits only for the stream, so a lookup that went elsewhere shows. It leaves zeros for the next.
static const float* downloaded(void) {
  static float values[ROOM];
  CHECK(cudaMemcpyAsync(values, device_memory, sizeof values, cudaMemcpyDeviceToHost, stream) == cudaSuccess);
  CHECK(cudaMemsetAsync(device_memory, 0, sizeof values, stream) == cudaSuccess);
  CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
  return values;
}

static void looks_up_a_table(es_reader* reader, const es_lookup_options* call) {
  const es_bags bags = {.struct_size = sizeof bags, .ids = es_i64(ids, 4), .bag_size = 4};
  es_prefetched *rows, *sums;
  OK(es_gather(reader, bags.ids, on_device(0, ROOM), call));
  CHECK(has_rows(ITEMS, ids, 4, downloaded()));
  OK(es_pool(reader, &bags, ES_MAX, on_device(0, ITEM_DIM), call));
  CHECK(has_pooled(ITEMS, ids, 4, NULL, ES_MAX, -1, downloaded()));

  OK(es_prefetch_gather(reader, bags.ids, &rows));
  OK(es_prefetch_pool(reader, &bags, 0, &sums));
  OK(es_finish(reader, sums, on_device(0, ITEM_DIM), none, call));
  CHECK(has_pooled(ITEMS, ids, 4, NULL, ES_SUM, -1, downloaded()));
  OK(es_finish(reader, rows, on_device(0, ROOM), none, call));
  CHECK(has_rows(ITEMS, ids, 4, downloaded()));
  es_prefetched_free(rows), es_prefetched_free(sums);

  float on_host[ROOM];
  OK(es_gather(reader, bags.ids, es_f32_output(on_host, ROOM), call));
  CHECK(has_rows(ITEMS, ids, 4, on_host));

  const int64_t bad = ITEM_ROWS;
  const es_status status = es_gather(reader, es_i64(&bad, 1), on_device(0, ITEM_DIM), call);
  FAILS(status != ES_OK ? status : es_wait(reader, NULL), ES_BAD_ID, "id 60000");
  OK(es_wait(reader, NULL));
}

static void looks_up_a_model(es_reader* reader, const es_lookup_options* call) {
  const char* const keys[] = {"items", "viewer", "author", "history"};
  const int32_t lengths[] = {1, 2, 0, 1};
  const es_batch batch = {
      .struct_size = sizeof batch, .keys = keys, .key_count = 4, .ids = es_i64(ids, 4), .lengths = es_i32(lengths, 4)};
  float on_host[HISTORY_DIM];
  FAILS(es_lookup(reader, &batch, on_device(0, WIDTH), es_f32_output(on_host, HISTORY_DIM), call), ES_INVALID_ARGUMENT,
        "other output");
  for (int is_prefetched = 0; is_prefetched < 2; ++is_prefetched) {
    es_prefetched* early = NULL;
    if (is_prefetched) OK(es_prefetch_lookup(reader, &batch, &early));
    OK(is_prefetched ? es_finish(reader, early, on_device(0, WIDTH), on_device(WIDTH, HISTORY_DIM), call)
                     : es_lookup(reader, &batch, on_device(0, WIDTH), on_device(WIDTH, HISTORY_DIM), call));
    const float* out = downloaded();
    CHECK(has_pooled(USERS, ids + 1, 2, NULL, ES_MEAN, PADDING, out) && has_rows(ITEMS, ids, 1, out + 2 * USER_DIM));
    CHECK(has_rows(HISTORY, ids + 3, 1, out + WIDTH));
    es_prefetched_free(early);
  }
}

int main(void) {
  int gpus = 0;
  if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0) return fputs("skipped: there is no GPU\n", stderr), 77;
  CHECK(es_has_cuda() && cudaSetDevice(gpus - 1) == cudaSuccess);
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  CHECK(cudaMalloc(&device_memory, ROOM * sizeof(float)) == cudaSuccess);
  enter_scratch_folder();

  // All on the GPU, none there, and some on each tier.
  const es_open_options budgets[] = {{.hbm = 1 << 26}, {.ram = 1 << 26}, {.ram = 1 << 20, .hbm = 1 << 20}};
  for (size_t i = 0; i < COUNT(budgets); ++i) {
    es_open_options options = budgets[i];
    options.struct_size = sizeof options, options.gpu = gpus - 1;
    const es_reader_options on_gpu = {.struct_size = sizeof on_gpu, .uses_gpu = 1};
    const es_lookup_options call = {.struct_size = sizeof call, .stream = stream};
    es_model* model;
    es_reader *table, *whole;
    OK(es_open("model.safetensors", &options, &model));
    OK(es_table_reader(model, "items", &on_gpu, &table));
    OK(es_model_reader(model, &on_gpu, &whole));
    es_model_free(model);
    looks_up_a_table(table, &call);
    looks_up_a_model(whole, &call);
    es_reader_free(table), es_reader_free(whole);
  }
  es_model* model;
  FAILS(es_open("model.safetensors",
                &(es_open_options){.struct_size = sizeof(es_open_options), .hbm = 1 << 26, .gpu = gpus}, &model),
        ES_DEVICE, "this machine has");
  CHECK(cudaFree(device_memory) == cudaSuccess && cudaStreamDestroy(stream) == cudaSuccess);
  return 0;
}
