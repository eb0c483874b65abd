/* A comparison as text or JSON. */
#include <math.h>
#include <string.h>

#include "cli/comparison.h"
#include "cli/output.h"
#include "cli/report.h"

static const char *const headings[] = {[BY_TENSOR] = "tensor", [BY_LAYER] = "layer", [BY_ROLE] = "role"};

static bool is_identical(const Candidate *candidate)
{
    return !candidate->differing && !candidate->only[0].count && !candidate->only[1].count;
}

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *row_to_json(const void *item)
{
    const Row *row = item;
    const Distance distance = sums_distance(&row->sums);
    json_t *figures =
        row->problem ? json_pack("{ss so}", "name", row->name, "error", json_printable(row->problem))
                     : json_pack("{ss so so so so sI sI}", "name", row->name, "rmse", real_or_null(distance.rmse),
                                 "relative_rmse", real_or_null(distance.relative_rmse), "max_error",
                                 real_or_null(distance.max_error), "cosine", real_or_null(distance.cosine), "differing",
                                 (json_int_t)row->sums.differing, "nonfinite", (json_int_t)row->sums.nonfinite);
    json_t *more = row->layer ? json_pack("{ss sf ss ss}", "encoding", row->encoding, "bits", row_bits(row), "layer",
                                          row->layer, "role", row->role)
                              : json_pack("{ss sf sI sI sI}", "encoding", row->encoding, "bits", row_bits(row),
                                          "tensors", (json_int_t)row->tensors, "weights", (json_int_t)row->weights,
                                          "stored_bytes", (json_int_t)row->stored_bytes);
    if (!json_object_update_new(figures, more))
        return figures;
    json_decref(figures);
    return NULL;
}

static json_t *name_to_json(const void *name)
{
    return json_string(name);
}

static bool put_list(json_t *object, const char *key, const List *list, json_t *convert(const void *), Error *err)
{
    bool is_put = json_put(object, key, json_array(), err);
    list_each (const char, item, list)
        is_put = is_put && json_push(json_object_get(object, key), convert(item), err);
    return is_put;
}

static json_t *candidate_to_json(const Invocation *call, const Candidate *candidate, Error *err)
{
    AUTO_JSON json_t *report = json_pack("{sb}", "identical", is_identical(candidate));
    return put_list(report, "tensors", &candidate->rows, row_to_json, err) &&
                   put_list(report, "only_in_a", &candidate->only[0], name_to_json, err) &&
                   put_list(report, "only_in_b", &candidate->only[1], name_to_json, err) &&
                   (!call->grouping || put_list(report, "groups", &candidate->groups, row_to_json, err)) &&
                   json_put(report, "overall", row_to_json(&candidate->overall), err) &&
                   json_put(report, "source", json_printable(candidate->source), err)
               ? json_incref(report)
               : NULL;
}

static bool print_json(const Invocation *call, const List *candidates, Error *err)
{
    AUTO_JSON json_t *all = json_pack("{s[]}", "candidates");
    json_t *reports = json_object_get(all, "candidates");
    list_each (const Candidate, candidate, candidates) {
        if (!json_push(reports, candidate_to_json(call, candidate, err), err))
            return false;
    }
    return output_json(candidates->count > 1 ? all : json_array_get(reports, 0), err);
}

static Figure percent(const Row *row)
{
    return figure_printf("%.2f%%", 100 * sums_distance(&row->sums).relative_rmse);
}

static const List *shown_rows(const Invocation *call, const Candidate *candidate)
{
    return call->grouping ? &candidate->groups : &candidate->rows;
}

/* Each begins with the candidate, if there are several. */
static void print_problems(const Invocation *call, const Candidate *candidate)
{
    const char *label = call->operand_count > 2 ? candidate->label : "", *colon = *label ? ": " : "";
    list_each (const Row, row, &candidate->rows) {
        if (row->problem)
            output_line("%s%s%s: %s", label, colon, row->name, row->problem);
        else if (row->sums.nonfinite)
            output_line("%s%s%s: %s elements differ by NaN or infinity, and are left out of its figures", label, colon,
                        row->name, figure_count(row->sums.nonfinite).text);
    }
}

static void print_unmatched(const Invocation *call, const Candidate *candidate)
{
    const char *label = call->operand_count > 2 ? candidate->label : "", *colon = *label ? ": " : "";
    for (int side = 0; side < 2; side++) {
        list_each (const char, name, &candidate->only[side])
            output_line("%s%sonly in %s: %s", label, colon, side ? candidate->source : call->operands[0], name);
    }
}

