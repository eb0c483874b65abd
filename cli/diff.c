/* qfs diff: prints a comparison as text or JSON. */
#include <string.h>

#include "cli/interrupt.h"
#include "cli/jobs.h"
#include "cli/output.h"

typedef const qfs_diff_row Row;

/* What the library found for one candidate. Each list is of Row. */
typedef struct {
    const char *source;
    const char *prefix; /* of each line about it: its label, if there are several candidates */
    List tensors;
    List shown;   /* the groups with --by, and otherwise the tensors */
    List only[2]; /* the tensors that only the original has, and those that only the candidate has */
    Row *overall; /* its name is the candidate's label */
    size_t differing;
} Candidate;

static const char *const headings[] = {[BY_TENSOR] = "tensor", [BY_LAYER] = "layer", [BY_ROLE] = "role"};

static bool fetch_rows(const Invocation *call, qfs_job *job, size_t candidate, qfs_diff_table table, List *rows,
                       Error *err)
{
    qfs_error error;
    size_t count;
    Row *const *found = qfs_diff_rows(job, candidate, table, &count, &error);
    if (!found)
        return jobs_fail(&error, err);
    for (size_t i = 0; i < count; i++) {
        if (!list_push(rows, call->arena, found[i], err))
            return false;
    }
    return true;
}

static Candidate *fetch_candidate(const Invocation *call, qfs_job *job, const List *models, size_t number, Error *err)
{
    Candidate *candidate = arena_new(call->arena, Candidate, err);
    const qfs_diff_table shown = call->settings.grouping ? QFS_DIFF_GROUPS : QFS_DIFF_TENSORS;
    if (!candidate)
        return NULL;
    if (!fetch_rows(call, job, number, QFS_DIFF_TENSORS, &candidate->tensors, err))
        return NULL;
    if (!fetch_rows(call, job, number, shown, &candidate->shown, err))
        return NULL;
    if (!fetch_rows(call, job, number, QFS_DIFF_ONLY_IN_ORIGINAL, &candidate->only[0], err))
        return NULL;
    if (!fetch_rows(call, job, number, QFS_DIFF_ONLY_IN_CANDIDATE, &candidate->only[1], err))
        return NULL;
    qfs_error error;
    size_t count;
    Row *const *overall = qfs_diff_rows(job, number, QFS_DIFF_OVERALL, &count, &error);
    if (!overall)
        return as_null(jobs_fail(&error, err));
    candidate->source = qfs_source(models->items[number + 1]);
    candidate->overall = overall[0];
    candidate->prefix = models->count > 2 ? arena_printf(call->arena, err, "%s: ", overall[0]->name) : "";
    if (!candidate->prefix)
        return NULL;
    list_each (Row, row, &candidate->tensors) {
        if (row->error || row->differing)
            candidate->differing++;
    }
    return candidate;
}

static Figure percent(Row *row)
{
    return figure_printf("%.2f%%", 100 * row->relative_rmse);
}

static void print_problems(const Candidate *candidate)
{
    list_each (Row, row, &candidate->tensors) {
        if (row->error)
            output_line("%s%s: %s", candidate->prefix, row->name, row->error);
        else if (row->nonfinite)
            output_line("%s%s: %s elements differ by NaN or infinity, and are left out of its figures",
                        candidate->prefix, row->name, figure_count(row->nonfinite).text);
    }
}

static void print_unmatched(const Invocation *call, const Candidate *candidate)
{
    for (int side = 0; side < 2; side++) {
        list_each (Row, row, &candidate->only[side])
            output_line("%sonly in %s: %s", candidate->prefix, side ? candidate->source : call->operands[0], row->name);
    }
}

static bool print_alone(const Invocation *call, const Candidate *candidate, Error *err)
{
    Table table = {.arena = call->arena, .alignment = "lrrrrlr"};
    if (!TABLE_ADD(&table, err, headings[call->settings.grouping], "rmse", "relative", "max error", "cosine",
                   "encoding", "bits"))
        return false;
    list_each (Row, row, &candidate->shown) {
        if (row->error || !row->differing)
            continue;
        if (!TABLE_ADD(&table, err, row->name, figure_printf("%.3e", row->rmse).text, percent(row).text,
                       figure_printf("%.3e", row->max_error).text, figure_printf("%.6f", row->cosine).text,
                       row->encoding, figure_printf("%.2f", row->bits).text))
            return false;
    }
    print_problems(candidate);
    if (table.rows.count > 1)
        table_print(&table);
    print_unmatched(call, candidate);
    if (candidate->overall->differing)
        printf("overall: %s relative error at %.2f bits a weight\n", percent(candidate->overall).text,
               candidate->overall->bits);
    printf("%zu different, %zu identical, %zu on one side only\n", candidate->differing,
           candidate->tensors.count - candidate->differing, candidate->only[0].count + candidate->only[1].count);
    return true;
}

