#include "formats/codecs/zero_points.h"

#include <string.h>

#include "kernels/numbers.h"

enum { SAMPLED_MODULES = 4, SAMPLED_WORDS = 192, FEWEST_FOR_SCATTER = 128 };

/* One coding beats another only if its scatter is below this fraction of the other's. */
static const double clearly_less_scatter = 0.6;

static const char *const descriptions[ZERO_CODINGS] = {
    [ZEROS_AS_STORED] = "as they are (\"gptq_v2\")",
    [ZEROS_V1] = "less one (\"gptq\")",
    [ZEROS_V1_OLD_GPTQMODEL] = "less one, as by GPTQModel before 7.0",
    [ZEROS_PLUS_ONE] = "less one",
};

void zero_words_restore(ZeroCoding coding, unsigned bits, uint32_t *words, size_t count)
{
    static const uint32_t swapped_ones[] = {0x24924924, 0x92492492, 0x49249249};
    if (bits == 3) {
        if (coding != ZEROS_V1_OLD_GPTQMODEL)
            return;
        for (size_t i = 0; i < count; i++)
            words[i] += swapped_ones[i % 3];
    } else if (coding == ZEROS_V1 || coding == ZEROS_V1_OLD_GPTQMODEL) {
        const uint32_t ones = UINT32_MAX / ((1U << bits) - 1);
        for (size_t i = 0; i < count; i++)
            words[i] += ones;
    }
}

ZeroFields zero_fields(ZeroCoding coding, unsigned bits)
{
    const unsigned mask = (1U << bits) - 1;
    if (coding == ZEROS_PLUS_ONE)
        return (ZeroFields){.field_mask = mask, .addend = 1, .mask = UINT32_MAX};
    if (coding == ZEROS_V1 && bits == 3)
        return (ZeroFields){.field_mask = mask, .addend = 1, .mask = mask};
    return (ZeroFields){.field_mask = mask, .addend = 0, .mask = mask};
}

typedef struct {
    uint32_t words[SAMPLED_WORDS];
    uint64_t word_count, row_words, rows;
    unsigned bits;
} Sample;

typedef struct {
    uint64_t count, in_the_middle;
    double scatter;
} SampleStats;

static SampleStats measure_sample(const Sample *sample, ZeroCoding coding)
{
    const unsigned bits = sample->bits;
    const ZeroFields fields = zero_fields(coding, bits);
    SampleStats sums = {0};
    for (uint64_t first = 0; first < sample->word_count; first += sample->row_words) {
        uint32_t words[SAMPLED_WORDS + 1] = {0};
        const uint64_t count = min_u64(sample->row_words, sample->word_count - first);
        memcpy(words, sample->words + first, count * sizeof *words);
        zero_words_restore(coding, bits, words, count);
        for (uint64_t i = 0; i < min_u64(sample->rows, 32 * count / bits); i++) {
            const uint64_t bit = i * bits;
            const int32_t zero = zero_point_of(fields, LOAD(uint16_t, (uint8_t *)words + bit / 8) >> (bit % 8));
            const double distance = zero - fields.field_mask / 2.0;
            sums.count++;
            if (zero == 1 << (bits - 1))
                sums.in_the_middle++;
            sums.scatter += distance * distance;
        }
    }
    return sums;
}

/* Every zero point of a symmetric weight is 2^(bits - 1). Those of other weights cluster near the middle code, since
 * weights cluster near zero. Past four bits they are too widely spread for a shift by one to show. */
