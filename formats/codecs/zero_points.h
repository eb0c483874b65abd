/* The zero points of GPTQ. Writers store them in several ways that look alike, and the wrong one shifts every weight,
 * so a sample of them is checked against the label, which is the coding that the config declares. */
#pragma once

#include "tensor/model.h"

typedef enum {
    ZEROS_AS_STORED, /* v2 */
    /* v1: less one. With 2, 4 and 8 bits the writer subtracts from whole words, so a zero point of 0 borrows from its
     * neighbour. With 3 bits each field wraps by itself. */
    ZEROS_V1,
    ZEROS_V1_OLD_GPTQMODEL, /* as v1, but with 3 bits it subtracts three words of which two are swapped */
    ZEROS_PLUS_ONE,         /* AutoRound: the field plus one, at any width */
    ZERO_CODINGS,
} ZeroCoding;

/* Undoes what the writer did to whole words. The words are of one row, and start at a multiple of 32 zero points. */
void zero_words_restore(ZeroCoding coding, unsigned bits, uint32_t *words, size_t count);

/* After zero_words_restore(), a zero point is ((field & field_mask) + addend) & mask. */
typedef struct {
    unsigned field_mask, addend, mask;
} ZeroFields;
ZeroFields zero_fields(ZeroCoding coding, unsigned bits);

static inline int32_t zero_point_of(ZeroFields fields, uint64_t field)
{
    return (int32_t)(((field & fields.field_mask) + fields.addend) & fields.mask);
}

typedef struct {
    ZeroCoding *coding;  /* the label's, until zero_check_settle(); the model's weights point to it */
    ZeroCoding less_one; /* how this writer stores them, if less one */
    bool is_symmetric;   /* going by the label */
    bool may_vary;       /* some modules have settings of their own */

    unsigned sampled[9];          /* modules of each width */
    unsigned ruled_out;           /* a bit for each coding that makes a symmetric module asymmetric */
    const Array *ruled_out_by;    /* the last module to rule one out */
    uint64_t count;               /* of the zero points in `scatter` */
    double scatter[ZERO_CODINGS]; /* of the other modules: the sum of squared distances from the middle code */
} ZeroCheck;

/* Reads a little of the first few modules of each width. */
bool zero_check_sample(ZeroCheck *check, Model *model, const Array *qzeros, unsigned bits, uint64_t rows, Error *err);
/* Corrects the coding where the data disproves it, and warns of that or of a doubt. */
bool zero_check_settle(const ZeroCheck *check, Model *model, Error *err);
