/* The public functions for jobs. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "lib/api/call.h"
#include "lib/api/model.h"
#include "lib/api/target.h"
#include "lib/jobs/diff.h"
#include "lib/jobs/export.h"
#include "lib/jobs/sides.h"
#include "lib/jobs/verify.h"

struct qfs_job {
    Arena arena;
    Job *job;
    const char *report;
};

void qfs_job_free(qfs_job *handle)
{
    if (!handle)
        return;
    if (handle->job)
        job_abandon(handle->job, NULL);
    arena_free(&handle->arena);
    free(handle);
}

static JobModel job_model_of(const qfs_model *model)
{
    return (JobModel){.source = model->source, .catalog = model->catalog, .options = &model->options};
}

static qfs_job *begin_planning(Call *call)
{
    call_begin(call);
    qfs_job *handle = calloc(1, sizeof *handle);
    return handle ? handle : as_null(fail_memory(&call->err));
}

static qfs_job *end_planning(Call *call, qfs_job *handle, qfs_error *error)
{
    if (call_end(call, handle && handle->job, error))
        return handle;
    qfs_job_free(handle);
    return NULL;
}

static Job *plan_with_target(const JobModel *model, const char *destination, const qfs_target *callers,
                             const char *settings, Arena *arena, Error *err)
{
    Target *target = NULL;
    if (callers) {
        target = target_adapt(callers, arena, err);
        if (!target)
            return NULL;
    }
    const char *copy = arena_printf(arena, err, "%s", destination);
    if (!copy)
        return NULL;
    return export_plan(model, copy, target, settings, arena, err);
}

qfs_job *qfs_export_plan(qfs_model *model, const char *destination, const qfs_target *target, const char *settings,
                         qfs_error *error)
{
    Call call;
    qfs_job *handle = begin_planning(&call);
    const JobModel exported = job_model_of(model);
    if (handle)
        handle->job = plan_with_target(&exported, destination, target, settings, &handle->arena, &call.err);
    return end_planning(&call, handle, error);
}

static JobModel *job_models_of(qfs_model *const *models, size_t count, Arena *arena, Error *err)
{
    JobModel *sides = arena_array(arena, count, sizeof *sides, err);
    if (!sides)
        return NULL;
    for (size_t i = 0; i < count; i++)
        sides[i] = job_model_of(models[i]);
    return sides;
}

bool qfs_check_sides(qfs_model *const *models, size_t count, qfs_error *error)
{
    Call call;
    call_begin(&call);
    AUTO_ARENA Arena scratch = {0};
    const JobModel *sides = job_models_of(models, count, &scratch, &call.err);
    return call_end(&call, sides && sides_check_choices(sides, count, &call.err), error);
}

qfs_job *qfs_diff_plan(qfs_model *const *models, size_t count, const char *settings, qfs_error *error)
{
    Call call;
    qfs_job *handle = begin_planning(&call);
    if (!handle)
        return end_planning(&call, NULL, error);
    const JobModel *sides = job_models_of(models, count, &handle->arena, &call.err);
    if (sides)
        handle->job = diff_plan(sides, count, settings, &handle->arena, &call.err);
    return end_planning(&call, handle, error);
}

qfs_job *qfs_verify_plan(qfs_model *model, qfs_error *error)
{
    Call call;
    qfs_job *handle = begin_planning(&call);
    const JobModel verified = job_model_of(model);
    if (handle)
        handle->job = verify_plan(&verified, &handle->arena, &call.err);
    return end_planning(&call, handle, error);
}

bool qfs_job_begin(qfs_job *handle, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, job_begin(handle->job, &call.err), error);
}

bool qfs_job_run(qfs_job *handle, qfs_progress *progress, void *user, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, job_run(handle->job, &(Progress){.report = progress, .user = user}, &call.err), error);
}

static bool require_finished(const Job *job, Error *err)
{
    return job->is_finished || fail_as(err, ERROR_MISUSE, "the job has not finished");
}

static const char *make_report(qfs_job *handle, Error *err)
{
    if (!require_finished(handle->job, err))
        return NULL;
    AUTO_JSON json_t *report = handle->job->kind->report(handle->job, err);
    if (!report)
        return NULL;
    char *text = json_write(report, 2, err);
    if (!text)
        return NULL;
    return arena_adopt(&handle->arena, text, free, err);
}

const char *qfs_job_report(qfs_job *handle, qfs_error *error)
{
    Call call;
    call_begin(&call);
    if (!handle->report)
        handle->report = make_report(handle, &call.err);
    call_end(&call, handle->report, error);
    return handle->report;
}

bool qfs_job_has_findings(const qfs_job *handle)
{
    return handle->job->has_findings;
}

size_t qfs_job_warning_count(const qfs_job *handle)
{
    return json_array_size(handle->job->warnings);
}

const char *qfs_job_warning_code(const qfs_job *handle, size_t index)
{
    return json_string_value(json_object_get(json_array_get(handle->job->warnings, index), "code"));
}

const char *qfs_job_warning_message(const qfs_job *handle, size_t index)
{
    return json_string_value(json_object_get(json_array_get(handle->job->warnings, index), "message"));
}

size_t qfs_job_part_count(const qfs_job *handle)
{
    return handle->job->parts.count;
}

static Part *find_part(const Job *job, size_t index, Error *err)
{
    if (index >= job->parts.count)
        return as_null(fail_as(err, ERROR_MISUSE, "the job has %zu parts, and no part %zu", job->parts.count, index));
    return job->parts.items[index];
}

bool qfs_job_part_is_done(const qfs_job *handle, size_t part)
{
    const List *parts = &handle->job->parts;
    return part < parts->count && ((const Part *)parts->items[part])->is_done;
}

static const char *run_part(Job *job, size_t index, Progress *progress, Error *err)
{
    Part *part = find_part(job, index, err);
    if (!part || !job_run_part(job, part, progress, err))
        return NULL;
    char *result = job_save_part(job, part, err);
    if (!result)
        return NULL;
    return arena_adopt(part->arena, result, free, err);
}

const char *qfs_job_run_part(qfs_job *handle, size_t part, qfs_progress *progress, void *user, qfs_error *error)
{
    Call call;
    call_begin(&call);
    const char *result = run_part(handle->job, part, &(Progress){.report = progress, .user = user}, &call.err);
    call_end(&call, result, error);
    return result;
}

bool qfs_job_add_result(qfs_job *handle, size_t part, const char *result, qfs_error *error)
{
    Call call;
    call_begin(&call);
    Part *found = find_part(handle->job, part, &call.err);
    return call_end(&call, found && job_load_part(handle->job, found, result, &call.err), error);
}

/* A NULL text stays NULL. */
static bool make_printable(const char **text, Arena *arena, Error *err)
{
    if (!*text)
        return true;
    char printable[4 * LIMIT_NAME_BYTES];
    text_printable(*text, printable, sizeof printable);
    if (strcmp(printable, *text))
        *text = arena_printf(arena, err, "%s", printable);
    return *text != NULL;
}

