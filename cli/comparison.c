#include "cli/comparison.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "cli/output.h"
#include "cli/pairing.h"
#include "cli/progress.h"
#include "cli/roles.h"
#include "lib/read.h"
#include "tensor/plain.h"

/* A tensor of the original, and each row that has it. */
typedef struct {
    ScanItem item;
    List rows;
} Subject;

typedef struct {
    Invocation *call;
    const Model *original;
    List listings[NAMES_CHECKPOINT + 1]; /* of the original */
    NameTable subjects_by_name[NAMES_CHECKPOINT + 1];
    List subjects;
    NameTable roles; /* by what follows the layer, since finding one is slow */
    Error *err;
} Comparing;

bool row_counts(const Row *row)
{
    return !row->problem && !tensor_is_integer(row->sides[0]) && !tensor_is_integer(row->sides[1]);
}

double row_bits(const Row *row)
{
    return row->weights ? 8.0 * (double)row->stored_bytes / (double)row->weights : 0;
}

static bool classify(Comparing *comparing, Row *row)
{
    Arena *arena = comparing->call->arena;
    if (!(row->layer = layer_of(row->name, arena, comparing->err)))
        return false;
    const char *rest = row->name + (text_starts_with(row->name, row->layer) ? strlen(row->layer) : 0);
    return (row->role = names_get(&comparing->roles, rest)) ||
           ((row->role = role_of(row->name, arena, comparing->err)) &&
            names_put(&comparing->roles, arena, rest, row->role, comparing->err));
}

static bool add_row(Comparing *comparing, Candidate *candidate, Names names, const Listed *a, const Listed *b)
{
    Arena *arena = comparing->call->arena;
    Error *err = comparing->err;
    const Shape *shapes[] = {&a->tensor->shape, &b->tensor->shape};
    Row *row = arena_copy(arena,
                          &(Row){a->name, b->tensor->encoding, .sides = {a->tensor, b->tensor}, 1,
                                 shape_elements(shapes[1]), b->tensor->stored_bytes},
                          sizeof *row, err);
    if (!list_push(&candidate->rows, arena, row, err) || !classify(comparing, row))
        return false;
    if (!shape_equal(shapes[0], shapes[1]))
        return (row->problem = arena_printf(arena, err, "the shapes differ: %s and %s", shape_text(shapes[0]).text,
                                            shape_text(shapes[1]).text));
    Subject *subject = names_get(&comparing->subjects_by_name[names], a->name);
    if (!subject) {
        subject = arena_copy(arena, &(Subject){{a->tensor}}, sizeof *subject, err);
        if (!list_push(&comparing->subjects, arena, subject, err) ||
            !names_put(&comparing->subjects_by_name[names], arena, a->name, subject, err))
            return false;
    }
    return list_push(&subject->rows, arena, row, err);
}

static Names names_of(const Model *model, bool translates)
{
    if (translates && !model->checkpoint)
        log_line(LOG_WARNING, "%s is compared under its stored names and order, since it has no checkpoint: %s",
                 model->folder->path, model->checkpoint_error);
    return translates && model->checkpoint ? NAMES_CHECKPOINT : NAMES_STORED;
}

/* A dense folder of MLX has the format of the original, but not its names or its values. */
static bool is_stored_alike(const Model *a, const Model *b)
{
    return !strcmp(a->format, b->format) && a->dialect == b->dialect;
}

/* A glob that selects nothing would make models that differ look identical. */
static bool check_globs(const Comparing *comparing, const Candidate *candidate, const List *pairs, Names names)
{
    const Invocation *call = comparing->call;
    List listing = {0};
    list_each (const Pair, pair, pairs) {
        for (int side = 0; side < 2; side++) {
            if (pair->sides[side] && !list_push(&listing, call->arena, pair->sides[side], comparing->err))
                return false;
        }
    }
    const char *glob = command_idle_glob(call, &listing);
    if (!glob)
        return true;
    error_set(comparing->err, ERROR_NOT_FOUND, "%s: no tensor matches %s", candidate->source, glob);
    if (names == NAMES_CHECKPOINT && listing.count)
        error_append(comparing->err, "; two formats are compared under their checkpoint names, such as %s",
                     ((const Listed *)listing.items[0])->name);
    return false;
}

static bool add_pair(Comparing *comparing, Candidate *candidate, Names names, const Pair *pair)
{
    const Invocation *call = comparing->call;
    const Listed *a = pair->sides[0], *b = pair->sides[1];
    const bool is_selected = (a && command_selects(call, a->name)) || (b && command_selects(call, b->name));
    if (!is_selected)
        return true;
    if (a && b)
        return add_row(comparing, candidate, names, a, b);
    return list_push(&candidate->only[a ? 0 : 1], call->arena, a ? a->name : b->name, comparing->err);
}

