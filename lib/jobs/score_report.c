#include "lib/jobs/score_report.h"

#include <string.h>

#include "lib/jobs/report.h"

/* `keys` ends in NULL. */
static bool check_numbers(const json_t *object, const char *const *keys, Error *err)
{
    for (; *keys; keys++) {
        if (!json_is_number(json_member(object, *keys)))
            return json_unexpected(object, *keys, "a finite number", err);
    }
    return true;
}
#define CHECK_NUMBERS(object, err, ...) check_numbers(object, (const char *const[]){__VA_ARGS__, NULL}, err)

static bool check_model(const json_t *model, Error *err)
{
    return json_get_string(model, "source", err) && CHECK_NUMBERS(model, err, "bytes", "bits", "perplexity");
}

static bool check_divergence(const json_t *candidate, Error *err)
{
    const json_t *kld = json_get_object(candidate, "kld", err);
    if (!kld || !CHECK_NUMBERS(kld, err, "mean", "median", "p99", "max"))
        return false;
    /* One chunk gives no standard error. */
    return !json_member(kld, "error") || CHECK_NUMBERS(kld, err, "error");
}

static bool check_groups(const json_t *candidate, Error *err)
{
    const json_t *groups = json_get_array(candidate, "groups", err);
    if (!groups)
        return false;
    for (size_t i = 0; i < json_array_size(groups); i++) {
        const json_t *group = json_array_get(groups, i);
        if (!json_get_string(group, "name", err) || !CHECK_NUMBERS(group, err, "bytes", "kld"))
            return fail_in(err, "group %zu", i);
    }
    return true;
}

static bool check_candidate(const json_t *candidate, bool has_groups, Error *err)
{
    if (!check_model(candidate, err) || !CHECK_NUMBERS(candidate, err, "top1"))
        return false;
    if (!check_divergence(candidate, err))
        return false;
    if (!json_get_string(candidate, "label", err) || !json_get_array(candidate, "notes", err))
        return false;
    if (has_groups)
        return check_groups(candidate, err);
    return !json_member(candidate, "groups") || json_unexpected(candidate, "groups", "none without \"by\"", err);
}

/* The page would show a figure that is missing as NaN, or rank by it wrongly. */
static bool check_score(const json_t *score, Error *err)
{
    if (!CHECK_NUMBERS(score, err, "context", "chunks", "tokens"))
        return false;
    const json_t *by = json_member(score, "by");
    if (by && !json_string_is(by, "layer") && !json_string_is(by, "role"))
        return json_unexpected(score, "by", "layer or role", err);
    if (!check_model(json_member(score, "original"), err))
        return fail_in(err, "original");
    const json_t *candidates = json_member(score, "candidates");
    if (!json_array_size(candidates))
        return json_unexpected(score, "candidates", "at least one", err);
    for (size_t i = 0; i < json_array_size(candidates); i++) {
        if (!check_candidate(json_array_get(candidates, i), by, err))
            return fail_in(err, "candidate %zu", i);
    }
    return true;
}

static bool write_score(FILE *out, const void *score, Error *err)
{
    return report_write_json(out, json_incref((json_t *)score), err);
}

bool score_report_write(const char *result, const char *path, Error *err)
{
    AUTO_JSON json_t *score = json_parse(result, strlen(result), JSON_UNIQUE_KEYS, err);
    if (!score || !check_score(score, err)) {
        /* The caller made this JSON, so no model is damaged. */
        if (err->kind != ERROR_MEMORY)
            err->kind = ERROR_MISUSE;
        return fail_in(err, "the score");
    }
    return report_write(&(Report){.kind = "score", .write_data = write_score, .context = score}, path, err);
}
