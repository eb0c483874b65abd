/* libqfs reads a quantized model as dense tensors.
 *
 * Every function may be called from any thread, and on both sides of a fork(). A pointer that a model gives lives
 * until that model is closed. A function that takes a qfs_error returns false or NULL if it fails, and then fills the
 * error unless that is NULL. No other pointer may be NULL unless that is said.
 *
 * Later releases keep all that is here, and may add functions and enumerators. */
#ifndef QFS_H
#define QFS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QFS_API __attribute__((visibility("default")))

/** Returns the library's version, as "MAJOR.MINOR.PATCH". */
QFS_API const char *qfs_version(void);

/* Errors */

typedef enum qfs_error_kind {
    QFS_ERROR_NOT_FOUND = 1,   /**< a model, a file of it, a variant or a tensor is not there */
    QFS_ERROR_DAMAGED = 2,     /**< the model contradicts its format, or itself */
    QFS_ERROR_UNSUPPORTED = 3, /**< it may be sound, but qfs does not read it */
    QFS_ERROR_LIMIT = 4,       /**< it is past one of the limits on what a model may ask */
    QFS_ERROR_IO = 5,          /**< the storage failed, or a file changed (ESTALE); a retry may succeed */
    QFS_ERROR_MEMORY = 6,
    QFS_ERROR_MISUSE = 7,    /**< an argument or an option is wrong */
    QFS_ERROR_CANCELLED = 8, /**< the caller stopped a job */
} qfs_error_kind;

typedef struct qfs_error {
    qfs_error_kind kind;
    int error_number;   /**< the errno behind it, or 0; never 0 for QFS_ERROR_IO */
    char message[4088]; /**< one line of UTF-8 for people, safe to print; its wording may change */
} qfs_error;

/* Contexts */

/** A context holds a cache and threads, which any number of models share. */
typedef struct qfs_context qfs_context;

/** Makes a context. `options` is NULL, or a list as for `mount.qfs -o` with cache_size= and threads=. Threads start on
 * first use. */
QFS_API qfs_context *qfs_context_new(const char *options, qfs_error *error);
/** Releases the context. Its open models stay usable, and the last one to close frees it. `context` may be NULL. */
QFS_API void qfs_context_free(qfs_context *context);

/* Models */

typedef struct qfs_model qfs_model;

/** Opens a model. `source` is what mount.qfs takes. `options` is NULL, or a list of its options for a model, such as
 * "variant=q4k,adapter=chat/,adapter=code/@0.5". A source with several variants fails unless one is chosen. */
QFS_API qfs_model *qfs_open(qfs_context *context, const char *source, const char *options, qfs_error *error);
/** Closes the model. No call on it, its tensors or its files may be under way. `model` may be NULL. */
QFS_API void qfs_close(qfs_model *model);

/** Returns the name that a diff has for the model: its source as it was given, or the path of its file after
 * qfs_open_variant(). */
QFS_API const char *qfs_source(const qfs_model *model);
/** Returns the text of the mount's manifest.json. */
QFS_API const char *qfs_manifest(qfs_model *model, qfs_error *error);

/** Returns 16 hex digits that tell whether two processes have opened the same model. They change with whatever could
 * change the checkpoint's files: the sources' sizes, times and a few of their bytes, the options that decide values,
 * and the library's version. */
QFS_API const char *qfs_fingerprint(const qfs_model *model);
/** Returns a stricter fingerprint, for two processes on one machine. It also tells a file from another with the same
 * size and time. */
QFS_API const char *qfs_local_fingerprint(const qfs_model *model);

/** Warnings say what was inferred or is doubtful. The library prints nothing, so show them to the user. */
QFS_API size_t qfs_warning_count(const qfs_model *model);
/** Returns a stable word, such as "inferred_layout", or NULL past the last warning. */
QFS_API const char *qfs_warning_code(const qfs_model *model, size_t index);
/** Returns one line that is safe to print, or NULL past the last warning. */
QFS_API const char *qfs_warning_message(const qfs_model *model, size_t index);

/* Tensors */

typedef struct qfs_tensor qfs_tensor;

typedef enum qfs_names {
    /** Tensors have the names that the manifest has. */
    QFS_NAMES_STORED = 0,
    /** Tensors have the original's names and row order. Without a checkpoint, this gives QFS_ERROR_UNSUPPORTED. */
    QFS_NAMES_CHECKPOINT = 1,
} qfs_names;