/* Two formats agree on names and row order only in the checkpoint's terms. */
static bool match(Comparing *comparing, Candidate *candidate, bool formats_differ)
{
    const Invocation *call = comparing->call;
    const Model *original = comparing->original, *model = candidate->model;
    const bool translates =
        !is_stored_alike(model, original) || (formats_differ && model->checkpoint && original->checkpoint);
    const Names names = names_of(original, translates);
    List *left = &comparing->listings[names], right = {0}, pairs = {0};
    if (!left->count && !command_list(call, original, names, left, comparing->err))
        return false;
    if (!command_list(call, model, names_of(model, translates), &right, comparing->err))
        return false;
    if (!pair_tensors((const List *const[]){left, &right}, &pairs, call->arena, comparing->err))
        return false;
    if (call->globs.count && !check_globs(comparing, candidate, &pairs, names))
        return false;
    list_each (const Pair, pair, &pairs) {
        if (!add_pair(comparing, candidate, names, pair))
            return false;
    }
    return true;
}

const uint8_t *row_decode(const Row *row, int side, const ScanStep *step, Error *err)
{
    uint8_t *out = step->buffer + (side ? step->count * sizeof(uint64_t) : 0);
    const Tensor *tensor = row->sides[side];
    return tensor_read_here(tensor, tensor_exact_type(tensor), step->first, step->count, out, err) ? out : NULL;
}

/* Of one row in one step. */
typedef struct {
    Sums sums;
    bool has_failed;
    char problem[1024];
} Outcome;

static bool measure_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const List *rows = &((const Subject *)step->item)->rows;
    const uint8_t *values[2] = {row_decode(rows->items[0], 0, step, err)};
    for (size_t i = 0; values[0] && i < rows->count; i++) {
        const Row *row = rows->items[i];
        const ElementType types[] = {tensor_exact_type(row->sides[0]), tensor_exact_type(row->sides[1])};
        Outcome *outcome = (Outcome *)step->result + i;
        if (row->has_failed)
            continue;
        if ((values[1] = row_decode(row, 1, step, err)))
            outcome->sums = sums_measure(row->sides[0]->source->tenant->options.simd, types, values, step->count);
        else
            outcome->has_failed = snprintf(outcome->problem, sizeof outcome->problem, "%.1000s", err->text);
    }
    return values[0];
}

static bool add_step(void *arena, const ScanStep *step, const Error *problem, Error *err)
{
    const List *rows = &((const Subject *)step->item)->rows;
    progress_add(step->count);
    for (size_t i = 0; i < rows->count; i++) {
        Row *row = rows->items[i];
        const Outcome *outcome = problem ? NULL : (const Outcome *)step->result + i;
        if (outcome && !outcome->has_failed)
            sums_add(&row->sums, &outcome->sums);
        else if (!atomic_exchange(&row->has_failed, true) &&
                 !(row->problem = arena_printf(arena, err, "%s", outcome ? outcome->problem : problem->text)))
            return false;
    }
    return true;
}

static bool lists_word(const char *words, const char *word)
{
    for (const char *at = words; (at = strstr(at, word)); at++) {
        if ((at == words || at[-1] == '+') && strchr("+", at[strlen(word)]))
            return true;
    }
    return false;
}

static bool add_to_sum(Row *sum, const Row *row, Arena *arena, Error *err)
{
    sums_add(&sum->sums, &row->sums);
    sum->weights += row->weights;
    sum->stored_bytes += row->stored_bytes;
    return (sum->tensors++ && lists_word(sum->encoding, row->encoding)) ||
           (sum->encoding =
                sum->tensors > 1 ? arena_printf(arena, err, "%s+%s", sum->encoding, row->encoding) : row->encoding);
}

Sorting comparison_sorting(const Invocation *call)
{
    static const Sorting usual[] = {[BY_TENSOR] = SORT_RMSE, [BY_LAYER] = SORT_NAME, [BY_ROLE] = SORT_RELATIVE};
    return call->sorting ? call->sorting : usual[call->grouping];
}

static bool summarise(const Invocation *call, Candidate *candidate, Error *err)
{
    NameTable groups = {0};
    candidate->overall = (Row){"overall", ""};
    list_each (const Row, row, &candidate->rows) {
        candidate->differing += row->problem || row->sums.differing;
        if (!row_counts(row))
            continue;
        const char *name = call->grouping == BY_LAYER ? row->layer : row->role;
        Row *group = names_get(&groups, name);
        if (call->grouping && !group) {
            group = arena_copy(call->arena, &(Row){name}, sizeof *group, err);
            if (!list_push(&candidate->groups, call->arena, group, err) ||
                !names_put(&groups, call->arena, name, group, err))
                return false;
        }
        if (!add_to_sum(&candidate->overall, row, call->arena, err) ||
            (group && !add_to_sum(group, row, call->arena, err)))
            return false;
    }
    rows_sort(&candidate->rows, call->sorting);
    rows_sort(&candidate->groups, comparison_sorting(call));
    return true;
}

