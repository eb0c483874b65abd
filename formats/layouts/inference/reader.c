#include "formats/layouts/inference/reader.h"

#include <stdlib.h>

#include "kernels/moments.h"

bool reader_move_to(PatchReader *reader, const Patch *patch, SimdLevel simd, Error *err)
{
    const uint64_t slab = slab_bytes(patch->matrix, patch->window);
    const uint64_t bytes = slab + patch->window.groups * patch->matrix->group_size + KERNEL_OVERREAD;
    if (bytes > reader->capacity) {
        free(reader->memory);
        reader->memory = calloc(bytes, 1);
        reader->capacity = reader->memory ? bytes : 0;
    }
    if (!reader->memory)
        return fail_memory(err);
    reader->slab = slab_in(reader->memory, patch->matrix, patch->window, simd);
    reader->values = (int8_t *)reader->memory + slab;
    return true;
}

bool reader_read_scales(PatchReader *reader, Order order, Error *err)
{
    return slab_read_scales(&reader->slab, order, err) || array_blame(&reader->slab.matrix->scales, err);
}

bool reader_read(PatchReader *reader, const Patch *patch, const Layout *layout, SimdLevel simd, Error *err)
{
    if (!reader_move_to(reader, patch, simd, err))
        return false;
    return slab_read_codes(&reader->slab, layout, err) && reader_read_scales(reader, layout->scale_order, err);
}

const int8_t *reader_row(PatchReader *reader, uint64_t row)
{
    Slab *slab = &reader->slab;
    return slab_values(slab, slab_row(slab, row), slab->window.groups * slab->matrix->group_size, reader->values);
}

double reader_row_energy(PatchReader *reader, uint64_t row, uint64_t columns)
{
    const MomentKernels *kernels = SIMD_PICK(moment_kernels, reader->slab.simd);
    const uint64_t size = reader->slab.matrix->group_size;
    const int8_t *values = reader_row(reader, row);
    const float *scale = reader->slab.scales + row * reader->slab.window.groups;
    double energy = 0;
    for (uint64_t column = 0; column < columns; column += size, scale++) {
        const Moments moments = kernels->measure(values + column, min_u64(size, columns - column), 1);
        energy += (double)moments.squares * *scale * *scale;
    }
    return energy;
}

void reader_free(PatchReader *reader)
{
    free(reader->memory);
}
