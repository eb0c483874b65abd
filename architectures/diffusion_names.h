/* Image and video models have two sets of names: the original ones of their authors, which ComfyUI and GGUF files keep,
 * and those of diffusers. One table translates a module's name in either direction, without knowing the family. */
#pragma once

#include <stdbool.h>

enum { DIFFUSION_MAX_PARTS = 4, DIFFUSION_NAME_BYTES = 256 };

/* A module of the original, and those of diffusers that have its rows, one after another. If there are several, each
 * has as many rows as the weight has columns, but a fourth has all the rest. */
typedef struct {
    char original[DIFFUSION_NAME_BYTES];
    char diffusers[DIFFUSION_MAX_PARTS][DIFFUSION_NAME_BYTES];
    unsigned parts;
    bool swaps_halves; /* the two halves of the rows are in the other order */
} DiffusionNames;

/* `is_original` says that the module was found as `names->original`; otherwise it is `names->diffusers[0]`. */
typedef bool DiffusionVisit(void *context, const DiffusionNames *names, bool is_original);
/* Calls `visit` for each entry that has the module on either side, and stops if that gives false. */
bool diffusion_names_visit(const char *module, DiffusionVisit *visit, void *context);
