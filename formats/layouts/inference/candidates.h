/* The layouts that fit a class's byte counts and are still possible. */
#pragma once

#include "formats/layouts/inference/class.h"

/* Sums that show whether scales and codes belong together. For each live group, y = ln(scale) and
 * z = ln(root mean square of q), less their row and column means. */
typedef struct {
    double count, yy, zz, yz;
    double agreement;   /* the sum of the signs of y * z */
    double typical_row; /* the median, over rows, of the mean of (y + z)^2; only for a partial sample */
} Pairing;

typedef struct {
    uint64_t padding_faults; /* rows with a non-zero q in their padding; if any, the rest is incomplete */
    uint64_t live_groups;    /* groups with a non-zero q and a usable scale */
    uint64_t peaked_groups;  /* live groups that reach qmax */
    Pairing pairing;         /* in FAMILY_TILED */
} Evidence;

typedef struct {
    Layout layout;
    Evidence evidence;
    bool is_marked; /* the current step will keep it */
} Candidate;

/* A run is a power of two up to 128, or the whole group. Runs serve two data orders, and there are two packings. */
enum { MAX_POWER_RUN = 128, MAX_RUNS = 9, MAX_CANDIDATES = MAPPINGS * 2 * (1 + 2 * MAX_RUNS) * ORDERS };

/* Candidates that differ only in scale order are neighbours. */
typedef struct {
    Candidate items[MAX_CANDIDATES];
    size_t count;
} Candidates;

void candidates_list(const TensorClass *class, Candidates *candidates);
/* Drops those that fail a test. If all would, it drops none and returns false, so that a refusal can list them. */
bool candidates_keep(Candidates *candidates, bool (*passes)(const Candidate *candidate));
/* Adds the layout= values that are still possible to the error, and returns false. */
bool candidates_offer(const Candidates *candidates, Error *err);
