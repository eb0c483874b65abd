/* The steps of the inference. Each drops candidates, or refuses with its name and its counts. None falls back on a
 * likely layout. */
#include "formats/layouts/inference/inference.h"

#include <math.h>

#include "base/scope.h"
#include "formats/layouts/inference/evidence.h"
#include "formats/layouts/inference/partner.h"

enum { MIN_PEAKED_PERCENT = 98 };
static const uint64_t min_live_groups[] = {[FAMILY_ROW_MAJOR] = 16, [FAMILY_TILED] = 64};
static const double max_correlation = -0.2; /* for pairing */
static const double min_deviations = 8;     /* for pairing */
static const double finalist_margin = 1.25;
static const double min_row_length = 0.005;
static const double max_row_length = 10;

static bool is_marked(const Candidate *candidate)
{
    return candidate->is_marked;
}

static bool keep_one_mapping(const Sample *sample, Candidates *candidates, Error *err)
{
    uint64_t counts[256] = {0};
    uint64_t seen[MAPPINGS] = {0};
    uint8_t codes[MAPPINGS] = {0};
    if (!evidence_count_codes(sample, counts, err))
        return false;
    unsigned fitting = 0;
    for (Layout layout = {.bits = candidates->items[0].layout.bits}; layout.mapping < MAPPINGS; layout.mapping++) {
        codes[layout.mapping] = layout_code_rule(&layout).never_written;
        seen[layout.mapping] = counts[codes[layout.mapping]];
        if (!seen[layout.mapping])
            fitting++;
    }
    for (size_t i = 0; i < candidates->count; i++)
        candidates->items[i].is_marked = !seen[candidates->items[i].layout.mapping];
    if (candidates_keep(candidates, is_marked) && fitting == 1)
        return true;
    error_set(err, ERROR_DAMAGED,
              "mapping: twos never writes code %u, half %u and qmax %u; the sample has %" PRIu64 ", %" PRIu64
              " and %" PRIu64 " of them; expected exactly one to be absent",
              codes[MAPPING_TWOS], codes[MAPPING_HALF], codes[MAPPING_QMAX], seen[MAPPING_TWOS], seen[MAPPING_HALF],
              seen[MAPPING_QMAX]);
    return fitting ? candidates_offer(candidates, err) : fail_more(err, "; no layout= value is possible");
}

/* Returns the candidate with the lowest score. */
static const Candidate *find_best(const Candidates *candidates, double (*score)(const Candidate *candidate))
{
    const Candidate *best = candidates->items;
    for (size_t i = 1; i < candidates->count; i++) {
        if (score(&candidates->items[i]) < score(best))
            best = &candidates->items[i];
    }
    return best;
}

static double padding_faults(const Candidate *candidate)
{
    return (double)candidate->evidence.padding_faults;
}

static bool has_zero_padding(const Candidate *candidate)
{
    return !candidate->evidence.padding_faults;
}

static bool check_padding(Candidates *candidates, Error *err)
{
    if (candidates_keep(candidates, has_zero_padding))
        return true;
    return fail(err,
                "padding: each of %zu layouts leaves non-zero codes in the padding of %.0f or more rows; expected none",
                candidates->count, padding_faults(find_best(candidates, padding_faults)));
}

static double missing_peaks(const Candidate *candidate)
{
    return 1 - (double)candidate->evidence.peaked_groups / (double)max_u64(candidate->evidence.live_groups, 1);
}

static bool has_peaks(const Candidate *candidate)
{
    const Evidence *evidence = &candidate->evidence;
    return evidence->live_groups >= min_live_groups[candidate->layout.family] &&
           100 * evidence->peaked_groups >= MIN_PEAKED_PERCENT * evidence->live_groups;
}

static bool check_peaks(Candidates *candidates, Error *err)
{
    if (candidates_keep(candidates, has_peaks))
        return true;
    const Candidate *best = find_best(candidates, missing_peaks);
    return fail(err,
                "peaks: at best %" PRIu64 " of %" PRIu64
                " live groups reach the code %u; expected %d%% of at least %" PRIu64,
                best->evidence.peaked_groups, best->evidence.live_groups, layout_qmax(&best->layout),
                MIN_PEAKED_PERCENT, min_live_groups[best->layout.family]);
}

static double correlation(const Candidate *candidate)
{
    const Pairing *pairing = &candidate->evidence.pairing;
    return pairing->yy * pairing->zz > 0 ? pairing->yz / sqrt(pairing->yy * pairing->zz) : 0;
}

/* An outlier raises its group's scale and shrinks the other codes, so the two move oppositely if they belong together.
 */
static bool is_paired(const Candidate *candidate)
{
    const double rho = correlation(candidate);
    return rho <= max_correlation && rho * sqrt(candidate->evidence.pairing.count) <= -min_deviations;
}

static bool passes_every_step(const Candidate *candidate)
{
    return has_peaks(candidate) && (candidate->layout.family == FAMILY_ROW_MAJOR || is_paired(candidate));
}

static bool check_pairing(Candidates *candidates, Error *err)
{
    if (candidates_keep(candidates, is_paired))
        return true;
    const Candidate *best = find_best(candidates, correlation);
    return fail(err,
                "pairing: scales and codes have a correlation of at best %.2f over %.0f groups in rows of several; "
                "expected at most %.1f, and %.0f standard deviations below 0",
                correlation(best), best->evidence.pairing.count, max_correlation, min_deviations);
}

