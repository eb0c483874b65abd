/* Candidates against one original: which tensors are compared, and their sums. */
#pragma once

#include <stdatomic.h>

#include "lib/jobs/distance.h"
#include "lib/jobs/job.h"
#include "lib/scan.h"

/* A tensor of a candidate against the original's, or the sum of several such. */
typedef struct {
    const char *name, *encoding; /* the second is the candidate's, or lists those of a sum */
    const char *layer, *role;
    const Tensor *sides[2];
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
    List groups;  /* the same, for by= */
    List only[2]; /* names that the other side lacks */
    Row overall;
    size_t differing;
} Candidate;

/* A tensor of the original, and each row that has it, so that it is read once. */
typedef struct {
    ScanItem item;
    List rows;
} Subject;

typedef struct {
    Job job;
    const char *original; /* its source */
    List candidates, subjects;
} Comparison;

/* Fills the candidates and the subjects. `models` begins with the original. */
bool comparison_match(Comparison *comparison, const JobModel *models, size_t count, Error *err);
/* Sums the rows of a part's subjects. */
bool comparison_measure(Job *job, Part *part, Progress *progress, Error *err);
/* Once all have been measured: pools and sorts the rows. */
bool comparison_summarise(Comparison *comparison, Error *err);
bool candidate_is_identical(const Candidate *candidate);
/* Sums leave out integers, and rows that have no figures. */
bool row_counts(const Row *row);
double row_bits(const Row *row);
/* The worst first, or by name. */
void rows_sort(List *rows, Sorting sorting);
/* Decodes a step of one side into its half of the buffer, which has COMPARED_BYTES for each element. */
enum { COMPARED_BYTES = 2 * sizeof(uint64_t) };
const uint8_t *row_decode(const Row *row, int side, const ScanStep *step, Error *err);
