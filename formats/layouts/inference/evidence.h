/* Measures the sample under each candidate layout. inference.c judges the results. */
#pragma once

#include "formats/layouts/inference/candidates.h"
#include "formats/layouts/inference/sample.h"

/* Counts each stored code, and checks the scales. */
bool evidence_count_codes(const Sample *sample, uint64_t counts[256], Error *err);
/* Fills in each candidate's evidence. */
bool evidence_gather(const Sample *sample, Candidates *candidates, Error *err);
/* Finds the median, over tensors, of the median length of a row. */
bool evidence_row_length(const Sample *sample, const Layout *layout, double *length, Error *err);
