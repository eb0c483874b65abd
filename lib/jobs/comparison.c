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

/* The state of pairing each candidate's tensors with the original's. */
typedef struct {
    Comparison *comparison;
    Arena *arena;
    const List *globs;
    const Model *original;
    List listings[NAMES_CHECKPOINT + 1]; /* of the original */
    NameTable tensors_by_name[NAMES_CHECKPOINT + 1];
    NameTable roles; /* by the part of a name that follows its layer; role_of() is slow */
    Error *err;
} Matcher;

bool row_counts(const Row *row)
{
    return !row->problem && !tensor_is_integer(row->sides[0]) && !tensor_is_integer(row->sides[1]);
}

double row_bits(const Row *row)
{
    return row->weights ? 8.0 * (double)row->stored_bytes / (double)row->weights : 0;
}

/* Sets the row's layer and role. */
static bool classify(Matcher *matcher, Row *row)
{
    Arena *arena = matcher->arena;
    row->layer = layer_of(row->name, arena, matcher->err);
    if (!row->layer)
        return false;
    const char *rest = row->name + (text_starts_with(row->name, row->layer) ? strlen(row->layer) : 0);
    row->role = names_get(&matcher->roles, rest);
    if (row->role)
        return true;
    row->role = role_of(row->name, arena, matcher->err);
    return row->role && names_put(&matcher->roles, arena, rest, row->role, matcher->err);
}

static OriginalTensor *find_or_add_original(Matcher *matcher, Names names, const ListedTensor *original)
{
    Arena *arena = matcher->arena;
    Error *err = matcher->err;
    NameTable *by_name = &matcher->tensors_by_name[names];
    OriginalTensor *tensor = names_get(by_name, original->name);
    if (tensor)
        return tensor;
    tensor = arena_copy(arena, &(OriginalTensor){.item.tensor = original->tensor}, sizeof *tensor, err);
    if (!list_push(&matcher->comparison->original_tensors, arena, tensor, err))
        return NULL;
    return names_put(by_name, arena, original->name, tensor, err) ? tensor : NULL;
}

static bool add_row(Matcher *matcher, Candidate *candidate, Names names, const ListedTensor *original,
                    const ListedTensor *partner)
{
    Arena *arena = matcher->arena;
    Error *err = matcher->err;
    const Shape *shapes[] = {&original->tensor->shape, &partner->tensor->shape};
    const Row initial = {
        .name = original->name,
        .encoding = partner->tensor->encoding,
        .sides = {original->tensor, partner->tensor},
        .tensors = 1,
        .weights = shape_elements(shapes[1]),
        .stored_bytes = partner->tensor->stored_bytes,
    };
    Row *row = arena_copy(arena, &initial, sizeof initial, err);
    if (!list_push(&candidate->rows, arena, row, err) || !classify(matcher, row))
        return false;
    if (!shape_equal(shapes[0], shapes[1])) {
        row->problem = arena_printf(arena, err, "the shapes differ: %s and %s", shape_text(shapes[0]).text,
                                    shape_text(shapes[1]).text);
        return row->problem != NULL;
    }
    OriginalTensor *tensor = find_or_add_original(matcher, names, original);
    return tensor && list_push(&tensor->rows, arena, row, err);
}

/* Lists a side under its checkpoint's names if it is to be translated and can be, and otherwise as it is stored. */
static bool list_side(Matcher *matcher, const Model *model, const char *source, bool translates, List *listing)
{
    if (translates && !model->checkpoint &&
        !job_warn(&matcher->comparison->job, matcher->err, "no_checkpoint",
                  "%s is compared under its stored names and order, since it has no checkpoint: %s",
                  model->folder->path, model->checkpoint_error))
        return false;
    const Names names = translates && model->checkpoint ? NAMES_CHECKPOINT : NAMES_STORED;
    if (listing->count)
        return true;
    return selection_list(model, source, names, listing, matcher->arena, matcher->err) &&
           side_weights_list(model, listing, matcher->arena, matcher->err);
}

/* A dense folder of MLX has the format of the original, but not its names or its values. */
static bool is_stored_alike(const Model *a, const Model *b)
{
    return !strcmp(a->format, b->format) && a->dialect == b->dialect;
}

/* A glob that selects nothing would make models that differ look identical. */
static bool check_globs(const Matcher *matcher, const Candidate *candidate, const List *pairs, Names names)
{
    List listing = {0};
    list_each (const Pair, pair, pairs) {
        for (int side = 0; side < 2; side++) {
            if (pair->sides[side] && !list_push(&listing, matcher->arena, pair->sides[side], matcher->err))
                return false;
        }
    }
    if (selection_check(matcher->globs, candidate->source, &listing, matcher->err))
        return true;
    if (names == NAMES_CHECKPOINT && listing.count)
        error_append(matcher->err, "; two formats are compared under their checkpoint names, such as %s",
                     ((const ListedTensor *)listing.items[0])->name);
    return false;
}

static bool add_pair(Matcher *matcher, Candidate *candidate, Names names, const Pair *pair)
{
    const ListedTensor *original = pair->sides[0];
    const ListedTensor *partner = pair->sides[1];
    const bool is_selected = (original && selection_has(matcher->globs, original->name)) ||
                             (partner && selection_has(matcher->globs, partner->name));
    if (!is_selected)
        return true;
    if (!original)
        return list_push(&candidate->only[1], matcher->arena, partner->name, matcher->err);
    if (!partner)
        return list_push(&candidate->only[0], matcher->arena, original->name, matcher->err);
    return add_row(matcher, candidate, names, original, partner);
}

