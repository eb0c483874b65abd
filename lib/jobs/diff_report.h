/* What the HTML report shows of a comparison. report/diff.js reads it. */
#pragma once

#include "lib/jobs/comparison.h"

/* Reads each candidate's worst tensors again, for their histograms. */
bool diff_report_write(const Comparison *comparison, Progress *progress, Error *err);