/* Returns the variation in the size of groups that their rows and columns do not explain. Misplaced groups raise it. */
static double unexplained(const Candidate *candidate)
{
    const Pairing *pairing = &candidate->evidence.pairing;
    return (pairing->yy + pairing->zz + 2 * pairing->yz) / pairing->count;
}

static double typical_unexplained(const Candidate *candidate)
{
    return candidate->evidence.pairing.typical_row;
}

/* In a partial sample each order sees its own bytes, so a few odd rows could sink the true layout and spare a wrong
 * one. Hence any of `rivals` is a finalist too if it does as well by signs and medians, which odd rows cannot move. */
static bool keep_finalists(Candidates *candidates, Candidates *rivals, bool is_partial, Error *err)
{
    const Candidate *best = find_best(candidates, unexplained);
    const double least = unexplained(best);
    const double typical = typical_unexplained(best);
    for (Candidate *rival = rivals->items; rival < rivals->items + rivals->count; rival++) {
        const Pairing *pairing = &rival->evidence.pairing;
        const bool is_near_best = passes_every_step(rival) && unexplained(rival) < finalist_margin * least;
        const bool is_paired_by_signs = pairing->agreement < -min_deviations * sqrt(pairing->count);
        const bool is_near_by_median = typical_unexplained(rival) < finalist_margin * typical;
        rival->is_marked = is_near_best || (is_partial && is_paired_by_signs && is_near_by_median);
    }
    if (!(least > 0) || !candidates_keep(rivals, is_marked))
        return fail(err, "structure: %zu layouts leave no variation in the size of groups to compare",
                    candidates->count);
    *candidates = *rivals;
    return true;
}

/* Leaves one candidate. Below 8 bits only the partner test can tell the packings apart, so it must pass. */
static bool decide(const TensorClass *class, Candidates *candidates, bool *is_confirmed, Error *err)
{
    Partners partners;
    size_t tally[LINKS] = {0};
    size_t passing = 0;
    if (!partners_choose(class, candidates->count, &partners, err))
        return false;
    for (size_t i = 0; i < candidates->count; i++) {
        Link link;
        if (!partners_test(&partners, &candidates->items[i].layout, &link, err))
            return false;
        tally[link]++;
        if (link == LINK_PASS)
            passing = i;
    }
    const Candidate *chosen = &candidates->items[passing];
    *is_confirmed = tally[LINK_PASS] == 1;
    const bool is_unopposed = chosen->layout.bits == 8 && candidates->count == 1 && tally[LINK_SILENT];
    if ((*is_confirmed || is_unopposed) && passes_every_step(chosen)) {
        candidates->items[0] = *chosen;
        candidates->count = 1;
        return true;
    }
    return fail(err,
                "partner test: on %zu pairs of MLP layers, of %zu finalists %zu pass, %zu fail and %zu are silent; "
                "expected exactly one to pass, and to have passed every earlier step",
                partners.count, candidates->count, tally[LINK_PASS], tally[LINK_FAIL], tally[LINK_SILENT]);
}

/* Catches scales that are not one step: a group's maximum, a reciprocal, or another float type. */
static bool check_magnitude(const Sample *sample, const Layout *layout, Error *err)
{
    double length;
    if (!evidence_row_length(sample, layout, &length, err))
        return false;
    if (length >= min_row_length && length <= max_row_length)
        return true;
    return fail(err,
                "magnitude: the median row would have length %.3g; expected %g to %g, so the scales may not be steps",
                length, min_row_length, max_row_length);
}

/* `spare` is room for a copy of the candidates, so that keep_finalists() can reconsider those that were dropped. */
static bool narrow_down(const TensorClass *class, const Sample *sample, Candidates *candidates, Candidates *spare,
                        bool *is_confirmed, Error *err)
{
    const bool is_tiled = class->family == FAMILY_TILED;
    if (!check_padding(candidates, err))
        return false;
    *spare = *candidates;
    if (!check_peaks(candidates, err))
        return false;
    if (is_tiled && !check_pairing(candidates, err))
        return false;
    if (is_tiled && !keep_finalists(candidates, spare, sample->is_partial, err))
        return false;
    *is_confirmed = false;
    const bool has_one_order = !is_tiled && candidates->items[0].layout.bits == 8;
    if (!has_one_order && !decide(class, candidates, is_confirmed, err))
        return false;
    return check_magnitude(sample, &candidates->items[0].layout, err);
}

bool infer_layout(const TensorClass *class, Layout *layout, bool *is_confirmed, Error *err)
{
    AUTO_FREE Candidates *candidates = malloc(2 * sizeof *candidates);
    Sample sample;
    if (!candidates)
        return fail_memory(err);
    candidates_list(class, candidates);
    if (!sample_choose(class, &sample, err))
        return candidates_offer(candidates, err);
    if (!keep_one_mapping(&sample, candidates, err) || !evidence_gather(&sample, candidates, err))
        return false;
    if (!narrow_down(class, &sample, &candidates[0], &candidates[1], is_confirmed, err))
        return candidates_offer(candidates, err);
    *layout = candidates->items[0].layout;
    return true;
}