typedef enum qfs_dtype {
    QFS_DTYPE_DEFAULT = 0, /**< only for qfs_checkpoint_files() */
    QFS_FLOAT32 = 1,
    QFS_FLOAT16 = 2,
    QFS_BFLOAT16 = 3,
    QFS_BOOL = 4, /**< one byte each */
    QFS_UINT8 = 5,
    QFS_INT8 = 6,
    QFS_UINT16 = 7,
    QFS_INT16 = 8,
    QFS_UINT32 = 9,
    QFS_INT32 = 10,
    QFS_UINT64 = 11,
    QFS_INT64 = 12,
    QFS_FLOAT64 = 13, /**< only for reading tensors */
} qfs_dtype;

/** Returns the bytes of one element, or 0 if that is no dtype. */
QFS_API size_t qfs_dtype_size(qfs_dtype dtype);

/** Returns an array of `*count` tensors, in natural order. */
QFS_API const qfs_tensor *const *qfs_tensors(qfs_model *model, qfs_names names, size_t *count, qfs_error *error);
/** Returns the tensor of that name, or fails with QFS_ERROR_NOT_FOUND. */
QFS_API const qfs_tensor *qfs_find_tensor(qfs_model *model, qfs_names names, const char *name, qfs_error *error);

/** The name is valid UTF-8. It comes from the model, so escape it for a terminal. */
QFS_API const char *qfs_tensor_name(const qfs_tensor *tensor);
/** Returns the name's length in bytes, since a name can hold a NUL. */
QFS_API size_t qfs_tensor_name_size(const qfs_tensor *tensor);
/** Returns the number of axes. */
QFS_API size_t qfs_tensor_rank(const qfs_tensor *tensor);
/** Returns the length of each axis, outermost first. */
QFS_API const uint64_t *qfs_tensor_shape(const qfs_tensor *tensor);
/** Returns the product of those lengths. */
QFS_API uint64_t qfs_tensor_elements(const qfs_tensor *tensor);
/** Returns how the tensor is stored, such as "q4_k". */
QFS_API const char *qfs_tensor_encoding(const qfs_tensor *tensor);
/** Returns the bytes that the tensor takes in the model's files, scales included. */
QFS_API uint64_t qfs_tensor_stored_bytes(const qfs_tensor *tensor);
/** Returns QFS_FLOAT32, or the dtype of a tensor of integers or booleans. */
QFS_API qfs_dtype qfs_tensor_dtype(const qfs_tensor *tensor);
/** A read decodes whole runs of this many elements, so ranges that begin and end at multiples of it waste nothing. */
QFS_API uint64_t qfs_tensor_granule(const qfs_tensor *tensor);

/** Decodes `count` elements from the flat index `first`, in C order, on this thread and the context's. `out` has room
 * for them, and is aligned for `dtype`. Floats come in any float dtype, rounded once from their f32 value, and
 * integers only in their own. QFS_FLOAT64 is exact for a tensor stored as f64. After a failure `out` holds nothing
 * of use. */
QFS_API bool qfs_read(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out,
                      qfs_error *error);
/** Reads as qfs_read() does, and sets `*overflows` to the number of finite values that were too large for `dtype`, and
 * so became infinite. */
QFS_API bool qfs_read_checked(const qfs_tensor *tensor, qfs_dtype dtype, uint64_t first, uint64_t count, void *out,
                              uint64_t *overflows, qfs_error *error);

/* What is stored */

typedef struct qfs_part qfs_part;

/** Returns an array of the `*count` arrays that the tensor is decoded from: its codes, scales and the like. */
QFS_API const qfs_part *const *qfs_tensor_parts(const qfs_tensor *tensor, size_t *count, qfs_error *error);
/** Returns the name that the part has under the mount's stored/, such as "scales" or "blocks". It comes from the model,
 * so escape it for a terminal. */
QFS_API const char *qfs_part_name(const qfs_part *part);
/** Returns the type of the part's elements, such as "u8", "bf16" or "f8_e4m3". */
QFS_API const char *qfs_part_encoding(const qfs_part *part);
QFS_API size_t qfs_part_rank(const qfs_part *part);
QFS_API const uint64_t *qfs_part_shape(const qfs_part *part);
/** Returns the bytes of all the part's elements. */
QFS_API uint64_t qfs_part_size(const qfs_part *part);
/** Reads a range of those bytes, which are little-endian and in C order. */
QFS_API bool qfs_part_read(const qfs_part *part, uint64_t offset, size_t size, void *out, qfs_error *error);

