/* Runs a job through the public header, and prints its report.
 *
 *     library-jobs HOW export SETTINGS SOURCE DESTINATION
 *     library-jobs HOW diff SETTINGS ORIGINAL CANDIDATE
 *     library-jobs HOW verify "" SOURCE
 *
 * HOW is "whole"; "parts", in which a second plan runs the parts, last first; or "cancel", which stops halfway. */
#include <qfs.h>
#include <stdio.h>
#include <string.h>

enum { HOW = 1, KIND, SETTINGS, FIRST, SECOND };

static qfs_job *plan(char **argv, qfs_model **models, qfs_error *error)
{
    if (!strcmp(argv[KIND], "export"))
        return qfs_export_plan(models[0], argv[SECOND], NULL, argv[SETTINGS], error);
    if (!strcmp(argv[KIND], "diff"))
        return qfs_diff_plan(models, 2, argv[SETTINGS], error);
    return qfs_verify_plan(models[0], error);
}

static bool run_parts_elsewhere(qfs_job *job, qfs_job *worker, qfs_error *error)
{
    if (!worker || !qfs_job_begin(job, error))
        return false;
    for (size_t part = qfs_job_part_count(job); part--;) {
        const char *result = qfs_job_run_part(worker, part, NULL, NULL, error);
        if (!result || !qfs_job_add_result(job, part, result, error))
            return false;
    }
    return true;
}

static bool go_halfway(void *user, const char *stage, uint64_t done, uint64_t total)
{
    (void)user, (void)stage;
    return done < total / 2;
}

static bool run_and_print(char **argv, qfs_model **models, qfs_job *job, qfs_error *error)
{
    if (!strcmp(argv[HOW], "parts")) {
        qfs_job *worker = plan(argv, models, error);
        const bool have_run = run_parts_elsewhere(job, worker, error);
        qfs_job_free(worker);
        if (!have_run)
            return false;
    }
    qfs_progress *progress = strcmp(argv[HOW], "cancel") ? NULL : go_halfway;
    if (!qfs_job_run(job, progress, NULL, error))
        return false;
    const char *report = qfs_job_report(job, error);
    return report && fputs(report, stdout) >= 0;
}

static bool run(char **argv, qfs_model **models, qfs_error *error)
{
    qfs_job *job = plan(argv, models, error);
    const bool is_printed = job && run_and_print(argv, models, job, error);
    qfs_job_free(job);
    return is_printed;
}

int main(int argc, char **argv)
{
    if (argc <= FIRST)
        return 2;
    qfs_error error = {0};
    qfs_context *context = qfs_context_new(NULL, &error);
    const bool has_two = !strcmp(argv[KIND], "diff");
    qfs_model *models[2] = {qfs_open(context, argv[FIRST], NULL, &error)};
    if (models[0] && has_two)
        models[1] = qfs_open(context, argv[SECOND], NULL, &error);
    const bool are_open = models[0] && (models[1] || !has_two);
    const bool is_done = are_open && run(argv, models, &error);
    if (!is_done)
        fprintf(stderr, "error %d: %s\n", error.kind, error.message);
    qfs_close(models[0]);
    qfs_close(models[1]);
    qfs_context_free(context);
    return !is_done;
}
