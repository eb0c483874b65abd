/* The original and the candidates of a diff or a score, which may share their options. */
#pragma once

#include "lib/jobs/job.h"

/* Fails if a variant= or a revision= that some side was given applies to none of them. */
bool sides_check_choices(const JobModel *models, size_t count, Error *err);
/* Adds the name of each variant that a catalog without a top stands for as a candidate. That is all of them but the
 * original itself and auxiliary files, such as an importance matrix. */
bool sides_list_variants(const Catalog *catalog, const Catalog *original, List *names, Arena *arena, Error *err);
