#include "formats/codecs/zero_points.h"

#include <string.h>

#include "kernels/numbers.h"

enum { SAMPLED_MODULES = 4, SAMPLED_WORDS = 192, FEWEST_FOR_SCATTER = 128 };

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
        for (size_t i = 0; coding == ZEROS_V1_OLD_GPTQMODEL && i < count; i++)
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
    return coding == ZEROS_PLUS_ONE ? (ZeroFields){mask, 1, UINT32_MAX}
                                    : (ZeroFields){mask, coding == ZEROS_V1 && bits == 3, mask};
}

typedef struct {
    uint32_t words[SAMPLED_WORDS];
    uint64_t word_count, row_words, rows;
    unsigned bits;
} Sample;

typedef struct {
    uint64_t count, in_the_middle;
    double scatter;
} Tally;

static Tally tally(const Sample *sample, ZeroCoding coding)
{
    const unsigned bits = sample->bits;
    const ZeroFields fields = zero_fields(coding, bits);
    Tally sums = {0};
    for (uint64_t first = 0; first < sample->word_count; first += sample->row_words) {
        uint32_t words[SAMPLED_WORDS + 1] = {0};
        const uint64_t count = min_u64(sample->row_words, sample->word_count - first);
        zero_words_restore(coding, bits, memcpy(words, sample->words + first, count * sizeof *words), count);
        for (uint64_t i = 0; i < min_u64(sample->rows, 32 * count / bits); i++) {
            const int32_t zero = zero_point_of(fields, LOAD(uint16_t, (uint8_t *)words + i * bits / 8) >> i * bits % 8);
            const double distance = zero - fields.field_mask / 2.0;
            sums = (Tally){sums.count + 1, sums.in_the_middle + (zero == 1 << (bits - 1)),
                           sums.scatter + distance * distance};
        }
    }
    return sums;
}

/* Every zero point of a symmetric weight is 2^(b - 1). Those of any other gather round the middle, since weights do
 * round zero; past four bits they are too widely spread for one step to show. */
bool zero_check_sample(ZeroCheck *check, Model *model, const Array *qzeros, unsigned bits, uint64_t rows, Error *err)
{
    if (check->sampled[bits]++ >= SAMPLED_MODULES)
        return true;
    Sample sample = {{0}, min_u64(shape_elements(&qzeros->shape), SAMPLED_WORDS), qzeros->shape.dims[1], rows, bits};
    if (!span_read(qzeros->span, 0, sample.words, sample.word_count * sizeof *sample.words, err))
        return false;
    Tally tallies[ZERO_CODINGS];
    unsigned asymmetric = 0;
    for (ZeroCoding coding = 0; coding < ZERO_CODINGS; coding++) {
        tallies[coding] = tally(&sample, coding);
        asymmetric |= (unsigned)(tallies[coding].in_the_middle < tallies[coding].count) << coding;
    }
    /* Under another label a few equal zero points may be chance. */
    if (asymmetric != (1U << ZERO_CODINGS) - 1 && (check->is_symmetric || tallies->count >= FEWEST_FOR_SCATTER)) {
        check->ruled_out_by = asymmetric & ~check->ruled_out ? qzeros : check->ruled_out_by;
        check->ruled_out |= asymmetric;
        return true;
    }
    for (ZeroCoding coding = 0; bits <= 4 && coding < ZERO_CODINGS; coding++)
        check->scatter[coding] += tallies[coding].scatter;
    check->count += bits <= 4 ? tallies->count : 0;
    return !check->is_symmetric || check->may_vary ||
           model_warn(model, err, "asymmetric_zero_points",
                      "%s: the model is declared symmetric, but these zero points are not; they are used as stored, "
                      "and cannot confirm the \"checkpoint_format\"",
                      qzeros->name);
}

static bool correct(const ZeroCheck *check, Model *model, ZeroCoding found, Error *err)
{
    const ZeroCoding label = *check->coding;
    *check->coding = found;
    return model_warn(model, err, "mislabelled_zero_points",
                      "by its config the model stores zero points %s, but they show themselves to be stored %s, and "
                      "are read so",
                      descriptions[label], descriptions[found]);
}

static bool doubt(const ZeroCheck *check, Model *model, ZeroCoding likely, Error *err)
{
    return model_warn(model, err, "doubtful_zero_points",
                      "zero points are read as stored %s, as the config says, but look stored %s; if they are, every "
                      "weight is off by a step",
                      descriptions[*check->coding], descriptions[likely]);
}

bool zero_check_settle(const ZeroCheck *check, Model *model, Error *err)
{
    const ZeroCoding label = *check->coding;
    const ZeroCoding candidates[] = {label, check->less_one, ZEROS_AS_STORED, ZEROS_V1, ZEROS_V1_OLD_GPTQMODEL};
    ZeroCoding best = ZERO_CODINGS;
    for (const ZeroCoding *each = candidates; each < candidates + COUNT_OF(candidates); each++) {
        const bool is_clearly_better = best == ZERO_CODINGS || (check->count >= FEWEST_FOR_SCATTER &&
                                                                check->scatter[*each] < 0.6 * check->scatter[best]);
        if (!(check->ruled_out >> *each & 1) && is_clearly_better)
            best = *each;
    }
    if (best == ZERO_CODINGS)
        return array_fail(check->ruled_out_by, err,
                          "its zero points are stored otherwise than those of an earlier module; expected one "
                          "\"checkpoint_format\" for the whole model");
    /* Skewed weights can look like a shift by one, but not like the pattern that sets the two kinds of v1 apart. */
    const bool is_proof =
        (check->is_symmetric && check->ruled_out >> label & 1) || (label != ZEROS_AS_STORED && best != ZEROS_AS_STORED);
    return best == label || (is_proof ? correct : doubt)(check, model, best, err);
}