/* The checkpoint's files */

typedef struct qfs_file qfs_file;

/** Returns the float dtype that the model's config names. Without one it is QFS_BFLOAT16 for a quantized model, and for
 * any other the dtype of most of its weights. */
QFS_API qfs_dtype qfs_checkpoint_dtype(const qfs_model *model);
/** Returns whether the config names that dtype. */
QFS_API bool qfs_checkpoint_names_dtype(const qfs_model *model);
/** Returns an array of the `*count` files under the mount's checkpoint/DTYPE/: config, tokenizer, shards and their
 * index. QFS_DTYPE_DEFAULT gives those that `qfs export` writes by default, in which no plain tensor is rounded. */
QFS_API const qfs_file *const *qfs_checkpoint_files(qfs_model *model, qfs_dtype dtype, size_t *count, qfs_error *error);
/** Returns a relative path that stays inside the folder. */
QFS_API const char *qfs_file_name(const qfs_file *file);
/** Returns whether the file is a shard that qfs makes of the tensors, or the index of those. */
QFS_API bool qfs_file_is_weights(const qfs_file *file);
/** Sets `*size` to the file's bytes. This generates the file if need be, which can fail. */
QFS_API bool qfs_file_size(const qfs_file *file, uint64_t *size, qfs_error *error);
/** Reads a range that lies inside the file. */
QFS_API bool qfs_file_read(const qfs_file *file, uint64_t offset, size_t size, void *out, qfs_error *error);

/* Storage other than the filesystem */

/** Takes an entry of a folder. If it returns false, stop the listing. */
typedef bool qfs_add_entry(void *listing, const char *name, bool is_folder);

/** A storage uses this to say what it costs to read a file. */
typedef struct qfs_cost {
    uint64_t request_size; /**< the bytes past which a longer read gains nothing */
    unsigned requests;     /**< how many reads of the file may run at once */
} qfs_cost;

/** Paths are the source, the folder that it is in ("." if it has no slash), and what is below those, joined with
 * slashes. A function that fails returns false and sets `error_number` or `kind`, and may put the cause in `message`;
 * qfs adds the path. The functions may not call this library. */
typedef struct qfs_storage {
    size_t struct_size; /**< sizeof(qfs_storage), which lets later releases add members */
    void *user;         /**< the first argument of each function; it must outlive the model */
    /** Calls `add` for each entry. A path that is no folder gives ENOENT or ENOTDIR. */
    bool (*list)(void *user, const char *path, qfs_add_entry *add, void *listing, qfs_error *error);
    /** Sets `*file` to anything, and `*size` to the file's bytes. */
    bool (*open)(void *user, const char *path, void **file, uint64_t *size, qfs_error *error);
    /** Reads all of a range inside the file, or fails; it must fail once the file has changed. Runs on many threads. */
    bool (*read)(void *user, void *file, uint64_t offset, size_t size, void *out, qfs_error *error);
    /** This is called once for each file that opened. */
    void (*close)(void *user, void *file);
    /** This may be NULL. It returns a number that differs between versions of an open file, for qfs_fingerprint(). */
    uint64_t (*stamp)(void *user, void *file);
    /** If this is set, the storage gets only the paths that have "://" in them, and leaves the others to the
     * filesystem. In such a path of adapter=, a final @NUMBER is always the strength. */
    bool is_for_urls;
    /** This may be NULL. With it, qfs joins neighbouring reads, and makes them ahead of time on threads of its own. */
    qfs_cost (*cost)(void *user, void *file);
    /** This may be NULL. It makes the file's reads that are under way fail soon, since it is about to be closed. With
     * this and `cost`, qfs also reads a little past what it was asked for. */
    void (*cancel)(void *user, void *file);
} qfs_storage;

/** Opens a model as qfs_open() does, but looks for the source and the paths in its options in that storage. The struct
 * is copied. */
QFS_API qfs_model *qfs_open_in(qfs_context *context, const qfs_storage *storage, const char *source,
                               const char *options, qfs_error *error);

/** Opens one side of a diff whose sides share their options. It is like qfs_open_in(), but variant= and revision= apply
 * only if this source leaves such a choice. qfs_diff_plan() then requires that each applies to some side. `storage` may
 * be NULL. */
