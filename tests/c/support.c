// The definitions for support.h.
#define _XOPEN_SOURCE 700
#include <ftw.h>
#include <math.h>
#include <unistd.h>

#include "support.h"

static const size_t dims[] = {USER_DIM, ITEM_DIM, HISTORY_DIM};
static char folder[] = "c_test_XXXXXX";

void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
  exit(1);
}

void check_status(es_status got, es_status wanted, const char* text, const char* file, int line) {
  if (got == wanted && strstr(es_last_error(), text) != NULL) return;
  fprintf(stderr, "%s:%d: wanted %s with \"%s\", but got %s; the last error is \"%s\"\n", file, line,
          es_status_name(wanted), text, es_status_name(got), es_last_error());
  exit(1);
}

void write_text(const char* path, const char* text) {
  FILE* file = fopen(path, "w");
  CHECK(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

void write_safetensors(const char* path, const char* header, const void* data, size_t bytes) {
  const uint64_t size = (strlen(header) + 7) / 8 * 8;
  FILE* file = fopen(path, "wb");
  CHECK(file != NULL && fwrite(&size, 8, 1, file) == 1 && fprintf(file, "%-*s", (int)size, header) > 0);
  CHECK(fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

float weight_at(int table, int64_t row, size_t column) {
  return (float)((table * 31 + row * 7 + (row / 251 + 3) * (int64_t)column) % 251 - 125);
}

static void write_model(void) {
  static const int64_t rows[] = {USER_ROWS, ITEM_ROWS, HISTORY_ROWS};
  static float values[USER_ROWS * USER_DIM + ITEM_ROWS * ITEM_DIM + HISTORY_ROWS * HISTORY_DIM];
  static const char* const names[] = {"embedding_bags.users", "embedding_bags.items", "embeddings.history"};
  char header[2048] =
      "{\"__metadata__\": {\"embshard\": \"{\\\"version\\\": 2, \\\"tables\\\": ["
      "{\\\"name\\\": \\\"users\\\", \\\"feature_names\\\": [\\\"viewer\\\", \\\"author\\\"], "
      "\\\"pooling\\\": \\\"MEAN\\\", \\\"padding_idx\\\": 7, \\\"is_weighted\\\": false}, {\\\"name\\\": "
      "\\\"items\\\"}, "
      "{\\\"name\\\": \\\"history\\\", \\\"pooling\\\": \\\"NONE\\\"}]}\"}";
  size_t end = 0;
  for (int table = USERS; table <= HISTORY; ++table) {
    const size_t begin = end, used = strlen(header);
    for (int64_t row = 0; row < rows[table]; ++row) {
      for (size_t column = 0; column < dims[table]; ++column) values[end++] = weight_at(table, row, column);
    }
    snprintf(header + used, sizeof header - used,
             ", \"%s.weight\": {\"dtype\": \"F32\", \"shape\": [%d, %zu], \"data_offsets\": [%zu, %zu]}%s",
             names[table], (int)rows[table], dims[table], 4 * begin, 4 * end, table == HISTORY ? "}" : "");
  }
  write_safetensors("model.safetensors", header, values, sizeof values);
}

static int remove_entry(const char* path, const struct stat* status, int kind, struct FTW* place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

static void leave_scratch_folder(void) {
  if (chdir("..") == 0) nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

void enter_scratch_folder(void) {
  CHECK(mkdtemp(folder) != NULL && chdir(folder) == 0 && atexit(leave_scratch_folder) == 0);
  write_model();
}

int64_t random_below(int64_t bound) {
  static uint64_t state = 1;
  state = state * 6364136223846793005U + 1442695040888963407U;
  return (int64_t)(state >> 33) % bound;
}

double element_at(const void* values, es_type type, size_t index) {
  if (type == ES_F32) return ((const float*)values)[index];
  const int bits = ((const uint16_t*)values)[index], width = type == ES_F16 ? 10 : 7, bias = type == ES_F16 ? 15 : 127;
  const int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
  const double size = ldexp(exponent == 0 ? 2 * fraction : (1 << width) + fraction, exponent - bias - width);
  return bits >> 15 != 0 ? -size : size;
}

int has_rows(int table, const int64_t* ids, size_t count, const float* out) {
  for (size_t i = 0; i < count * dims[table]; ++i) {
    if (out[i] != weight_at(table, ids[i / dims[table]], i % dims[table])) return 0;
  }
  return 1;
}

int has_pooled(int table, const int64_t* ids, size_t count, const float* weights, es_pooling pooling, int64_t padding,
               const float* out) {
  for (size_t column = 0; column < dims[table]; ++column) {
    double wanted = 0, terms = 0;
    for (size_t i = 0; i < count; ++i) {
      if (ids[i] == padding) continue;
      const double value = weight_at(table, ids[i], column) * (weights != NULL ? weights[i] : 1);
      wanted = pooling != ES_MAX ? wanted + value : terms == 0 ? value : fmax(wanted, value);
      ++terms;
    }
    if (pooling == ES_MEAN && terms != 0) wanted /= terms;
    if (!(fabs(out[column] - wanted) <= (pooling == ES_MEAN ? 2e-7 * fabs(wanted) : 0))) return 0;
  }
  return 1;
}
