// For the tests of the C API, in C and C++: checks, a model on disk, and what its lookups must give.
#ifndef EMBSHARD_TESTS_C_SUPPORT_H
#define EMBSHARD_TESTS_C_SUPPORT_H

#include <embshard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CHECK(condition) check(!!(condition), #condition, __FILE__, __LINE__)
#define OK(call) check_status(call, ES_OK, "", __FILE__, __LINE__)
/// The call must give `status`, with `text` in its message.
#define FAILS(call, status, text) check_status(call, status, text, __FILE__, __LINE__)
#define COUNT(array) (sizeof(array) / sizeof *(array))

void check(int holds, const char* condition, const char* file, int line);
void check_status(es_status got, es_status wanted, const char* text, const char* file, int line);

/// "model.safetensors" has three FP32 tables. The mean of "users" is read by "viewer" and "author" and has a padding
/// id, "items" is summed, and "history" is a sequence table.
enum { USERS, ITEMS, HISTORY };
enum { USER_ROWS = 1000, USER_DIM = 8, PADDING = 7, ITEM_ROWS = 60000, ITEM_DIM = 32 };
enum { HISTORY_ROWS = 100, HISTORY_DIM = 4 };

/// Moves to a new folder that has that model, and is removed at exit.
void enter_scratch_folder(void);
void write_text(const char* path, const char* text);
void write_safetensors(const char* path, const char* header, const void* data, size_t bytes);

/// A small integer, so that sums are exact, as are FP16 and BF16 copies.
float weight_at(int table, int64_t row, size_t column);
/// A seeded number below `bound`.
int64_t random_below(int64_t bound);
/// Element `index` of an array of any float type.
double element_at(const void* values, es_type type, size_t index);

int has_rows(int table, const int64_t* ids, size_t count, const float* out);
/// Whether `out` is what one bag pools to. `weights` may be null, and `padding` -1.
int has_pooled(int table, const int64_t* ids, size_t count, const float* weights, es_pooling pooling, int64_t padding,
               const float* out);

#ifdef __cplusplus
}
#endif

#endif
