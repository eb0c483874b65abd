/* A comparison as one HTML page, which lib/jobs/report/ draws from the JSON that is written into it. */
#pragma once

#include "lib/jobs/comparison.h"

/* Fails, before any work is done, if the file is something other than an earlier report. */
bool report_check_path(const char *path, Error *err);
/* Reads each candidate's worst tensors again, for their histograms. */
bool report_write(const Comparison *comparison, Progress *progress, Error *err);
