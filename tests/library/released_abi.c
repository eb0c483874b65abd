/* All that libqfs has promised to programs that are already compiled. This file compiles only while qfs.h agrees with
 * it, and tests/test_abi.py requires the library to export these functions. Add new names here; change no line. */
#include "include/qfs.h"

#define VALUE(name, value) _Static_assert((name) == (value), #name " has another value")
#define FIELD(Struct, name, offset, ...)                                                                               \
    _Static_assert(offsetof(Struct, name) == (offset) &&                                                               \
                       __builtin_types_compatible_p(__typeof__(((Struct *)0)->name), __VA_ARGS__),                     \
                   #Struct "." #name " has moved, or has another type")
#define SIZE(Struct, bytes) _Static_assert(sizeof(Struct) == (bytes), #Struct " has another size")
/* A struct that tells its own size, or that only the library allocates, may get more fields at its end. */
#define LEAST_SIZE(Struct, bytes) _Static_assert(sizeof(Struct) >= (bytes), #Struct " has shrunk")

VALUE(QFS_ERROR_NOT_FOUND, 1);
VALUE(QFS_ERROR_DAMAGED, 2);
VALUE(QFS_ERROR_UNSUPPORTED, 3);
VALUE(QFS_ERROR_LIMIT, 4);
VALUE(QFS_ERROR_IO, 5);
VALUE(QFS_ERROR_MEMORY, 6);
VALUE(QFS_ERROR_MISUSE, 7);
VALUE(QFS_ERROR_CANCELLED, 8);
VALUE(QFS_NAMES_STORED, 0);
VALUE(QFS_NAMES_CHECKPOINT, 1);
VALUE(QFS_DTYPE_DEFAULT, 0);
VALUE(QFS_FLOAT32, 1);
VALUE(QFS_FLOAT16, 2);
VALUE(QFS_BFLOAT16, 3);
VALUE(QFS_BOOL, 4);
VALUE(QFS_UINT8, 5);
VALUE(QFS_INT8, 6);
VALUE(QFS_UINT16, 7);
VALUE(QFS_INT16, 8);
VALUE(QFS_UINT32, 9);
VALUE(QFS_INT32, 10);
VALUE(QFS_UINT64, 11);
VALUE(QFS_INT64, 12);
VALUE(QFS_FLOAT64, 13);
VALUE(QFS_DIFF_TENSORS, 0);
VALUE(QFS_DIFF_GROUPS, 1);
VALUE(QFS_DIFF_OVERALL, 2);
VALUE(QFS_DIFF_ONLY_IN_ORIGINAL, 3);
VALUE(QFS_DIFF_ONLY_IN_CANDIDATE, 4);

SIZE(qfs_error, 4096);
FIELD(qfs_error, kind, 0, qfs_error_kind);
FIELD(qfs_error, error_number, 4, int);
FIELD(qfs_error, message, 8, char[4088]);

SIZE(qfs_cost, 16);
FIELD(qfs_cost, request_size, 0, uint64_t);
FIELD(qfs_cost, requests, 8, unsigned);

LEAST_SIZE(qfs_storage, 80);
FIELD(qfs_storage, struct_size, 0, size_t);
FIELD(qfs_storage, user, 8, void *);
FIELD(qfs_storage, list, 16,
      bool (*)(void *user, const char *path, qfs_add_entry *add, void *listing, qfs_error *error));
FIELD(qfs_storage, open, 24, bool (*)(void *user, const char *path, void **file, uint64_t *size, qfs_error *error));
FIELD(qfs_storage, read, 32,
      bool (*)(void *user, void *file, uint64_t offset, size_t size, void *out, qfs_error *error));
FIELD(qfs_storage, close, 40, void (*)(void *user, void *file));
FIELD(qfs_storage, stamp, 48, uint64_t (*)(void *user, void *file));
FIELD(qfs_storage, is_for_urls, 56, bool);
FIELD(qfs_storage, cost, 64, qfs_cost (*)(void *user, void *file));
FIELD(qfs_storage, cancel, 72, void (*)(void *user, void *file));

LEAST_SIZE(qfs_target, 72);
FIELD(qfs_target, struct_size, 0, size_t);
FIELD(qfs_target, user, 8, void *);
FIELD(qfs_target, create, 16, bool (*)(void *user, const char *name, void **file, qfs_error *error));
FIELD(qfs_target, write, 24, bool (*)(void *user, void *file, const void *bytes, size_t size, qfs_error *error));
FIELD(qfs_target, close, 32, bool (*)(void *user, void *file, bool keeps, qfs_error *error));
FIELD(qfs_target, list, 40, bool (*)(void *user, qfs_add_file *add, void *listing, qfs_error *error));
FIELD(qfs_target, size, 48, bool (*)(void *user, const char *name, uint64_t *size, qfs_error *error));
FIELD(qfs_target, read, 56, bool (*)(void *user, const char *name, void *out, size_t size, qfs_error *error));
FIELD(qfs_target, remove, 64, bool (*)(void *user, const char *name, qfs_error *error));

LEAST_SIZE(qfs_diff_row, 104);
FIELD(qfs_diff_row, name, 0, const char *);
FIELD(qfs_diff_row, encoding, 8, const char *);
FIELD(qfs_diff_row, error, 16, const char *);
FIELD(qfs_diff_row, rmse, 24, double);
FIELD(qfs_diff_row, relative_rmse, 32, double);
FIELD(qfs_diff_row, max_error, 40, double);
FIELD(qfs_diff_row, cosine, 48, double);
FIELD(qfs_diff_row, bits, 56, double);
FIELD(qfs_diff_row, differing, 64, uint64_t);
FIELD(qfs_diff_row, nonfinite, 72, uint64_t);
FIELD(qfs_diff_row, tensors, 80, uint64_t);
FIELD(qfs_diff_row, stored_bytes, 88, uint64_t);
FIELD(qfs_diff_row, rank, 96, uint64_t);

/* C allows a second declaration only if it has the same type. */
// NOLINTBEGIN(readability-redundant-declaration)
typedef bool qfs_add_entry(void *listing, const char *name, bool is_folder);
typedef bool qfs_add_variant(void *listing, const char *name);
typedef bool qfs_progress(void *user, const char *stage, uint64_t done, uint64_t total);
typedef bool qfs_add_file(void *listing, const char *name);

const char *qfs_version(void);
qfs_context *qfs_context_new(const char *options, qfs_error *error);
void qfs_context_free(qfs_context *context);
qfs_model *qfs_open(qfs_context *context, const char *source, const char *options, qfs_error *error);
void qfs_close(qfs_model *model);
const char *qfs_source(const qfs_model *model);
const char *qfs_manifest(qfs_model *model, qfs_error *error);
const char *qfs_fingerprint(const qfs_model *model);
const char *qfs_local_fingerprint(const qfs_model *model);
size_t qfs_warning_count(const qfs_model *model);
const char *qfs_warning_code(const qfs_model *model, size_t index);
const char *qfs_warning_message(const qfs_model *model, size_t index);
size_t qfs_dtype_size(qfs_dtype dtype);
const qfs_tensor *const *qfs_tensors(qfs_model *model, qfs_names names, size_t *count, qfs_error *error);
const qfs_tensor *qfs_find_tensor(qfs_model *model, qfs_names names, const char *name, qfs_error *error);
const char *qfs_tensor_name(const qfs_tensor *tensor);
size_t qfs_tensor_name_size(const qfs_tensor *tensor);
size_t qfs_tensor_rank(const qfs_tensor *tensor);
const uint64_t *qfs_tensor_shape(const qfs_tensor *tensor);
uint64_t qfs_tensor_elements(const qfs_tensor *tensor);
const char *qfs_tensor_encoding(const qfs_tensor *tensor);
uint64_t qfs_tensor_stored_bytes(const qfs_tensor *tensor);
qfs_dtype qfs_tensor_dtype(const qfs_tensor *tensor);
uint64_t qfs_tensor_granule(const qfs_tensor *tensor);
bool qfs_read(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out, qfs_error *error);
bool qfs_read_checked(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out,
                      uint64_t *overflows, qfs_error *error);
const qfs_part *const *qfs_tensor_parts(const qfs_tensor *tensor, size_t *count, qfs_error *error);
const char *qfs_part_name(const qfs_part *part);
const char *qfs_part_encoding(const qfs_part *part);
size_t qfs_part_rank(const qfs_part *part);
const uint64_t *qfs_part_shape(const qfs_part *part);
uint64_t qfs_part_size(const qfs_part *part);
bool qfs_part_read(const qfs_part *part, uint64_t offset, size_t size, void *out, qfs_error *error);
qfs_dtype qfs_checkpoint_dtype(const qfs_model *model);
bool qfs_checkpoint_names_dtype(const qfs_model *model);
const qfs_file *const *qfs_checkpoint_files(qfs_model *model, qfs_dtype dtype, size_t *count, qfs_error *error);
const char *qfs_file_name(const qfs_file *file);
bool qfs_file_is_weights(const qfs_file *file);
bool qfs_file_size(const qfs_file *file, uint64_t *size, qfs_error *error);
bool qfs_file_read(const qfs_file *file, uint64_t offset, size_t size, void *out, qfs_error *error);
qfs_model *qfs_open_in(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                       qfs_error *error);
qfs_model *qfs_open_side(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                         qfs_error *error);
bool qfs_check_sides(qfs_model *const *models, size_t count, qfs_error *error);
bool qfs_list_variants(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                       const qfs_model *original, qfs_add_variant *add, void *listing, qfs_error *error);
qfs_model *qfs_open_variant(qfs_context *context, const qfs_storage *storage, const char *source, const char *options,
                            const char *variant, qfs_error *error);
qfs_job *qfs_export_plan(qfs_model *model, const char *destination, const qfs_target *target, const char *settings,
                         qfs_error *error);
qfs_job *qfs_diff_plan(qfs_model *const *models, size_t count, const char *settings, qfs_error *error);
qfs_job *qfs_verify_plan(qfs_model *model, qfs_error *error);
void qfs_job_free(qfs_job *job);
bool qfs_job_run(qfs_job *job, qfs_progress *progress, void *user, qfs_error *error);
const char *qfs_job_report(qfs_job *job, qfs_error *error);
bool qfs_job_has_findings(const qfs_job *job);
size_t qfs_job_warning_count(const qfs_job *job);
const char *qfs_job_warning_code(const qfs_job *job, size_t index);
const char *qfs_job_warning_message(const qfs_job *job, size_t index);
bool qfs_job_begin(qfs_job *job, qfs_error *error);
size_t qfs_job_part_count(const qfs_job *job);
bool qfs_job_part_is_done(const qfs_job *job, size_t part);
const char *qfs_job_run_part(qfs_job *job, size_t part, qfs_progress *progress, void *user, qfs_error *error);
bool qfs_job_add_result(qfs_job *job, size_t part, const char *result, qfs_error *error);
const qfs_diff_row *const *qfs_diff_rows(qfs_job *job, size_t candidate, qfs_diff_table table, size_t *count,
                                         qfs_error *error);
char *qfs_label(const char *const *sources, size_t count, size_t index, qfs_error *error);
char *qfs_group(const char *name, const char *by, qfs_error *error);
bool qfs_check_html_path(const char *path, qfs_error *error);
bool qfs_write_score_html(const char *result, const char *path, qfs_error *error);
// NOLINTEND(readability-redundant-declaration)
