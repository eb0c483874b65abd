/* What an incomplete download leaves under the name of a model file. */
#pragma once

#include "io/source.h"

/* An extended pattern for what browsers and torrent clients add to the name of a file that they are still writing. */
#define UNFINISHED_ENDING ".@(part|partial|crdownload|download|incomplete|!qB)"

/* Fails, saying what to do, if the file is such a placeholder. */
bool check_not_placeholder(const Source *source, Error *err);
