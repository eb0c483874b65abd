/* A fuzzer's input as a model folder. The input is records, each "\n@@", a heading line and raw bytes:
 *
 *   F NAME [SIZE]       a file; the bytes repeat to fill SIZE
 *   S NAME              a safetensors file, made of the T records that follow
 *   T NAME DTYPE DIM... a tensor; the bytes repeat to fill it, and a DIM of * is their count
 *   K KEY               a text of the safetensors file's metadata
 *   Z NAME              a zip file, made of the E records that follow
 *   E NAME [SIZE]       an entry, as F is a file
 *   O TEXT              a layout= or variant= option
 *   A NAME, M NAME      the adapter= and the mmproj=
 *   P NAME              the file to open in place of the folder
 *
 * Offsets and lengths are computed here, so a changed shape gets past the container to the format's own checks. */
#pragma once

#include "lib/options.h"

/* Empties the folder and writes the files. Returns the path to open. */
const char *bundle_unpack(const uint8_t *data, size_t size, const char *folder, Options *options);