static bool print_alone(const Invocation *call, const Candidate *candidate, Error *err)
{
    Table table = {call->arena, "lrrrrlr"};
    bool is_whole =
        TABLE_ADD(&table, err, headings[call->grouping], "rmse", "relative", "max error", "cosine", "encoding", "bits");
    list_each (const Row, row, shown_rows(call, candidate)) {
        const Distance distance = sums_distance(&row->sums);
        if (!row->problem && row->sums.differing)
            is_whole = is_whole && TABLE_ADD(&table, err, row->name, figure_printf("%.3e", distance.rmse).text,
                                             percent(row).text, figure_printf("%.3e", distance.max_error).text,
                                             figure_printf("%.6f", distance.cosine).text, row->encoding,
                                             figure_printf("%.2f", row_bits(row)).text);
    }
    print_problems(call, candidate);
    if (table.rows.count > 1)
        table_print(&table);
    print_unmatched(call, candidate);
    if (candidate->overall.sums.differing)
        printf("overall: %s relative error at %.2f bits a weight\n", percent(&candidate->overall).text,
               row_bits(&candidate->overall));
    printf("%zu different, %zu identical, %zu on one side only\n", candidate->differing,
           candidate->rows.count - candidate->differing, candidate->only[0].count + candidate->only[1].count);
    return is_whole;
}

/* A name comes where its worst row does. `by_name` has a table for each candidate. */
static bool merge_rows(const Invocation *call, const List *candidates, NameTable *by_name, List *merged, Error *err)
{
    list_each (const Candidate, candidate, candidates) {
        list_each (const Row, row, shown_rows(call, candidate)) {
            if (!row->problem && (!names_put(by_name, call->arena, row->name, row, err) ||
                                  (row->sums.differing && !list_push(merged, call->arena, row, err))))
                return false;
        }
        by_name++;
    }
    rows_sort(merged, comparison_sorting(call));
    return true;
}

static bool print_side_by_side(const Invocation *call, const List *candidates, Error *err)
{
    Arena *arena = call->arena;
    const size_t count = candidates->count;
    NameTable *by_name = arena_array(arena, count, sizeof *by_name, err), printed = {0};
    const char **cells = by_name ? arena_array(arena, count + 1, sizeof *cells, err) : NULL;
    char *alignment = cells ? arena_array(arena, count + 2, 1, err) : NULL;
    List merged = {0};
    if (!alignment || !merge_rows(call, candidates, by_name, &merged, err))
        return false;
    Table table = {arena, memset(alignment, 'l', count + 1)};
    cells[0] = headings[call->grouping];
    for (size_t i = 0; i < count; i++)
        cells[i + 1] = ((const Candidate *)candidates->items[i])->label;
    bool is_whole = table_add(&table, cells, err);
    list_each (const Row, worst, &merged) {
        if (names_get(&printed, cells[0] = worst->name))
            continue;
        for (size_t i = 0; i < count && is_whole; i++) {
            const Row *row = names_get(&by_name[i], worst->name);
            is_whole = (cells[i + 1] = row ? arena_printf(arena, err, "%6s %5.2f %s", percent(row).text, row_bits(row),
                                                          row->encoding)
                                           : "");
        }
        is_whole = is_whole && names_put(&printed, arena, worst->name, worst, err) && table_add(&table, cells, err);
    }
    if (is_whole && merged.count) {
        puts("relative error, bits a weight and encoding:");
        table_print(&table);
        putchar('\n');
    }
    return is_whole;
}

static bool print_several(const Invocation *call, const List *candidates, Error *err)
{
    Table table = {call->arena, "lrrrrrr"};
    bool is_whole =
        print_side_by_side(call, candidates, err) &&
        TABLE_ADD(&table, err, "candidate", "size", "bits", "overall error", "different", "identical", "unmatched");
    list_each (const Candidate, candidate, candidates) {
        const Row *overall = &candidate->overall;
        print_problems(call, candidate);
        print_unmatched(call, candidate);
        is_whole = is_whole &&
                   TABLE_ADD(&table, err, candidate->label, figure_bytes(overall->stored_bytes).text,
                             figure_printf("%.2f", row_bits(overall)).text,
                             overall->tensors ? percent(overall).text : "-", figure_count(candidate->differing).text,
                             figure_count(candidate->rows.count - candidate->differing).text,
                             figure_count(candidate->only[0].count + candidate->only[1].count).text);
    }
    if (is_whole)
        table_print(&table);
    return is_whole;
}

bool command_diff(Invocation *call, Error *err)
{
    List candidates = {0};
    if ((call->html && !report_check_path(call->html, err)) || !comparison_run(call, &candidates, err))
        return false;
    list_each (const Candidate, candidate, &candidates)
        call->has_findings |= !is_identical(candidate);
    const bool is_printed = call->wants_json       ? print_json(call, &candidates, err)
                            : candidates.count > 1 ? print_several(call, &candidates, err)
                                                   : print_alone(call, candidates.items[0], err);
    return is_printed && (!call->html || report_write(call, &candidates, err));
}