static bool add_row(List *rows, const Row *row, const char *name, Arena *arena, Error *err)
{
    const Distance distance = sums_distance(&row->sums);
    qfs_diff_row shown = {
        .name = name,
        .encoding = row->encoding,
        .error = row->problem,
        .rmse = distance.rmse,
        .relative_rmse = distance.relative_rmse,
        .max_error = distance.max_error,
        .cosine = distance.cosine,
        .bits = row_bits(row),
        .differing = row->sums.differing,
        .nonfinite = row->sums.nonfinite,
        .tensors = row->tensors,
        .stored_bytes = row->stored_bytes,
        .rank = row->rank,
    };
    if (!make_printable(&shown.name, arena, err) || !make_printable(&shown.error, arena, err))
        return false;
    return list_push(rows, arena, arena_copy(arena, &shown, sizeof shown, err), err);
}

static bool list_rows(const Candidate *candidate, qfs_diff_table table, List *rows, Arena *arena, Error *err)
{
    if (table == QFS_DIFF_OVERALL)
        return add_row(rows, &candidate->overall, candidate->label, arena, err);
    if (table == QFS_DIFF_TENSORS || table == QFS_DIFF_GROUPS) {
        const List *of_table = table == QFS_DIFF_TENSORS ? &candidate->rows : &candidate->groups;
        list_each (const Row, row, of_table) {
            if (!add_row(rows, row, row->name, arena, err))
                return false;
        }
        return true;
    }
    if (table != QFS_DIFF_ONLY_IN_ORIGINAL && table != QFS_DIFF_ONLY_IN_CANDIDATE)
        return fail_as(err, ERROR_MISUSE, "%d is no qfs_diff_table", table);
    const size_t side = table == QFS_DIFF_ONLY_IN_CANDIDATE ? 1 : 0;
    list_each (const char, name, &candidate->only[side]) {
        if (!add_row(rows, &(Row){.encoding = ""}, name, arena, err))
            return false;
    }
    return true;
}

static bool find_rows(const Job *job, size_t candidate, qfs_diff_table table, List *rows, Error *err)
{
    const Comparison *comparison = diff_comparison(job);
    if (!comparison || candidate >= comparison->candidates.count)
        return fail_as(err, ERROR_MISUSE, "the job is no diff with a candidate %zu", candidate);
    return require_finished(job, err) &&
           list_rows(comparison->candidates.items[candidate], table, rows, job->arena, err);
}

const qfs_diff_row *const *qfs_diff_rows(qfs_job *handle, size_t candidate, qfs_diff_table table, size_t *count,
                                         qfs_error *error)
{
    static const qfs_diff_row *const none[1];
    Call call;
    call_begin(&call);
    List rows = {0};
    const bool is_found = call_end(&call, find_rows(handle->job, candidate, table, &rows, &call.err), error);
    *count = is_found ? rows.count : 0;
    if (!is_found)
        return NULL;
    return rows.count ? (const qfs_diff_row *const *)rows.items : none;
}
