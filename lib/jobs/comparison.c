#include "lib/jobs/comparison.h"

#include <math.h>
#include <string.h>

#include "base/text.h"
#include "lib/jobs/labels.h"
#include "lib/jobs/pairing.h"
#include "lib/jobs/roles.h"
#include "lib/jobs/side_weights.h"
#include "lib/read.h"
#include "tensor/plain.h"

typedef struct {
    Comparison *comparison;
    Arena *arena;
    const List *globs;
    const Model *original;
    List listings[NAMES_CHECKPOINT + 1]; /* of the original */
    NameTable subjects_by_name[NAMES_CHECKPOINT + 1];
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
    Arena *arena = comparing->arena;
    if (!(row->layer = layer_of(row->name, arena, comparing->err)))
        return false;
    const char *rest = row->name + (text_starts_with(row->name, row->layer) ? strlen(row->layer) : 0);
    return (row->role = names_get(&comparing->roles, rest)) ||
           ((row->role = role_of(row->name, arena, comparing->err)) &&
            names_put(&comparing->roles, arena, rest, row->role, comparing->err));
}

static bool add_row(Comparing *comparing, Candidate *candidate, Names names, const Listed *a, const Listed *b)
{
    Arena *arena = comparing->arena;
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
        if (!list_push(&comparing->comparison->subjects, arena, subject, err) ||
            !names_put(&comparing->subjects_by_name[names], arena, a->name, subject, err))
            return false;
    }
    return list_push(&subject->rows, arena, row, err);
}

/* Lists a side under its checkpoint's names if it is to be translated and can be, and otherwise as it is stored. */
static bool list_side(Comparing *comparing, const Model *model, const char *source, bool translates, List *listing)
{
    if (translates && !model->checkpoint &&
        !job_warn(&comparing->comparison->job, comparing->err, "no_checkpoint",
                  "%s is compared under its stored names and order, since it has no checkpoint: %s",
                  model->folder->path, model->checkpoint_error))
        return false;
    const Names names = translates && model->checkpoint ? NAMES_CHECKPOINT : NAMES_STORED;
    if (listing->count)
        return true;
    return selection_list(model, source, names, listing, comparing->arena, comparing->err) &&
           side_weights_list(model, listing, comparing->arena, comparing->err);
}

/* A dense folder of MLX has the format of the original, but not its names or its values. */
static bool is_stored_alike(const Model *a, const Model *b)
{
    return !strcmp(a->format, b->format) && a->dialect == b->dialect;
}

/* A glob that selects nothing would make models that differ look identical. */
static bool check_globs(const Comparing *comparing, const Candidate *candidate, const List *pairs, Names names)
{
    List listing = {0};
    list_each (const Pair, pair, pairs) {
        for (int side = 0; side < 2; side++) {
            if (pair->sides[side] && !list_push(&listing, comparing->arena, pair->sides[side], comparing->err))
                return false;
        }
    }
    if (selection_check(comparing->globs, candidate->source, &listing, comparing->err))
        return true;
    if (names == NAMES_CHECKPOINT && listing.count)
        error_append(comparing->err, "; two formats are compared under their checkpoint names, such as %s",
                     ((const Listed *)listing.items[0])->name);
    return false;
}

static bool add_pair(Comparing *comparing, Candidate *candidate, Names names, const Pair *pair)
{
    const Listed *a = pair->sides[0];
    const Listed *b = pair->sides[1];
    const bool is_selected =
        (a && selection_has(comparing->globs, a->name)) || (b && selection_has(comparing->globs, b->name));
    if (!is_selected)
        return true;
    if (a && b)
        return add_row(comparing, candidate, names, a, b);
    return list_push(&candidate->only[a ? 0 : 1], comparing->arena, a ? a->name : b->name, comparing->err);
}

/* Two formats agree on names and row order only in the checkpoint's terms. */
static bool match(Comparing *comparing, Candidate *candidate, bool formats_differ)
{
    const Model *original = comparing->original;
    const Model *model = candidate->model;
    const bool translates =
        !is_stored_alike(model, original) || (formats_differ && model->checkpoint && original->checkpoint);
    const Names names = translates && original->checkpoint ? NAMES_CHECKPOINT : NAMES_STORED;
    List *left = &comparing->listings[names];
    List right = {0};
    List pairs = {0};
    if (!list_side(comparing, original, comparing->comparison->original, translates, left))
        return false;
    if (!list_side(comparing, model, candidate->source, translates, &right))
        return false;
    if (!pair_tensors((const List *const[]){left, &right}, &pairs, comparing->arena, comparing->err))
        return false;
    if (comparing->globs->count && !check_globs(comparing, candidate, &pairs, names))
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
    Error problem;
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
        values[1] = row_decode(row, 1, step, &outcome->problem);
        outcome->has_failed = !values[1];
        if (values[1])
            outcome->sums = sums_measure(row->sides[0]->source->open_state->options.simd, types, values, step->count);
    }
    return values[0];
}

typedef struct {
    Arena *arena;
    Progress *progress;
} Measuring;

/* A tensor that cannot be decoded costs only itself, but a failure of the storage says nothing about the model. */
static bool note_problem(Row *row, const Error *problem, Arena *arena, Error *err)
{
    if (!error_is_lasting(problem, err))
        return false;
    if (atomic_exchange(&row->has_failed, true))
        return true;
    row->problem = arena_printf(arena, err, "%s", problem->text);
    return row->problem;
}

