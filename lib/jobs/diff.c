#include "lib/jobs/diff.h"

#include <math.h>
#include <string.h>

#include "lib/jobs/diff_report.h"
#include "lib/jobs/report.h"
#include "lib/jobs/sides.h"

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *figures_to_json(const Row *row)
{
    if (row->problem)
        return json_pack("{ss so}", "name", row->name, "error", json_printable(row->problem));
    const Distance distance = sums_distance(&row->sums);
    // clang-format off
    return json_pack("{ss so so so so sI sI}",
        "name", row->name,
        "rmse", real_or_null(distance.rmse),
        "relative_rmse", real_or_null(distance.relative_rmse),
        "max_error", real_or_null(distance.max_error),
        "cosine", real_or_null(distance.cosine),
        "differing", (json_int_t)row->sums.differing,
        "nonfinite", (json_int_t)row->sums.nonfinite);
    // clang-format on
}

static json_t *details_to_json(const Row *row)
{
    const bool is_one_tensor = row->layer != NULL;
    if (is_one_tensor)
        return json_pack("{ss sf ss ss}", "encoding", row->encoding, "bits", row_bits(row), "layer", row->layer, "role",
                         row->role);
    // clang-format off
    return json_pack("{ss sf sI sI sI}",
        "encoding", row->encoding,
        "bits", row_bits(row),
        "tensors", (json_int_t)row->tensors,
        "weights", (json_int_t)row->weights,
        "stored_bytes", (json_int_t)row->stored_bytes);
    // clang-format on
}

static json_t *row_to_json(const void *row)
{
    AUTO_JSON json_t *object = figures_to_json(row);
    if (json_object_update_new(object, details_to_json(row)) != 0)
        return NULL;
    return json_incref(object);
}

static json_t *name_to_json(const void *name)
{
    return json_string(name);
}

static bool put_list(json_t *object, const char *key, const List *list, json_t *convert(const void *), Error *err)
{
    if (!json_put(object, key, json_array(), err))
        return false;
    list_each (const char, item, list) {
        if (!json_push(json_object_get(object, key), convert(item), err))
            return false;
    }
    return true;
}

static json_t *candidate_to_json(const JobSettings *settings, const Candidate *candidate, Error *err)
{
    AUTO_JSON json_t *report = json_pack("{sb}", "identical", candidate_is_identical(candidate));
    if (!put_list(report, "tensors", &candidate->rows, row_to_json, err))
        return NULL;
    if (!put_list(report, "only_in_a", &candidate->only[0], name_to_json, err))
        return NULL;
    if (!put_list(report, "only_in_b", &candidate->only[1], name_to_json, err))
        return NULL;
    if (settings->grouping != BY_TENSOR && !put_list(report, "groups", &candidate->groups, row_to_json, err))
        return NULL;
    if (!json_put(report, "overall", row_to_json(&candidate->overall), err))
        return NULL;
    if (!json_put(report, "source", json_printable(candidate->source), err))
        return NULL;
    return json_incref(report);
}

static json_t *report(const Job *job, Error *err)
{
    const List *candidates = &((const Comparison *)job)->candidates;
    AUTO_JSON json_t *all = json_pack("{s[]}", "candidates");
    json_t *reports = json_object_get(all, "candidates");
    list_each (const Candidate, candidate, candidates) {
        if (!json_push(reports, candidate_to_json(&job->settings, candidate, err), err))
            return NULL;
    }
    return json_incref(candidates->count > 1 ? all : json_array_get(reports, 0));
}

/* Sums travel as the bits of their fields, since a double may be infinite and must come back exactly. */
enum { SUMS_WORDS = sizeof(Sums) / sizeof(int64_t) };

/* A row's result is its problem, or its sums. */
static json_t *save_row(const Row *row)
{
    if (row->problem)
        return json_printable(row->problem);
    int64_t words[SUMS_WORDS];
    memcpy(words, &row->sums, sizeof words);
    AUTO_JSON json_t *saved = json_array();
    for (size_t i = 0; i < SUMS_WORDS; i++) {
        if (json_array_append_new(saved, json_integer(words[i])))
            return NULL;
    }
    return json_incref(saved);
}

static json_t *save_rows(const void *item)
{
    AUTO_JSON json_t *saved = json_array();
    list_each (const Row, row, &((const OriginalTensor *)item)->rows) {
        if (json_array_append_new(saved, save_row(row)))
            return NULL;
    }
    return json_incref(saved);
}

static bool load_row(Row *row, const json_t *saved, Arena *arena, Error *err)
{
    if (json_is_string(saved)) {
        row->problem = arena_printf(arena, err, "%s", json_string_value(saved));
        return row->problem;
    }
    if (json_array_size(saved) != SUMS_WORDS)
        return fail_as(err, ERROR_MISUSE, "that is the result of another job");
    int64_t words[SUMS_WORDS];
    for (size_t i = 0; i < SUMS_WORDS; i++)
        words[i] = json_integer_value(json_array_get(saved, i));
    memcpy(&row->sums, words, sizeof words);
    return true;
}

static bool load_rows(void *item, json_t *saved, Arena *arena, Error *err)
{
    const List *rows = &((const OriginalTensor *)item)->rows;
    for (size_t i = 0; i < rows->count; i++) {
        if (!load_row(rows->items[i], json_array_get(saved, i), arena, err))
            return false;
    }
    return true;
}

static bool begin(Job *job, Error *err)
{
    return !job->settings.html || report_check_path(job->settings.html, err);
}

static bool finish(Job *job, Progress *progress, Error *err)
{
    Comparison *comparison = (Comparison *)job;
    if (!comparison_summarise(comparison, err))
        return false;
    return !job->settings.html || diff_report_write(comparison, progress, err);
}

static const JobKind kind = {
    .begin = begin,
    .run = comparison_measure,
    .save = save_rows,
    .load = load_rows,
    .finish = finish,
    .report = report,
};

Job *diff_plan(const JobModel *models, size_t count, const char *settings, Arena *arena, Error *err)
{
    if (count < 2)
        return as_null(fail_as(err, ERROR_MISUSE, "a diff needs an original and at least one candidate"));
    if (!sides_check_choices(models, count, err))
        return NULL;
    Comparison *comparison = arena_new(arena, Comparison, err);
    if (!comparison || !job_start(&comparison->job, &kind, models, settings, DIFF_SETTINGS, arena, err))
        return NULL;
    if (!comparison_match(comparison, models, count, err))
        return NULL;
    return job_add_scans(&comparison->job, "comparing", &comparison->original_tensors, err) ? &comparison->job : NULL;
}

const Comparison *diff_comparison(const Job *job)
{
    return job->kind == &kind ? (const Comparison *)job : NULL;
}
