// Opens any model through the C API with 1 GiB of memory, says what it chose, and prints some rows of a table.
//
//   from_c MODEL TABLE ID...
#include <embshard.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

static void stop(const char* message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void check(es_status status) {
  if (status != ES_OK) stop(es_last_error());
}

static int64_t parse_id(const char* text) {
  char* end;
  errno = 0;
  const int64_t id = strtoll(text, &end, 10);
  if (errno != 0 || end == text || *end != '\0') stop("an id is a whole number");
  return id;
}

int main(int argc, char** argv) {
  if (argc < 4) stop("usage: from_c MODEL TABLE ID...");

  const es_open_options options = {.struct_size = sizeof options, .ram = 1 << 30};
  es_model* model;
  check(es_open(argv[1], &options, &model));

  es_model_info info = {.struct_size = sizeof info};
  check(es_describe(model, &info));
  puts(info.description);
  for (size_t i = 0; i < info.warning_count; ++i) fprintf(stderr, "warning: %s\n", info.warnings[i]);

  es_table_info table = {.struct_size = sizeof table};
  es_reader* reader;
  check(es_describe_table(model, argv[2], &table));
  check(es_table_reader(model, argv[2], NULL, &reader));

  const size_t count = (size_t)argc - 3;
  int64_t* ids = calloc(count, sizeof *ids);
  float* rows = calloc(count * table.dim, sizeof *rows);
  if (ids == NULL || rows == NULL) stop("there is not enough memory");
  for (size_t i = 0; i < count; ++i) ids[i] = parse_id(argv[3 + i]);
  check(es_gather(reader, es_i64(ids, count), es_f32_output(rows, count * table.dim), NULL));
  for (size_t i = 0; i < count * table.dim; ++i) printf("%g%c", rows[i], (i + 1) % table.dim == 0 ? '\n' : ' ');

  free(ids);
  free(rows);
  es_reader_free(reader);
  es_model_free(model);
  return 0;
}
