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

qfs_model **jobs_open_models(Invocation *call, size_t count, Error *err)
{
    qfs_context *context = make_context(call, err);
    const char *options = context ? options_join(&call->options->of_model, call->arena, err) : NULL;
    qfs_model **models = options ? arena_array(call->arena, count, sizeof(qfs_model *), err) : NULL;
    for (size_t i = 0; models && i < count; i++) {
        qfs_error error;
        models[i] = count > 1 ? qfs_open_side(context, call->storage, call->operands[i], options, &error)
                              : qfs_open_in(context, call->storage, call->operands[i], options, &error);
        if (!models[i])
            return as_null(jobs_fail(&error, err));
        if (!arena_adopt(call->arena, models[i], close_model, err))
            return NULL;
        for (size_t k = 0; k < qfs_warning_count(models[i]); k++)
            log_line(LOG_WARNING, "%s", qfs_warning_message(models[i], k));
    }
    return models;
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
    if (report)
        fputs(report, stdout);
    return report || jobs_fail(&error, err);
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
