#include "lib/jobs/diff_report.h"

#include <inttypes.h>
#include <math.h>

#include "lib/jobs/report.h"
#include "tensor/plain.h"
#include "tensor/values.h"

enum { HISTOGRAMS = 4, BINS = 41, REACH_IN_RMSES = 4 };

/* The errors of one tensor, counted in bins from -reach to +reach. The outer bins also count what lies beyond them. */
typedef struct {
    ScanItem item;
    const Row *row;
    double reach;
    uint64_t counts[BINS];
} Histogram;

static size_t bin_at(double position)
{
    if (position < 0)
        return 0;
    return position >= BINS ? BINS - 1 : (size_t)position;
}

static bool count_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Histogram *histogram = step->item;
    const Row *row = histogram->row;
    const ElementType types[] = {tensor_exact_type(row->sides[0]), tensor_exact_type(row->sides[1])};
    const uint8_t *original = row_decode(row, 0, step, err);
    if (!original)
        return false;
    const uint8_t *candidate = row_decode(row, 1, step, err);
    if (!candidate)
        return false;
    uint64_t *counts = step->result;
    for (size_t i = 0; i < step->count; i++) {
        const double error = (double)value_at(types[1], candidate, i) - (double)value_at(types[0], original, i);
        const double position = (error / histogram->reach + 1) * (BINS / 2.0);
        if (isfinite(position))
            counts[bin_at(position)]++;
    }
    return true;
}

static bool add_step(void *progress, const ScanStep *step, const Error *problem, Error *err)
{
    if (problem) {
        *err = *problem;
        return false;
    }
    Histogram *histogram = step->item;
    const uint64_t *counts = step->result;
    for (size_t i = 0; i < BINS; i++)
        histogram->counts[i] += counts[i];
    return progress_add(progress, step->count, err);
}

/* Adds an empty Histogram for each of the candidate's worst tensors. */
static bool choose_histograms(const Candidate *candidate, List *histograms, Arena *arena, Error *err)
{
    List rows = {0};
    list_each (const Row, row, &candidate->rows) {
        const bool has_spread = row->sums.squared_error > 0 && isfinite(row->sums.squared_error);
        if (row_counts(row) && has_spread && !list_push(&rows, arena, row, err))
            return false;
    }
    rows_sort(&rows, SORT_RELATIVE);
    rows.count = min_u64(rows.count, HISTOGRAMS);
    list_each (const Row, row, &rows) {
        const Histogram histogram = {
            .item.tensor = row->sides[0], .row = row, .reach = REACH_IN_RMSES * sums_distance(&row->sums).rmse};
        if (!list_push(histograms, arena, arena_copy(arena, &histogram, sizeof histogram, err), err))
            return false;
    }
    return true;
}

static bool fill_histograms(const Job *job, const List *histograms, Progress *progress, Error *err)
{
    List ordered = {0};
    if (!list_extend(&ordered, job->arena, histograms, err))
        return false;
    scan_sort_as_stored(&ordered);
    progress_begin(progress, "counting errors", scan_elements(&ordered));
    const Scan scan = {
        .element_bytes = COMPARED_BYTES,
        .result_bytes = BINS * sizeof(uint64_t),
        .work = count_step,
        .finish = add_step,
        .context = progress,
    };
    return scan_run(job->runtime, &ordered, &scan, err);
}

static bool push_histogram(json_t *array, const Histogram *histogram, Error *err)
{
    json_t *item = json_pack("{ss sf s[]}", "name", histogram->row->name, "reach", histogram->reach, "counts");
    if (!json_push(array, item, err))
        return false;
    for (size_t i = 0; i < BINS; i++) {
        if (!json_push(json_object_get(item, "counts"), json_integer((json_int_t)histogram->counts[i]), err))
            return false;
    }
    return true;
}

static json_t *histograms_to_json(const Job *job, const Candidate *candidate, Progress *progress, Error *err)
{
    List histograms = {0};
    if (!choose_histograms(candidate, &histograms, job->arena, err))
        return NULL;
    if (!fill_histograms(job, &histograms, progress, err))
        return NULL;
    AUTO_JSON json_t *array = json_array();
    list_each (const Histogram, histogram, &histograms) {
        if (!push_histogram(array, histogram, err))
            return NULL;
    }
    return json_incref(array);
}

