/* Orthogonal rotations of a weight's rows. Quantizers apply them to spread outliers, and qfs undoes them.
 *
 * The values are cut into runs, each run is mixed by a matrix of 1 and -1 and divided by sqrt(run), and then each
 * column may change its sign. Both matrices are their own inverses. */
#pragma once

#include "tensor/tensor.h"

enum { ROTATION_MAX_RUN = 65536 };

typedef enum {
    ROTATION_HADAMARD, /* Walsh-Hadamard in Sylvester's order; the run is a power of 2 */
    ROTATION_CONVROT,  /* ComfyUI's; the run is a power of 4 */
} RotationKind;

typedef struct {
    RotationKind kind;
    uint64_t run;         /* the caller has checked that it divides a row */
    const Tensor *signs;  /* optional: 1 or -1 for each column */
    bool rounds_to_bytes; /* the stored values are first rounded to integers within 127 of zero */
    bool is_unnormalized; /* the caller divides by sqrt(run), so that integers stay exact; not with `signs` */
} Rotation;

static inline bool is_power_of_four(uint64_t run)
{
    return is_power_of_two(run) && run % 3 == 1;
}

/* Gives the original values of rotated ones. The rotation is copied. A NULL tensor fails and leaves `err` alone. */
const Tensor *rotation_undo(const Tensor *stored, const Rotation *rotation, Arena *arena, Error *err);
/* Inverts rotation_undo(): gives what would be stored for these values. */
const Tensor *rotation_apply(const Tensor *original, const Rotation *rotation, Arena *arena, Error *err);

/* If rotation_undo() made the tensor, returns its rotation and sets `*stored`. Otherwise it returns NULL. */
const Rotation *rotation_of(const Tensor *tensor, const Tensor **stored);

/* Reads signs from an array of I32 or floats, and fails unless each is 1 or -1. */
const Tensor *rotation_read_signs(const Array *array, Arena *arena, Error *err);
