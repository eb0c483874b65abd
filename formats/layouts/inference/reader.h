/* Reads patches of the sample into memory, under any candidate layout. */
#pragma once

#include "formats/layouts/inference/sample.h"

typedef struct {
    Slab slab;
    int8_t *values; /* room for a row */
    void *memory;
    uint64_t capacity;
} PatchReader;

/* A reader starts as all zeros, and keeps its memory from one patch to the next. */
bool reader_move_to(PatchReader *reader, const Patch *patch, SimdLevel simd, Error *err);
/* Errors name the file and the tensor. */
bool reader_read_scales(PatchReader *reader, Order order, Error *err);
/* Moves to the patch, and reads both its codes and scales. */
bool reader_read(PatchReader *reader, const Patch *patch, const Layout *layout, SimdLevel simd, Error *err);
/* Returns the values q of a row, padding included. */
const int8_t *reader_row(PatchReader *reader, uint64_t row);
/* Returns the sum of squares of the weights in the first `columns` of a row. */
double reader_row_energy(PatchReader *reader, uint64_t row, uint64_t columns);
void reader_free(PatchReader *reader);
#define AUTO_READER __attribute__((cleanup(reader_free)))
