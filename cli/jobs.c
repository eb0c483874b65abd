#include "cli/jobs.h"

#include <stdio.h>
#include <string.h>

#include "cli/progress_bar.h"
#include "program/log.h"

bool jobs_fail(const qfs_error *error, Error *err)
{
    return fail(err, "%s", error->message);
}

static void free_context(void *context)
{
    qfs_context_free(context);
}

static void close_model(void *model)
{
    qfs_close(model);
}

static void free_job(void *job)
{
    qfs_job_free(job);
}

static qfs_context *make_context(Invocation *call, Error *err)
{
    const char *options = options_join(&call->options->of_runtime, call->arena, err);
    if (!options)
        return NULL;
    qfs_error error;
    qfs_context *context = qfs_context_new(options, &error);
    return context ? arena_adopt(call->arena, context, free_context, err) : as_null(jobs_fail(&error, err));
}

typedef struct {
    Invocation *call;
    qfs_context *context;
    const char *options;
    List models;
    NameTable warnings; /* those already printed, since the variants of a folder repeat the folder's */
    Error *err;
} Opening;

/* `model` is NULL if opening it failed with `error`. */
static bool keep_model(Opening *opening, qfs_model *model, const qfs_error *error)
{
    Arena *arena = opening->call->arena;
    if (!model)
        return jobs_fail(error, opening->err);
    if (!arena_adopt(arena, model, close_model, opening->err))
        return false;
    for (size_t i = 0; i < qfs_warning_count(model); i++) {
        const char *message = qfs_warning_message(model, i);
        if (!names_get(&opening->warnings, message))
            log_line(LOG_WARNING, "%s", message);
        if (!names_put(&opening->warnings, arena, message, message, opening->err))
            return false;
    }
    return list_push(&opening->models, arena, model, opening->err);
}

typedef struct {
    Arena *arena;
    List names;
    Error *err;
} VariantNames;

static bool add_variant(void *listing, const char *name)
{
    VariantNames *variants = listing;
    const char *copy = arena_printf(variants->arena, variants->err, "%s", name);
    return list_push(&variants->names, variants->arena, copy, variants->err);
}

static bool open_variants(Opening *opening, const char *source)
{
    const qfs_storage *storage = opening->call->storage;
    VariantNames variants = {.arena = opening->call->arena, .err = opening->err};
    qfs_error error;
    const qfs_model *original = opening->models.items[0];
    if (!qfs_list_variants(opening->context, storage, source, opening->options, original, add_variant, &variants,
                           &error)) {
        /* Only add_variant() cancels, and it has set the error. */
        if (error.kind == QFS_ERROR_CANCELLED)
            return false;
        return jobs_fail(&error, opening->err);
    }
    list_each (const char, name, &variants.names) {
        qfs_model *model = qfs_open_variant(opening->context, storage, source, opening->options, name, &error);
        if (!keep_model(opening, model, &error))
            return false;
    }
    return true;
}

static bool begin_opening(Opening *opening, Invocation *call, Error *err)
{
    *opening = (Opening){.call = call, .context = make_context(call, err), .err = err};
    if (!opening->context)
        return false;
    opening->options = options_join(&call->options->of_model, call->arena, err);
    return opening->options;
}

qfs_model *jobs_open_model(Invocation *call, Error *err)
{
    Opening opening;
    if (!begin_opening(&opening, call, err))
        return NULL;
    qfs_error error;
    qfs_model *model = qfs_open_in(opening.context, call->storage, call->operands[0], opening.options, &error);
    return keep_model(&opening, model, &error) ? model : NULL;
}

bool jobs_open_sides(Invocation *call, List *models, Error *err)
{
    Opening opening;
    if (!begin_opening(&opening, call, err))
        return false;
    for (int i = 0; i < call->operand_count; i++) {
        const char *source = call->operands[i];
        qfs_error error;
        qfs_model *model = qfs_open_side(opening.context, call->storage, source, opening.options, &error);
        const bool may_have_variants = i > 0 && !model && error.kind == QFS_ERROR_MISUSE;
        const bool is_open = may_have_variants ? open_variants(&opening, source) : keep_model(&opening, model, &error);
        if (!is_open)
            return false;
    }
    *models = opening.models;
    return true;
}

bool jobs_run(Invocation *call, qfs_job *job, qfs_error *error, Error *err)
{
    if (job && !arena_adopt(call->arena, job, free_job, err))
        return false;
    if (!job || !qfs_job_begin(job, error))
        return jobs_fail(error, err);
    for (size_t i = 0; i < qfs_job_warning_count(job); i++) {
        const bool is_news = !strcmp(qfs_job_warning_code(job, i), "resuming");
        log_line(is_news ? LOG_INFO : LOG_WARNING, "%s", qfs_job_warning_message(job, i));
    }
    ProgressBar bar = {0};
    const bool is_done = qfs_job_run(job, progress_bar_report, &bar, error);
    progress_bar_erase(&bar);
    call->has_findings = qfs_job_has_findings(job);
    return is_done || jobs_fail(error, err);
}

bool jobs_print_report(qfs_job *job, Error *err)
{
    qfs_error error;
    const char *report = qfs_job_report(job, &error);
    if (!report)
        return jobs_fail(&error, err);
    fputs(report, stdout);
    return true;
}

const json_t *jobs_parse_report(const Invocation *call, qfs_job *job, Error *err)
{
    qfs_error error;
    const char *text = qfs_job_report(job, &error);
    if (!text)
        return as_null(jobs_fail(&error, err));
    json_t *report = json_parse(text, strlen(text), JSON_UNIQUE_KEYS, err);
    return report ? json_keep(call->arena, report, err) : NULL;
}
