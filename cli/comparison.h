/* Candidates against one original. */
#pragma once

#include <stdatomic.h>

#include "cli/command.h"
#include "cli/distance.h"
#include "lib/scan.h"

/* A tensor of a candidate against the original's, or the sum of several such. */
typedef struct {
    const char *name, *encoding; /* the second is the candidate's, or lists those of a sum */
    const char *layer, *role;
    const Tensor *sides[2];
    uint64_t tensors, weights, stored_bytes;
    Sums sums;
    const char *problem; /* why it has no figures */
    atomic_bool has_failed;
} Row;

typedef struct {
    const char *source, *label;
    const Model *model;
    List rows;    /* of Row, sorted */
    List groups;  /* the same, for --by */
    List only[2]; /* names that the other side lacks */
    Row overall;
    size_t differing;
} Candidate;

/* Fills a list of Candidate. The original is read once. */
bool comparison_run(Invocation *call, List *candidates, Error *err);
/* Sums leave out integers, and rows that have no figures. */
bool row_counts(const Row *row);
double row_bits(const Row *row);
/* Of the groups, or without --by of the rows. */
Sorting comparison_sorting(const Invocation *call);
/* The worst first, or by name. */
void rows_sort(List *rows, Sorting sorting);
/* Decodes a step of one side into its half of the buffer, which has COMPARED_BYTES for each element. */
enum { COMPARED_BYTES = 2 * sizeof(uint64_t) };
const uint8_t *row_decode(const Row *row, int side, const ScanStep *step, Error *err);
