/* SDNQ's number types, by their names: integers and small floats of 2 to 8 bits. */
#pragma once

#include "tensor/array.h"

typedef struct {
    const char *name; /* as the settings have it */
    unsigned bits;
    bool is_unsigned;                      /* then the module has a zero point */
    unsigned exponent_bits, mantissa_bits; /* both 0 for an integer */
    ElementType native;                    /* the dtype that holds it unpacked, or TYPE_UNKNOWN */
} SdnqType;

/* Fails for a type that qfs does not read. The name must outlive the result. */
bool sdnq_parse_type(const char *name, SdnqType *type, Error *err);
const char *sdnq_encoding(const SdnqType *type, Arena *arena, Error *err);
/* The value of each code of a packed float, in a table of at least 16 entries. Before SDNQ 0.2.2 there were no
 * subnormal numbers. */
const float *sdnq_float_table(const SdnqType *type, bool has_subnormals, Arena *arena, Error *err);
