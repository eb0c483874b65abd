/* What the HTML report shows of a score, which the caller has computed. report/score.js reads it. */
#pragma once

#include "base/error.h"

/* `result` is the JSON that qfs.h describes. A figure that is missing or not finite fails. */
bool score_report_write(const char *result, const char *path, Error *err);