/* Two formats agree on names and row order only in the checkpoint's terms. */
static bool match(Matcher *matcher, Candidate *candidate, bool formats_differ)
{
    const Model *original = matcher->original;
    const Model *model = candidate->model;
    const bool translates =
        !is_stored_alike(model, original) || (formats_differ && model->checkpoint && original->checkpoint);
    const Names names = translates && original->checkpoint ? NAMES_CHECKPOINT : NAMES_STORED;
    List *left = &matcher->listings[names];
    List right = {0};
    List pairs = {0};
    if (!list_side(matcher, original, matcher->comparison->original, translates, left))
        return false;
    if (!list_side(matcher, model, candidate->source, translates, &right))
        return false;
    if (!pair_tensors((const List *const[]){left, &right}, &pairs, matcher->arena, matcher->err))
        return false;
    if (matcher->globs->count && !check_globs(matcher, candidate, &pairs, names))
        return false;
    list_each (const Pair, pair, &pairs) {
        if (!add_pair(matcher, candidate, names, pair))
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

/* What one step of the scan found for one row. */
typedef struct {
    Sums sums;
    bool has_failed;
    Error problem;
} Outcome;

static bool measure_step(void *context, const ScanStep *step, Error *err)
{
    (void)context;
    const List *rows = &((const OriginalTensor *)step->item)->rows;
    const uint8_t *values[2] = {row_decode(rows->items[0], 0, step, err)};
    if (!values[0])
        return false;
    for (size_t i = 0; i < rows->count; i++) {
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
    return true;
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
    const List *rows = &((const OriginalTensor *)step->item)->rows;
    for (size_t i = 0; i < rows->count; i++) {
        Row *row = rows->items[i];
        const Outcome *outcome = problem ? NULL : (const Outcome *)step->result + i;
        /* A part that failed may run again. */
        if (!step->first)
            row->sums = (Sums){0};
        if (outcome && !outcome->has_failed) {
            sums_add(&row->sums, &outcome->sums);
            continue;
        }
        const Error *cause = outcome ? &outcome->problem : problem;
        if (!note_problem(row, cause, measuring->arena, err))
            return false;
    }
    return progress_add(measuring->progress, step->count, err);
}

static const Tensor *candidate_of(const void *tensor, size_t index)
{
    const List *rows = &((const OriginalTensor *)tensor)->rows;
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

/* `words` has a "+" between its words. */
static bool lists_word(const char *words, const char *word)
{
    for (const char *at = strstr(words, word); at; at = strstr(at + 1, word)) {
        const char after = at[strlen(word)];
        const bool begins_word = at == words || at[-1] == '+';
        if (begins_word && (after == '+' || after == '\0'))
            return true;
    }
    return false;
}

static bool add_to_sum(Row *sum, const Row *row, Arena *arena, Error *err)
{
    sums_add(&sum->sums, &row->sums);
    sum->weights += row->weights;
    sum->stored_bytes += row->stored_bytes;
    sum->tensors++;
    if (sum->tensors == 1)
        sum->encoding = row->encoding;
    else if (!lists_word(sum->encoding, row->encoding))
        sum->encoding = arena_printf(arena, err, "%s+%s", sum->encoding, row->encoding);
    return sum->encoding != NULL;
}

static Sorting sorting_of_groups(const JobSettings *settings)
{
    static const Sorting usual[] = {[BY_TENSOR] = SORT_RMSE, [BY_LAYER] = SORT_NAME, [BY_ROLE] = SORT_RELATIVE};
    return settings->sorting ? settings->sorting : usual[settings->grouping];
}

static bool summarise(const JobSettings *settings, Candidate *candidate, Error *err)
{
    Arena *arena = settings->arena;
    NameTable groups = {0};
    candidate->overall = (Row){.name = "overall", .encoding = ""};
    list_each (const Row, row, &candidate->rows) {
        if (row->problem || row->sums.differing)
            candidate->differing++;
        if (!row_counts(row))
            continue;
        const char *name = settings->grouping == BY_LAYER ? row->layer : row->role;
        Row *group = names_get(&groups, name);
        if (settings->grouping != BY_TENSOR && !group) {
            group = arena_copy(arena, &(Row){.name = name}, sizeof *group, err);
            if (!list_push(&candidate->groups, arena, group, err) || !names_put(&groups, arena, name, group, err))
                return false;
        }
        if (!add_to_sum(&candidate->overall, row, arena, err))
            return false;
        if (group && !add_to_sum(group, row, arena, err))
            return false;
    }
    rows_sort(&candidate->rows, settings->sorting);
    rows_sort(&candidate->groups, sorting_of_groups(settings));
    return true;
}

/* Rows with a problem come first, then those with more non-finite differences, then those with a larger figure. */
static int compare_worst_first(const Row *a, const Row *b, double figure_of_a, double figure_of_b)
{
    if (a->problem && b->problem)
        return text_compare_natural(a->name, b->name);
    if (a->problem || b->problem)
        return a->problem ? -1 : 1;
    if (a->sums.nonfinite != b->sums.nonfinite)
        return a->sums.nonfinite > b->sums.nonfinite ? -1 : 1;
    if (figure_of_a != figure_of_b)
        return figure_of_a > figure_of_b ? -1 : 1;
    return text_compare_natural(a->name, b->name);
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
    static int (*const orders[])(const void *, const void *) = {[SORT_DEFAULT] = by_rmse,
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
    Matcher matcher = {.comparison = comparison,
                       .arena = arena,
                       .globs = &comparison->job.settings.globs,
                       .original = original,
                       .err = err};
    list_each (Candidate, candidate, &comparison->candidates) {
        if (!match(&matcher, candidate, formats_differ))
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