static int compare_worst_first(const Row *a, const Row *b, double left, double right)
{
    if (!a->problem != !b->problem)
        return a->problem ? -1 : 1;
    if (!a->problem && a->sums.nonfinite != b->sums.nonfinite)
        return a->sums.nonfinite > b->sums.nonfinite ? -1 : 1;
    return !a->problem && left != right ? (left > right ? -1 : 1) : text_compare_natural(a->name, b->name);
}

#define WORST_FIRST(figure)                                                                                            \
    static int by_##figure(const void *a, const void *b)                                                               \
    {                                                                                                                  \
        return compare_worst_first(a, b, sums_distance(&((const Row *)a)->sums).figure,                                \
                                   sums_distance(&((const Row *)b)->sums).figure);                                     \
    }
WORST_FIRST(rmse)
WORST_FIRST(relative_rmse)
WORST_FIRST(max_error)

static int by_name(const void *a, const void *b)
{
    return text_compare_natural(((const Row *)a)->name, ((const Row *)b)->name);
}

void rows_sort(List *rows, Sorting sorting)
{
    static int (*const orders[])(const void *, const void *) = {[SORT_UNSAID] = by_rmse,
                                                                [SORT_RMSE] = by_rmse,
                                                                [SORT_RELATIVE] = by_relative_rmse,
                                                                [SORT_MAX] = by_max_error,
                                                                [SORT_NAME] = by_name};
    list_sort(rows, orders[sorting]);
}

static const char *last_name(const char *path)
{
    const char *name = path;
    for (const char *at = path; *at; at++)
        name = at[0] == '/' && at[1] && at[1] != '/' ? at + 1 : name;
    return name;
}

/* All sides share the options, so a variant or a revision need only be that of one side. */
static bool open_sides(Invocation *call, const Model **models, Error *err)
{
    Options *options = call->options;
    options->are_shared = true;
    bool has_variant = !options->variant, has_revision = !options->revision;
    for (int i = 0; i < call->operand_count; i++) {
        const Catalog *catalog = command_open_model(call, call->operands[i], err);
        if (!catalog)
            return false;
        models[i] = catalog->top;
        has_variant = has_variant || catalog_has_variant(catalog, options->variant);
        has_revision = has_revision || catalog_has_revision(catalog, options->revision);
    }
    if (!has_variant)
        return fail_as(err, ERROR_MISUSE, "variant=%s was asked for, but no side leaves that choice", options->variant);
    if (!has_revision)
        return fail_as(err, ERROR_MISUSE, "revision=%s was asked for, but no side is in the Hugging Face cache",
                       options->revision);
    return true;
}

static bool list_candidates(Invocation *call, const Model *const *models, List *candidates, Error *err)
{
    for (int i = 1; i < call->operand_count; i++) {
        const char *source = call->operands[i], *label = last_name(source);
        for (int other = 1; other < call->operand_count; other++)
            label = other != i && !strcmp(last_name(call->operands[other]), last_name(source)) ? source : label;
        const Candidate candidate = {.source = source, .label = label, .model = models[i]};
        if (!list_push(candidates, call->arena, arena_copy(call->arena, &candidate, sizeof candidate, err), err))
            return false;
    }
    return true;
}

bool comparison_run(Invocation *call, List *candidates, Error *err)
{
    const Model **models = arena_array(call->arena, (uint64_t)call->operand_count, sizeof(Model *), err);
    if (!models || !open_sides(call, models, err) || !list_candidates(call, models, candidates, err))
        return false;
    const Model *original = models[0];
    Comparing comparing = {call, original, .err = err};
    bool formats_differ = false, is_done = true;
    list_each (const Candidate, candidate, candidates)
        formats_differ |= !is_stored_alike(candidate->model, original);
    list_each (Candidate, candidate, candidates)
        is_done = is_done && match(&comparing, candidate, formats_differ);
    const Scan scan = {COMPARED_BYTES,         candidates->count * sizeof(Outcome), measure_step, add_step, call->arena,
                       .has_fixed_steps = true};
    is_done = is_done && progress_scan(call->runtime, &comparing.subjects, &scan, "comparing", err);
    list_each (Candidate, candidate, candidates)
        is_done = is_done && summarise(call, candidate, err);
    return is_done;
}