static bool add_step(void *context, const ScanStep *step, const Error *problem, Error *err)
{
    const Measuring *measuring = context;
    const List *rows = &((const Subject *)step->item)->rows;
    for (size_t i = 0; i < rows->count; i++) {
        Row *row = rows->items[i];
        const Outcome *outcome = problem ? NULL : (const Outcome *)step->result + i;
        /* A part that failed may run again. */
        if (!step->first)
            row->sums = (Sums){0};
        if (outcome && !outcome->has_failed)
            sums_add(&row->sums, &outcome->sums);
        else if (!note_problem(row, outcome ? &outcome->problem : problem, measuring->arena, err))
            return false;
    }
    return progress_add(measuring->progress, step->count, err);
}

static const Tensor *candidate_of(const void *subject, size_t index)
{
    const List *rows = &((const Subject *)subject)->rows;
    return index < rows->count ? ((const Row *)rows->items[index])->sides[1] : NULL;
}

bool comparison_measure(Job *job, Part *part, Progress *progress, Error *err)
{
    const Scan scan = {
        .element_bytes = COMPARED_BYTES,
        .result_bytes = ((const Comparison *)job)->candidates.count * sizeof(Outcome),
        .work = measure_step,
        .finish = add_step,
        .companion = candidate_of,
        .context = &(Measuring){.arena = part->arena, .progress = progress},
        .has_fixed_steps = true,
    };
    return scan_run(job->runtime, &part->items, &scan, err);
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

static Sorting sorting_of_groups(const JobSettings *settings)
{
    static const Sorting usual[] = {[BY_TENSOR] = SORT_RMSE, [BY_LAYER] = SORT_NAME, [BY_ROLE] = SORT_RELATIVE};
    return settings->sorting ? settings->sorting : usual[settings->grouping];
}

static bool summarise(const JobSettings *settings, Candidate *candidate, Error *err)
{
    NameTable groups = {0};
    candidate->overall = (Row){"overall", ""};
    list_each (const Row, row, &candidate->rows) {
        candidate->differing += row->problem || row->sums.differing;
        if (!row_counts(row))
            continue;
        const char *name = settings->grouping == BY_LAYER ? row->layer : row->role;
        Row *group = names_get(&groups, name);
        if (settings->grouping && !group) {
            group = arena_copy(settings->arena, &(Row){name}, sizeof *group, err);
            if (!list_push(&candidate->groups, settings->arena, group, err) ||
                !names_put(&groups, settings->arena, name, group, err))
                return false;
        }
        if (!add_to_sum(&candidate->overall, row, settings->arena, err) ||
            (group && !add_to_sum(group, row, settings->arena, err)))
            return false;
    }
    rows_sort(&candidate->rows, settings->sorting);
    rows_sort(&candidate->groups, sorting_of_groups(settings));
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

static bool add_candidates(Comparison *comparison, const JobModel *models, size_t count, Error *err)
{
    Arena *arena = comparison->job.arena;
    const char **sources = arena_array(arena, count, sizeof *sources, err);
    if (!sources)
        return false;
    for (size_t i = 0; i < count; i++)
        sources[i] = models[i].source;
    for (size_t i = 0; i < count; i++) {
        const Candidate candidate = {
            .source = sources[i], .label = label_of(sources, count, i, arena, err), .model = models[i].catalog->top};
        if (!candidate.label)
            return false;
        if (!list_push(&comparison->candidates, arena, arena_copy(arena, &candidate, sizeof candidate, err), err))
            return false;
    }
    return true;
}

bool comparison_match(Comparison *comparison, const JobModel *models, size_t count, Error *err)
{
    Arena *arena = comparison->job.arena;
    const Model *original = models[0].catalog->top;
    comparison->original = models[0].source;
    if (!add_candidates(comparison, models + 1, count - 1, err))
        return false;
    bool formats_differ = false;
    list_each (const Candidate, candidate, &comparison->candidates)
        formats_differ |= !is_stored_alike(candidate->model, original);
    Comparing comparing = {.comparison = comparison,
                           .arena = arena,
                           .globs = &comparison->job.settings.globs,
                           .original = original,
                           .err = err};
    list_each (Candidate, candidate, &comparison->candidates) {
        if (!match(&comparing, candidate, formats_differ))
            return false;
    }
    return true;
}

bool candidate_is_identical(const Candidate *candidate)
{
    return !candidate->differing && !candidate->only[0].count && !candidate->only[1].count;
}

static bool rank_rows(const List *candidates, bool of_groups, Sorting sorting, Error *err)
{
    AUTO_ARENA Arena scratch = {0};
    List all = {0};
    list_each (const Candidate, candidate, candidates) {
        if (!list_extend(&all, &scratch, of_groups ? &candidate->groups : &candidate->rows, err))
            return false;
    }
    rows_sort(&all, sorting);
    uint64_t rank = 0;
    list_each (Row, row, &all)
        row->rank = rank++;
    return true;
}

bool comparison_summarise(Comparison *comparison, Error *err)
{
    const JobSettings *settings = &comparison->job.settings;
    list_each (Candidate, candidate, &comparison->candidates) {
        if (!summarise(settings, candidate, err))
            return false;
        comparison->job.has_findings |= !candidate_is_identical(candidate);
    }
    return rank_rows(&comparison->candidates, false, settings->sorting, err) &&
           rank_rows(&comparison->candidates, true, sorting_of_groups(settings), err);
}
