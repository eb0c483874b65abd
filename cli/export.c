/* qfs export: writes the dense checkpoint to a folder, a file or standard output. */
#include <errno.h>
#include <fnmatch.h>
#include <string.h>
#include <unistd.h>

#include "cli/interrupt.h"
#include "cli/jobs.h"
#include "cli/output.h"

static bool create_piped(void *user, const char *name, void **file, qfs_error *error)
{
    (void)user, (void)name, (void)error;
    *file = stdout;
    return true;
}

static bool write_piped(void *user, void *file, const void *bytes, size_t size, qfs_error *error)
{
    (void)user;
    if (fwrite(bytes, 1, size, file) == size)
        return true;
    error->error_number = errno;
    return false;
}

/* What went down a pipe cannot be taken back. */
static bool close_piped(void *user, void *file, bool keeps, qfs_error *error)
{
    (void)user, (void)file, (void)keeps, (void)error;
    return true;
}

static const qfs_target piped = {
    .struct_size = sizeof piped,
    .create = create_piped,
    .write = write_piped,
    .close = close_piped,
};

static bool looks_like_a_file(const char *path)
{
    return !strcmp(path, "-") || !fnmatch("*.@(safetensors|gguf|bin|pt|pth|npy|npz)", path, FNM_EXTMATCH);
}

static bool print_summary(const Invocation *call, qfs_job *job, Error *err)
{
    const json_t *report = jobs_parse_report(call, job, err);
    if (!report)
        return false;
    const json_int_t files = json_integer_value(json_object_get(report, "files"));
    const Figure size = figure_bytes((uint64_t)json_integer_value(json_object_get(report, "bytes")));
    const char *dtype = json_string_value(json_object_get(report, "dtype"));
    const bool has_others = json_is_true(json_object_get(report, "has_other_dtypes"));
    output_line("%s: %lld file%s, %s in %s%s", call->operands[1], files, files == 1 ? "" : "s", size.text, dtype,
                has_others ? ", with some plain tensors as stored" : "");
    return true;
}

bool command_export(Invocation *call, Error *err)
{
    const char *path = call->operands[1];
    const bool is_piped = call->settings.is_single_file && !strcmp(path, "-");
    if (is_piped && isatty(STDOUT_FILENO))
        return fail_as(err, ERROR_MISUSE, "standard output is a terminal; redirect it, or name a file");
    qfs_model *model = jobs_open_model(call, err);
    if (!model)
        return false;

    qfs_error error;
    if (is_piped) {
        qfs_job *job = qfs_export_plan(model, "standard output", &piped, call->settings_text, &error);
        return jobs_run(call, job, &error, err);
    }
    qfs_job *job = qfs_export_plan(model, path, NULL, call->settings_text, &error);
    if (job && !call->settings.is_single_file && looks_like_a_file(path))
        log_line(LOG_WARNING, "%s looks like a file's name, but will be a folder; --single-file writes one file", path);
    interrupt_defer();
    return jobs_run(call, job, &error, err) && print_summary(call, job, err);
}
