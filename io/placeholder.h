/* What an incomplete download leaves under the name of a model file. */
#pragma once

#include "io/source.h"

/* Fails, saying what to do, if the file is such a thing. */
bool placeholder_refuse(const Source *source, Error *err);