bool zero_check_sample(ZeroCheck *check, Model *model, const Array *qzeros, unsigned bits, uint64_t rows, Error *err)
{
    check->sampled[bits]++;
    if (check->sampled[bits] > SAMPLED_MODULES)
        return true;
    Sample sample = {
        .word_count = min_u64(shape_elements(&qzeros->shape), SAMPLED_WORDS),
        .row_words = qzeros->shape.dims[1],
        .rows = rows,
        .bits = bits,
    };
    if (!span_read(qzeros->span, 0, sample.words, sample.word_count * sizeof *sample.words, err))
        return false;
    SampleStats stats[ZERO_CODINGS];
    unsigned asymmetric = 0; /* a bit for each coding under which the sample is not symmetric */
    for (ZeroCoding coding = 0; coding < ZERO_CODINGS; coding++) {
        stats[coding] = measure_sample(&sample, coding);
        if (stats[coding].in_the_middle < stats[coding].count)
            asymmetric |= 1U << coding;
    }
    const uint64_t count = stats[0].count;
    const bool looks_symmetric = asymmetric != (1U << ZERO_CODINGS) - 1;
    /* Unless the model is declared symmetric, a few equal zero points may be chance. */
    if (looks_symmetric && (check->is_symmetric || count >= FEWEST_FOR_SCATTER)) {
        if (asymmetric & ~check->ruled_out)
            check->ruled_out_by = qzeros;
        check->ruled_out |= asymmetric;
        return true;
    }
    if (bits <= 4) {
        for (ZeroCoding coding = 0; coding < ZERO_CODINGS; coding++)
            check->scatter[coding] += stats[coding].scatter;
        check->count += count;
    }
    if (!check->is_symmetric || check->may_vary)
        return true;
    return model_warn(model, err, "asymmetric_zero_points",
                      "%s: the model is declared symmetric, but these zero points are not; they are used as stored, "
                      "and cannot confirm the \"checkpoint_format\"",
                      qzeros->name);
}

static bool correct_coding(const ZeroCheck *check, Model *model, ZeroCoding found, Error *err)
{
    const ZeroCoding label = *check->coding;
    *check->coding = found;
    return model_warn(model, err, "mislabelled_zero_points",
                      "by its config the model stores zero points %s, but they show themselves to be stored %s, and "
                      "are read so",
                      descriptions[label], descriptions[found]);
}

static bool warn_of_doubt(const ZeroCheck *check, Model *model, ZeroCoding likely, Error *err)
{
    return model_warn(model, err, "doubtful_zero_points",
                      "zero points are read as stored %s, as the config says, but look stored %s; if they are, every "
                      "weight is off by a step",
                      descriptions[*check->coding], descriptions[likely]);
}

static bool is_ruled_out(const ZeroCheck *check, ZeroCoding coding)
{
    return check->ruled_out & (1U << coding);
}

static bool is_clearly_better(const ZeroCheck *check, ZeroCoding coding, ZeroCoding other)
{
    return check->count >= FEWEST_FOR_SCATTER && check->scatter[coding] < clearly_less_scatter * check->scatter[other];
}

bool zero_check_settle(const ZeroCheck *check, Model *model, Error *err)
{
    const ZeroCoding label = *check->coding;
    const ZeroCoding candidates[] = {label, check->less_one, ZEROS_AS_STORED, ZEROS_V1, ZEROS_V1_OLD_GPTQMODEL};
    ZeroCoding best = ZERO_CODINGS;
    for (size_t i = 0; i < COUNT_OF(candidates); i++) {
        if (is_ruled_out(check, candidates[i]))
            continue;
        if (best == ZERO_CODINGS || is_clearly_better(check, candidates[i], best))
            best = candidates[i];
    }
    if (best == ZERO_CODINGS)
        return array_fail(check->ruled_out_by, err,
                          "its zero points are stored otherwise than those of an earlier module; expected one "
                          "\"checkpoint_format\" for the whole model");
    if (best == label)
        return true;
    /* Skewed weights can look like a shift by one, but not like the pattern that sets the two kinds of v1 apart. */
    const bool is_proof =
        (check->is_symmetric && is_ruled_out(check, label)) || (label != ZEROS_AS_STORED && best != ZEROS_AS_STORED);
    if (is_proof)
        return correct_coding(check, model, best, err);
    return warn_of_doubt(check, model, best, err);
}