/* JSON has no infinity, but a browser reads a number that is too large as one. */
static void write_sum(FILE *out, double sum)
{
    if (isfinite(sum))
        fprintf(out, ",%.7g", sum);
    else
        fputs(",1e999", out);
}

/* Rows are written one by one, so that no tree of them all is in memory. report/diff.js relies on this order. */
static bool write_row(FILE *out, const Row *row, Error *err)
{
    const Sums *sums = &row->sums;
    fputc('[', out);
    if (!report_write_json(out, json_pack("[ssss]", row->name, row->layer, row->role, row->encoding), err))
        return false;
    fprintf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%d", row->weights, row->stored_bytes,
            row->sides[0]->stored_bytes, sums->finite, sums->nonfinite, row_counts(row));
    write_sum(out, sums->squared_error);
    write_sum(out, sums->squares[0]);
    write_sum(out, sums->max_error);
    fputc(']', out);
    return true;
}

static json_t *notes_to_json(const Comparison *comparison, const Candidate *candidate, Error *err)
{
    AUTO_JSON json_t *notes = json_array();
    AUTO_ARENA Arena scratch = {0};
    list_each (const Row, row, &candidate->rows) {
        const char *problem = row->problem;
        if (!problem && row->sums.nonfinite)
            problem = "elements that differ by NaN or infinity are left out";
        if (!problem)
            continue;
        const char *note = arena_printf(&scratch, err, "%s: %s", row->name, problem);
        if (!note || !json_push(notes, json_printable(note), err))
            return NULL;
    }
    for (int side = 0; side < 2; side++) {
        const char *source = side ? candidate->source : comparison->original;
        list_each (const char, name, &candidate->only[side]) {
            const char *note = arena_printf(&scratch, err, "only in %s: %s", source, name);
            if (!note || !json_push(notes, json_printable(note), err))
                return NULL;
        }
    }
    return json_incref(notes);
}

typedef struct {
    const Comparison *comparison;
    Progress *progress;
} Writing;

static json_t *describe(const Writing *writing, const Candidate *candidate, Error *err)
{
    AUTO_JSON json_t *about =
        json_pack("{so so}", "label", json_printable(candidate->label), "source", json_printable(candidate->source));
    json_t *histograms = histograms_to_json(&writing->comparison->job, candidate, writing->progress, err);
    if (!histograms || !json_put(about, "histograms", histograms, err))
        return NULL;
    json_t *problems = notes_to_json(writing->comparison, candidate, err);
    if (!problems || !json_put(about, "problems", problems, err))
        return NULL;
    return json_incref(about);
}

static bool write_candidate(FILE *out, const Writing *writing, const Candidate *candidate, Error *err)
{
    fputs("{\"about\":", out);
    json_t *about = describe(writing, candidate, err);
    if (!about || !report_write_json(out, about, err))
        return false;
    fputs(",\"rows\":[", out);
    const char *separator = "\n";
    list_each (const Row, row, &candidate->rows) {
        if (row->problem)
            continue;
        fputs(separator, out);
        separator = ",\n";
        if (!write_row(out, row, err))
            return false;
    }
    fputs("]}", out);
    return true;
}

static bool write_comparison(FILE *out, const void *context, Error *err)
{
    const Writing *writing = context;
    const List *candidates = &writing->comparison->candidates;
    fputs("{\"original\":", out);
    if (!report_write_json(out, json_pack("{so}", "source", json_printable(writing->comparison->original)), err))
        return false;
    fputs(",\"candidates\":[", out);
    list_each (const Candidate, candidate, candidates) {
        if (candidate != candidates->items[0])
            fputc(',', out);
        if (!write_candidate(out, writing, candidate, err))
            return false;
    }
    fputs("]}", out);
    return true;
}

bool diff_report_write(const Comparison *comparison, Progress *progress, Error *err)
{
    const Writing writing = {.comparison = comparison, .progress = progress};
    const Report report = {.kind = "diff", .write_data = write_comparison, .context = &writing};
    return report_write(&report, comparison->job.settings.html, err);
}
