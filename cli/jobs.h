/* Runs the library's jobs, through its public header. The invocation's arena frees the models and the job. */
#pragma once

#include "cli/command.h"

/* Opens the first operand, and prints its warnings. */
qfs_model *jobs_open_model(Invocation *call, Error *err);
/* Opens every operand of a diff into a list of qfs_model, and prints their warnings. A candidate with several variants
 * adds each of them. */
bool jobs_open_sides(Invocation *call, List *models, Error *err);
/* Runs a job under a progress bar, and notes its findings. `job` is NULL if planning failed with `error`. */
bool jobs_run(Invocation *call, qfs_job *job, qfs_error *error, Error *err);
bool jobs_print_report(qfs_job *job, Error *err);
const json_t *jobs_parse_report(const Invocation *call, qfs_job *job, Error *err);
/* Copies the library's message into `err`, and returns false. */
bool jobs_fail(const qfs_error *error, Error *err);