static int by_rank(const void *first, const void *second)
{
    Row *a = first;
    Row *b = second;
    if (a->rank == b->rank)
        return 0;
    return a->rank < b->rank ? -1 : 1;
}

/* Lists the differing rows of all candidates by rank, so that a name first appears at its worst row. It also indexes
 * each candidate's rows in that candidate's element of `by_name`. */
static bool merge_rows(Arena *arena, const List *candidates, NameTable *by_name, List *merged, Error *err)
{
    list_each (const Candidate, candidate, candidates) {
        list_each (Row, row, &candidate->shown) {
            if (row->error)
                continue;
            if (!names_put(by_name, arena, row->name, row, err))
                return false;
            if (row->differing && !list_push(merged, arena, row, err))
                return false;
        }
        by_name++;
    }
    list_sort(merged, by_rank);
    return true;
}

static const char *describe_briefly(Row *row, Arena *arena, Error *err)
{
    return row ? arena_printf(arena, err, "%6s %5.2f %s", percent(row).text, row->bits, row->encoding) : "";
}

static bool print_side_by_side(const Invocation *call, const List *candidates, Error *err)
{
    Arena *arena = call->arena;
    const size_t count = candidates->count;
    NameTable *by_name = arena_array(arena, count, sizeof *by_name, err);
    if (!by_name)
        return false;
    const char **cells = arena_array(arena, count + 1, sizeof *cells, err);
    if (!cells)
        return false;
    char *alignment = arena_array(arena, count + 2, 1, err);
    List merged = {0};
    if (!alignment || !merge_rows(arena, candidates, by_name, &merged, err))
        return false;
    memset(alignment, 'l', count + 1);
    Table table = {.arena = arena, .alignment = alignment};
    cells[0] = headings[call->settings.grouping];
    for (size_t i = 0; i < count; i++)
        cells[i + 1] = ((const Candidate *)candidates->items[i])->overall->name;
    if (!table_add(&table, cells, err))
        return false;
    NameTable printed = {0};
    list_each (Row, worst, &merged) {
        if (names_get(&printed, worst->name))
            continue;
        cells[0] = worst->name;
        for (size_t i = 0; i < count; i++) {
            cells[i + 1] = describe_briefly(names_get(&by_name[i], worst->name), arena, err);
            if (!cells[i + 1])
                return false;
        }
        if (!names_put(&printed, arena, worst->name, worst, err) || !table_add(&table, cells, err))
            return false;
    }
    if (merged.count) {
        puts("relative error, bits a weight and encoding:");
        table_print(&table);
        putchar('\n');
    }
    return true;
}

static bool print_several(const Invocation *call, const List *candidates, Error *err)
{
    if (!print_side_by_side(call, candidates, err))
        return false;
    Table table = {.arena = call->arena, .alignment = "lrrrrrr"};
    if (!TABLE_ADD(&table, err, "candidate", "size", "bits", "overall error", "different", "identical", "unmatched"))
        return false;
    list_each (const Candidate, candidate, candidates) {
        Row *overall = candidate->overall;
        print_problems(candidate);
        print_unmatched(call, candidate);
        if (!TABLE_ADD(&table, err, overall->name, figure_bytes(overall->stored_bytes).text,
                       figure_printf("%.2f", overall->bits).text, overall->tensors ? percent(overall).text : "-",
                       figure_count(candidate->differing).text,
                       figure_count(candidate->tensors.count - candidate->differing).text,
                       figure_count(candidate->only[0].count + candidate->only[1].count).text))
            return false;
    }
    table_print(&table);
    return true;
}

static bool print_text(const Invocation *call, qfs_job *job, const List *models, Error *err)
{
    const size_t count = models->count - 1;
    List candidates = {0};
    for (size_t i = 0; i < count; i++) {
        if (!list_push(&candidates, call->arena, fetch_candidate(call, job, models, i, err), err))
            return false;
    }
    return count == 1 ? print_alone(call, candidates.items[0], err) : print_several(call, &candidates, err);
}

bool command_diff(Invocation *call, Error *err)
{
    List models = {0};
    if (!jobs_open_sides(call, &models, err))
        return false;
    qfs_error error;
    qfs_job *job = qfs_diff_plan((qfs_model *const *)models.items, models.count, call->settings_text, &error);
    if (call->settings.html)
        interrupt_defer();
    if (!jobs_run(call, job, &error, err))
        return false;
    return call->wants_json ? jobs_print_report(job, err) : print_text(call, job, &models, err);
}
