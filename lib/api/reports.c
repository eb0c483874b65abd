/* The public functions for a caller that compares models itself, and wants to show that as a diff does. */
#include <string.h>

#include "lib/api/call.h"
#include "lib/jobs/labels.h"
#include "lib/jobs/report.h"
#include "lib/jobs/roles.h"
#include "lib/jobs/score_report.h"

/* Gives the caller its own copy of the text. A NULL text means that the call has failed. */
static char *end_with_copy(Call *call, const char *text, qfs_error *error)
{
    char *copy = NULL;
    if (text) {
        copy = strdup(text);
        if (!copy)
            (void)fail_memory(&call->err);
    }
    call_end(call, copy != NULL, error);
    return copy;
}

char *qfs_label(const char *const *sources, size_t count, size_t index, qfs_error *error)
{
    Call call;
    call_begin(&call);
    AUTO_ARENA Arena scratch = {0};
    const char *label = NULL;
    if (index < count)
        label = label_of(sources, count, index, &scratch, &call.err);
    else
        error_set(&call.err, ERROR_MISUSE, "there are %zu sources, and no source %zu", count, index);
    return end_with_copy(&call, label, error);
}

char *qfs_group(const char *name, const char *by, qfs_error *error)
{
    Call call;
    call_begin(&call);
    AUTO_ARENA Arena scratch = {0};
    const char *group = NULL;
    if (!strcmp(by, "layer"))
        group = layer_of(name, &scratch, &call.err);
    else if (!strcmp(by, "role"))
        group = role_of(name, &scratch, &call.err);
    else
        error_set(&call.err, ERROR_MISUSE, "by is %s; expected layer|role", by);
    return end_with_copy(&call, group, error);
}

bool qfs_check_html_path(const char *path, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, report_check_path(path, &call.err), error);
}

bool qfs_write_score_html(const char *result, const char *path, qfs_error *error)
{
    Call call;
    call_begin(&call);
    return call_end(&call, score_report_write(result, path, &call.err), error);
}
