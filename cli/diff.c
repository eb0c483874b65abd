#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/distance.h"
#include "cli/output.h"
#include "program/log.h"

typedef struct {
    const char *name;
    const Tensor *sides[2];
    Distance distance;
    char *problem; /* why there is no distance */
    bool has_failed;
} Pair;

typedef struct {
    List pairs;
    List only[2]; /* names */
    size_t differing;
} Comparison;

static void measure_pair(void *item, uint8_t *const buffers[2])
{
    Pair *pair = item;
    const Shape *a = &pair->sides[0]->shape, *b = &pair->sides[1]->shape;
    Error err;
    pair->has_failed =
        !(shape_equal(a, b) ? distance_measure(pair->sides, buffers, &pair->distance, &err)
                            : fail(&err, "the shapes differ: %s and %s", shape_text(a).text, shape_text(b).text));
    pair->problem = pair->has_failed ? strdup(err.text) : NULL;
}

static const char *problem_of(const Pair *pair)
{
    return pair->problem ? pair->problem : "out of memory";
}

static int compare_worst_first(const void *first, const void *second)
{
    const Pair *a = first, *b = second;
    if (a->has_failed != b->has_failed)
        return a->has_failed ? -1 : 1;
    if (a->distance.nonfinite != b->distance.nonfinite)
        return a->distance.nonfinite > b->distance.nonfinite ? -1 : 1;
    if (a->distance.rmse != b->distance.rmse)
        return a->distance.rmse > b->distance.rmse ? -1 : 1;
    return text_compare_natural(a->name, b->name);
}

/* Two formats agree on names and row order only in the checkpoint's terms. */
static bool list_side(const Model *model, const Model *other, List *listing, Arena *arena, Error *err)
{
    const bool is_same_format = !strcmp(model->format, other->format);
    if (!is_same_format && !model->checkpoint)
        log_line(LOG_WARNING, "%s is compared under its stored names and order, since it has no checkpoint: %s",
                 model->folder->path, model->checkpoint_error);
    return (!is_same_format && model->checkpoint ? listing_of_checkpoint : listing_make)(model, listing, arena, err);
}

/* Both listings are in natural order, so this is a merge. */
static bool match(const Model *const models[2], Comparison *comparison, uint64_t *elements, Arena *arena, Error *err)
{
    List listings[2] = {0};
    if (!list_side(models[0], models[1], &listings[0], arena, err) ||
        !list_side(models[1], models[0], &listings[1], arena, err))
        return false;
    for (size_t i = 0, j = 0;;) {
        const Listed *a = i < listings[0].count ? listings[0].items[i] : NULL,
                     *b = j < listings[1].count ? listings[1].items[j] : NULL;
        if (!a && !b)
            return true;
        const int order = !a ? 1 : !b ? -1 : text_compare_natural(a->name, b->name);
        i += order <= 0;
        j += order >= 0;
        if (order) {
            if (!list_push(&comparison->only[order > 0], arena, !a || (b && order > 0) ? b->name : a->name, err))
                return false;
            continue;
        }
        const Pair pair = {a->name, {a->tensor, b->tensor}};
        *elements += shape_elements(&a->tensor->shape);
        if (!list_push(&comparison->pairs, arena, arena_copy(arena, &pair, sizeof pair, err), err))
            return false;
    }
}

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static json_t *pair_to_json(const Pair *pair)
{
    const Distance *distance = &pair->distance;
    if (pair->has_failed)
        return json_pack("{ss so}", "name", pair->name, "error", json_printable(problem_of(pair)));
    return json_pack("{ss so so so so sI sI}", "name", pair->name, "rmse", real_or_null(distance->rmse),
                     "relative_rmse", real_or_null(distance->relative_rmse), "max_error",
                     real_or_null(distance->max_error), "cosine", real_or_null(distance->cosine), "differing",
                     (json_int_t)distance->differing, "nonfinite", (json_int_t)distance->nonfinite);
}

static bool print_json(const Comparison *comparison, bool is_identical, Error *err)
{
    static const char *const keys[] = {"only_in_a", "only_in_b"};
    AUTO_JSON json_t *report = json_pack("{sb s[] s[] s[]}", "identical", is_identical, "tensors", keys[0], keys[1]);
    list_each (const Pair, pair, &comparison->pairs) {
        if (!json_push(json_object_get(report, "tensors"), pair_to_json(pair), err))
            return false;
    }
    for (int side = 0; side < 2; side++) {
        list_each (const char, name, &comparison->only[side]) {
            if (!json_push(json_object_get(report, keys[side]), json_string(name), err))
                return false;
        }
    }
    return output_json(report, err);
}

static bool print_text(const Invocation *call, const Comparison *comparison, Error *err)
{
    Table table = {call->arena, "lrrrr"};
    bool is_whole = TABLE_ADD(&table, err, "tensor", "rmse", "relative", "max error", "cosine");
    list_each (const Pair, pair, &comparison->pairs) {
        const Distance *distance = &pair->distance;
        if (pair->has_failed)
            output_line("%s: %s", pair->name, problem_of(pair));
        if (distance->nonfinite)
            output_line("%s: %s elements differ by NaN or infinity, and are left out of its figures", pair->name,
                        figure_count(distance->nonfinite).text);
        if (distance->differing)
            is_whole = is_whole && TABLE_ADD(&table, err, pair->name, figure_printf("%.3e", distance->rmse).text,
                                             figure_printf("%.2f%%", 100 * distance->relative_rmse).text,
                                             figure_printf("%.3e", distance->max_error).text,
                                             figure_printf("%.6f", distance->cosine).text);
    }
    if (table.rows.count > 1)
        table_print(&table);
    for (int side = 0; side < 2; side++) {
        list_each (const char, name, &comparison->only[side])
            output_line("only in %s: %s", call->operands[side], name);
    }
    printf("%zu different, %zu identical, %zu on one side only\n", comparison->differing,
           comparison->pairs.count - comparison->differing, comparison->only[0].count + comparison->only[1].count);
    return is_whole;
}

bool command_diff(Invocation *call, Error *err)
{
    /* The two sides share the options. */
    call->options->variant_is_optional = true;

    const Catalog *a = command_open_model(call, call->operands[0], err),
                  *b = a ? command_open_model(call, call->operands[1], err) : NULL;
    Comparison comparison = {0};
    uint64_t elements = 0;
    if (!b || !match((const Model *const[]){a->top, b->top}, &comparison, &elements, call->arena, err) ||
        !scan_items(call->runtime, &comparison.pairs, measure_pair, "comparing", elements, err))
        return false;
    list_sort(&comparison.pairs, compare_worst_first);
    list_each (const Pair, pair, &comparison.pairs)
        comparison.differing += pair->has_failed || pair->distance.differing;

    call->has_findings = comparison.differing || comparison.only[0].count || comparison.only[1].count;
    const bool is_printed =
        call->wants_json ? print_json(&comparison, !call->has_findings, err) : print_text(call, &comparison, err);
    list_each (Pair, pair, &comparison.pairs)
        free(pair->problem);
    return is_printed;
}
