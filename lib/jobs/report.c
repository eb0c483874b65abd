#include "lib/jobs/report.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>

#include "base/scope.h"
#include "base/text.h"
#include "lib/jobs/report_page.h"
#include "lib/jobs/staging.h"
#include "tensor/plain.h"
#include "tensor/values.h"

enum { HISTOGRAMS = 4, BINS = 41, REACH_IN_RMSES = 4 };

static const char signature[] = "<!doctype html>\n<!-- qfs diff -->\n", data_slot[] = "REPORT_DATA";

/* The outer bins also count what lies beyond them. */
typedef struct {
    ScanItem item;
    const Row *row;
    double reach;
    uint64_t counts[BINS];
} Histogram;

static bool count_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const Histogram *histogram = step->item;
    const Row *row = histogram->row;
    const ElementType types[] = {tensor_exact_type(row->sides[0]), tensor_exact_type(row->sides[1])};
    const uint8_t *a = row_decode(row, 0, step, err);
    const uint8_t *b = a ? row_decode(row, 1, step, err) : NULL;
    for (size_t i = 0; b && i < step->count; i++) {
        const double error = (double)value_at(types[1], b, i) - (double)value_at(types[0], a, i);
        const double place = (error / histogram->reach + 1) * (BINS / 2.0);
        if (isfinite(place))
            ((uint64_t *)step->result)[place < 0 ? 0 : place >= BINS ? BINS - 1 : (size_t)place]++;
    }
    return b;
}

static bool add_step(void *progress, const ScanStep *step, const Error *problem, Error *err)
{
    if (problem)
        *err = *problem;
    for (size_t i = 0; !problem && i < BINS; i++)
        ((Histogram *)step->item)->counts[i] += ((const uint64_t *)step->result)[i];
    return !problem && progress_add(progress, step->count, err);
}

static json_t *histograms_to_json(const Job *job, const Candidate *candidate, Progress *progress, Error *err)
{
    Arena *arena = job->arena;
    List rows = {0}, histograms = {0};
    list_each (const Row, row, &candidate->rows) {
        if (row_counts(row) && row->sums.squared_error > 0 && !list_push(&rows, arena, row, err))
            return NULL;
    }
    rows_sort(&rows, SORT_RELATIVE);
    rows.count = min_u64(rows.count, HISTOGRAMS);
    list_each (const Row, row, &rows) {
        const Histogram histogram = {{row->sides[0]}, row, REACH_IN_RMSES * sums_distance(&row->sums).rmse};
        if (!list_push(&histograms, arena, arena_copy(arena, &histogram, sizeof histogram, err), err))
            return NULL;
    }
    AUTO_JSON json_t *array = json_array();
    List ordered = {0};
    if (!list_extend(&ordered, arena, &histograms, err))
        return NULL;
    scan_sort_as_stored(&ordered);
    progress_begin(progress, "counting errors", scan_elements(&ordered));
    const Scan scan = {.element_bytes = COMPARED_BYTES,
                       .result_bytes = BINS * sizeof(uint64_t),
                       .work = count_step,
                       .finish = add_step,
                       .context = progress};
    bool is_whole = scan_run(job->runtime, &ordered, &scan, err);
    list_each (const Histogram, histogram, &histograms) {
        json_t *item = is_whole
                           ? json_pack("{ss sf s[]}", "name", histogram->row->name, "reach", histogram->reach, "counts")
                           : NULL;
        is_whole = is_whole && json_push(array, item, err);
        for (size_t i = 0; is_whole && i < BINS; i++)
            is_whole = json_push(json_object_get(item, "counts"), json_integer((json_int_t)histogram->counts[i]), err);
    }
    return is_whole ? json_incref(array) : NULL;
}

/* With no "<" in it, no text can end the script element that holds it. Takes the reference. */
static bool write_json(FILE *out, json_t *value, const char *after, Error *err)
{
    AUTO_JSON json_t *owned = value;
    AUTO_FREE char *text = json_write(owned, 0, err);
    for (const char *at = text; at && *at; at += *at == '<') {
        const size_t plain = strcspn(at, "<");
        fwrite(at, 1, plain, out);
        if (*(at += plain))
            fputs("\\u003c", out);
    }
    fputs(after, out);
    return text;
}

