/* Compares candidates with one original: pairs their tensors, measures each pair's error, and sums the errors. */
#pragma once

#include <stdatomic.h>

#include "lib/jobs/distance.h"
#include "lib/jobs/job.h"
#include "lib/scan.h"

/* One tensor of a candidate compared with the original's, or the sum of several such rows. */
typedef struct {
    const char *name;
    const char *encoding; /* the candidate's; a sum joins its rows' encodings with "+" */
    const char *layer, *role;
    const Tensor *sides[2]; /* the original's and the candidate's */
    uint64_t tensors, weights, stored_bytes;
    uint64_t rank; /* among the rows, or the groups, of all candidates */
    Sums sums;
    const char *problem; /* why it has no figures */
    atomic_bool has_failed;
} Row;

typedef struct {
    const char *source, *label;
    const Model *model;
    List rows;    /* of Row, sorted */
    List groups;  /* of Row, sorted: the sums for each layer or role, with by= */
    List only[2]; /* the names that only the original has, and those that only the candidate has */
    Row overall;
    size_t differing;
} Candidate;

/* A tensor of the original, with the rows of all candidates that compare with it, so that it is read only once. */
typedef struct {
    ScanItem item;
    List rows;
} OriginalTensor;

typedef struct {
    Job job;
    const char *original; /* its source */
    List candidates, original_tensors;
} Comparison;

/* Fills the candidates and the original tensors. `models` begins with the original. */
bool comparison_match(Comparison *comparison, const JobModel *models, size_t count, Error *err);
/* Sums the rows of a part's tensors. */
bool comparison_measure(Job *job, Part *part, Progress *progress, Error *err);
/* Sums and sorts the rows, once all have been measured. */
bool comparison_summarise(Comparison *comparison, Error *err);
bool candidate_is_identical(const Candidate *candidate);
/* Whether the row is part of the sums, which leave out integers and rows that have no figures. */
bool row_counts(const Row *row);
double row_bits(const Row *row);
/* Puts the worst rows first, or sorts them by name. */
void rows_sort(List *rows, Sorting sorting);

enum { COMPARED_BYTES = 2 * sizeof(uint64_t) };
/* Decodes a step of one side into its half of the buffer, which has COMPARED_BYTES for each element. */
const uint8_t *row_decode(const Row *row, int side, const ScanStep *step, Error *err);
