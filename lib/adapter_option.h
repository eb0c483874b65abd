/* Opens the adapter that a value of adapter= names, which is PATH or PATH@STRENGTH. */
#pragma once

#include "tensor/model.h"

/* The text after the last '@' is a strength if it is a finite decimal number, unless the whole text is the name of
 * something that exists. */
const AppliedAdapter *adapter_option_open(OpenState *open_state, const Storage *storage, const char *text, Arena *arena,
                                          Error *err);