QFS_API qfs_model *qfs_open_side(qfs_context *context, const qfs_storage *storage, const char *source,
                                 const char *options, qfs_error *error);
/** Checks that variant= and revision= each apply to some side, for a caller that compares the sides itself. */
QFS_API bool qfs_check_sides(qfs_model *const *models, size_t count, qfs_error *error);

/** Takes the name of a variant, which lives until it returns. If it returns false, the listing is cancelled. */
typedef bool qfs_add_variant(void *listing, const char *name);

/** As a candidate, a source with several variants stands for all of them. When qfs_open_side() fails with
 * QFS_ERROR_MISUSE, call this with the same arguments. It calls `add` for each variant, except for the original itself
 * and for files that are no model, such as an mmproj. If the open failed for another reason, this fails for it too. */
QFS_API bool qfs_list_variants(qfs_context *context, const qfs_storage *storage, const char *source,
                               const char *options, const qfs_model *original, qfs_add_variant *add, void *listing,
                               qfs_error *error);
/** Opens one of those variants as a side, which a diff names by its file. With a NULL variant it is qfs_open_side(). */
QFS_API qfs_model *qfs_open_variant(qfs_context *context, const qfs_storage *storage, const char *source,
                                    const char *options, const char *variant, qfs_error *error);

/* Jobs: what `qfs export`, `qfs diff` and `qfs verify` do. Plan one, run it, read its report, and free it. */

/** A job's models must stay open until it is freed. Only the calls on different parts of a job may overlap. */
typedef struct qfs_job qfs_job;

/** This is told how much of a stage, such as "exporting", is done, and returns false to cancel the job. It runs on any
 * thread, one call at a time for each running call, and may not call this library. */
typedef bool qfs_progress(void *user, const char *stage, uint64_t done, uint64_t total);

/** Takes a file of a target. If it returns false, stop the listing. */
typedef bool qfs_add_file(void *listing, const char *name);

/** A target is a folder outside the filesystem, for an export. Names are relative to it, and may have slashes.
 * Functions fail as those of a qfs_storage do. For a single file, only `create`, `write` and `close` are required. */
typedef struct qfs_target {
    size_t struct_size; /**< sizeof(qfs_target), which lets later releases add members */
    void *user;         /**< the first argument of each function; it must outlive the job */
    /** Sets `*file` to anything. The file must not appear under its name until it is kept. */
    bool (*create)(void *user, const char *name, void **file, qfs_error *error);
    /** Appends to the file. It may run on any thread. */
    bool (*write)(void *user, void *file, const void *bytes, size_t size, qfs_error *error);
    /** Keeps or discards the file. It is called once for each that was created. */
    bool (*close)(void *user, void *file, bool keeps, qfs_error *error);
    /** Calls `add` for each file, also for those in subfolders. A folder that is not there has none. */
    bool (*list)(void *user, qfs_add_file *add, void *listing, qfs_error *error);
    /** Sets `*size` to the file's bytes, or to UINT64_MAX if there is no such file. */
    bool (*size)(void *user, const char *name, uint64_t *size, qfs_error *error);
    /** Reads a whole small file. */
    bool (*read)(void *user, const char *name, void *out, size_t size, qfs_error *error);
    bool (*remove)(void *user, const char *name, qfs_error *error);
} qfs_target;

/** `settings` is NULL, or a list like the options: dtype=, names=, only= (repeated), shard_size= and single_file, as
 * the command's flags. With a `target`, which is copied, the destination is its name in messages; for a single file,
 * the target is the folder, and the destination ends in the file's name. Otherwise `target` is NULL.
 * "names=stored,single_file,dtype=bf16" gives the bytes of the mount's single/bf16/NAME.safetensors. */
QFS_API qfs_job *qfs_export_plan(qfs_model *model, const char *destination, const qfs_target *target,
                                 const char *settings, qfs_error *error);
/** `models` has the original and then the candidates. The settings are only=, sort=, by= and html=. */
QFS_API qfs_job *qfs_diff_plan(qfs_model *const *models, size_t count, const char *settings, qfs_error *error);
QFS_API qfs_job *qfs_verify_plan(qfs_model *model, qfs_error *error);
/** Frees the job. An export that has only begun is left so that the same plan resumes it. `job` may be NULL. */
QFS_API void qfs_job_free(qfs_job *job);