/* Row by row, so that no tree of them all is in memory. The page knows this order. */
static bool write_row(FILE *out, const Row *row, Error *err)
{
    const Sums *sums = &row->sums;
    fputc('[', out);
    if (!write_json(out, json_pack("[ssss]", row->name, row->layer, row->role, row->encoding), "", err))
        return false;
    fprintf(out, ",%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%.7g,%.7g,%.7g,%d]", row->weights, row->stored_bytes,
            sums->finite, sums->squared_error, sums->squares[0], sums->max_error, row_counts(row));
    return true;
}

static json_t *notes_to_json(const Comparison *comparison, const Candidate *candidate, Error *err)
{
    AUTO_JSON json_t *notes = json_array();
    AUTO_ARENA Arena scratch = {0};
    bool is_whole = true;
    list_each (const Row, row, &candidate->rows) {
        const char *problem = row->problem          ? row->problem
                              : row->sums.nonfinite ? "elements that differ by NaN or infinity are left out"
                                                    : NULL;
        const char *note = problem && is_whole ? arena_printf(&scratch, err, "%s: %s", row->name, problem) : NULL;
        is_whole = is_whole && (!problem || (note && json_push(notes, json_printable(note), err)));
    }
    for (int side = 0; side < 2; side++) {
        list_each (const char, name, &candidate->only[side]) {
            const char *note = is_whole ? arena_printf(&scratch, err, "only in %s: %s",
                                                       side ? candidate->source : comparison->original, name)
                                        : NULL;
            is_whole = note && json_push(notes, json_printable(note), err);
        }
    }
    return is_whole ? json_incref(notes) : NULL;
}

static bool write_candidate(FILE *out, const Comparison *comparison, const Candidate *candidate, Progress *progress,
                            Error *err)
{
    AUTO_JSON json_t *histograms = histograms_to_json(&comparison->job, candidate, progress, err),
                     *notes = histograms ? notes_to_json(comparison, candidate, err) : NULL;
    fputs("{\"about\":", out);
    if (!notes || !write_json(out,
                              json_pack("{so sO sO}", "label", json_printable(candidate->label), "histograms",
                                        histograms, "notes", notes),
                              ",\"rows\":[", err))
        return false;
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

static bool write_page(FILE *out, const Comparison *comparison, Progress *progress, Error *err)
{
    const List *candidates = &comparison->candidates;
    const char *slot = strstr(report_page, data_slot);
    fprintf(out, "%.*s{\"original\":", (int)(slot - report_page), report_page);
    bool is_written = write_json(out, json_pack("[o]", json_printable(comparison->original)), ",\"candidates\":[", err);
    list_each (const Candidate, candidate, candidates) {
        fputs(candidate == candidates->items[0] ? "" : ",", out);
        is_written = is_written && write_candidate(out, comparison, candidate, progress, err);
    }
    fprintf(out, "]}%s", slot + strlen(data_slot));
    return is_written &&
           ((!fflush(out) && !ferror(out)) || fail_errno_in(err, errno, "%s", comparison->job.settings.html));
}

bool report_check_path(const char *path, Error *err)
{
    char start[sizeof signature] = "";
    AUTO_CLOSE const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0)
        return errno == ENOENT || fail_errno_in(err, errno, "%s", path);
    struct stat st;
    return (!fstat(fd, &st) && S_ISREG(st.st_mode) &&
            (!st.st_size || (read(fd, start, sizeof start - 1) > 0 && !strcmp(start, signature)))) ||
           fail_as(err, ERROR_MISUSE, "%s exists, and is no report; qfs overwrites nothing else", path);
}

static bool write_file(const Comparison *comparison, Progress *progress, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    const char *path = comparison->job.settings.html;
    if (!report_check_path(path, err))
        return false;
    unlink(path);
    Staged *staged = staging_create(path, &scratch, err);
    if (!staged)
        return false;
    AUTO_CLOSE int fd = fcntl(staged->fd, F_DUPFD_CLOEXEC, 0);
    FILE *out = fd >= 0 ? fdopen(fd, "w") : NULL;
    if (!out)
        return fail_errno_in(err, errno, "%s", path);
    scope_take_fd(&fd);
    const bool is_written = write_page(out, comparison, progress, err);
    fclose(out);
    return is_written && staging_commit(staged, err);
}

bool report_write(const Comparison *comparison, Progress *progress, Error *err)
{
    Arena *arena = comparison->job.arena;
    const char *folder = staging_folder_of(comparison->job.settings.html, arena, err);
    List made = {0};
    const bool is_written =
        folder && staging_make_folders(folder, &made, arena, err) && write_file(comparison, progress, err);
    staging_remove_folders(&made);
    return is_written;
}
