/* The SHA-256 sums that manifests give for their files. */
#pragma once

#include "io/source.h"

/* Reads the whole file. */
bool checksum_verify(const Source *source, const char *hex, Error *err);