/** Begins the job if need be, runs each part that is not done, and finishes. `progress` may be NULL. After a failure
 * the job can only be freed. An export then keeps its finished shards, and the same plan resumes it. */
QFS_API bool qfs_job_run(qfs_job *job, qfs_progress *progress, void *user, qfs_error *error);
/** Returns a finished job's report: the JSON of the command's --json, or an export's files, bytes and dtype. */
QFS_API const char *qfs_job_report(qfs_job *job, qfs_error *error);
/** Returns whether a finished job found that the models differ, or that the model has problems. */
QFS_API bool qfs_job_has_findings(const qfs_job *job);
/** A job has warnings as a model does. Planning and beginning add them. */
QFS_API size_t qfs_job_warning_count(const qfs_job *job);
QFS_API const char *qfs_job_warning_code(const qfs_job *job, size_t index);
QFS_API const char *qfs_job_warning_message(const qfs_job *job, size_t index);

/* To spread a job over processes, each plans it alike. One of them begins it, and the others run parts. The first then
 * adds their results and calls qfs_job_run(). */

/** Claims an export's folder, and finds the parts that an earlier run has done. */
QFS_API bool qfs_job_begin(qfs_job *job, qfs_error *error);
QFS_API size_t qfs_job_part_count(const qfs_job *job);
QFS_API bool qfs_job_part_is_done(const qfs_job *job, size_t part);
/** Runs a part. Its result is text that lives as long as the job. A part that has failed may run again. */
QFS_API const char *qfs_job_run_part(qfs_job *job, size_t part, qfs_progress *progress, void *user, qfs_error *error);
QFS_API bool qfs_job_add_result(qfs_job *job, size_t part, const char *result, qfs_error *error);

/* These give the figures of a finished diff, for a caller that does not want to parse its report. */

/** A row describes a tensor, or the sum of several. Its texts are safe to print. Later releases may add members. */
typedef struct qfs_diff_row {
    const char *name, *encoding;
    const char *error; /**< why it has no figures, or NULL */
    double rmse, relative_rmse, max_error, cosine, bits;
    uint64_t differing, nonfinite, tensors, stored_bytes;
    uint64_t rank; /**< its place, from 0, when the tensors or the groups of all candidates are sorted together */
} qfs_diff_row;

typedef enum qfs_diff_table {
    QFS_DIFF_TENSORS = 0,
    QFS_DIFF_GROUPS = 1,           /**< with by= */
    QFS_DIFF_OVERALL = 2,          /**< one row, whose name is a short label for the candidate */
    QFS_DIFF_ONLY_IN_ORIGINAL = 3, /**< these two have only names */
    QFS_DIFF_ONLY_IN_CANDIDATE = 4,
} qfs_diff_table;

/** Returns the `*count` rows of one candidate, from 0, in the report's order. The array lives as long as the job. */
QFS_API const qfs_diff_row *const *qfs_diff_rows(qfs_job *job, size_t candidate, qfs_diff_table table, size_t *count,
                                                 qfs_error *error);

/* These are for a caller that scores models by their outputs, and shows the result as a diff would. */

/** Returns a short name for `sources[index]` that none of the other candidates has. Free it with free(). */
QFS_API char *qfs_label(const char *const *sources, size_t count, size_t index, qfs_error *error);
/** Returns the group of a tensor's name, where `by` is "layer" or "role". Free it with free(). */
QFS_API char *qfs_group(const char *name, const char *by, qfs_error *error);
/** Fails if the file could not be written, or exists and is no earlier report. Call it before the work begins. */
QFS_API bool qfs_check_html_path(const char *path, qfs_error *error);
/** Writes the page that html= gives for a diff. `result` is this JSON, in which every number is finite:
 *
 *     {"context", "chunks", "tokens", "by",                "by" is "layer" or "role", and may be left out
 *      "original": {"source", "bytes", "bits", "perplexity"},
 *      "candidates": [{"source", "label", "bytes", "bits", "perplexity", "top1",
 *                      "notes": [sentences],
 *                      "kld": {"mean", "error", "median", "p99", "max"},           "error" may be null
 *                      "groups": [{"name", "bytes", "kld"}]}]}                     only with "by" */
QFS_API bool qfs_write_score_html(const char *result, const char *path, qfs_error *error);

#ifdef __cplusplus
}
#endif

#endif
