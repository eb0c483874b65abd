/* .npy version 1.0: "\x93NUMPY", bytes 1 and 0, u16 length, then a Python dict padded with spaces and a newline. */
#include "lib/npy.h"

#include <stdio.h>
#include <string.h>

enum { PREAMBLE_BYTES = 10, ALIGNMENT = 64 };

bool npy_add_header(Extents *extents, const Shape *shape, ElementType type, Arena *arena, Error *err)
{
    const ShapeText axes = shape_text(shape);
    char header[sizeof axes + 192] = "\x93NUMPY\x01";
    const size_t end = PREAMBLE_BYTES + (size_t)sprintf(header + PREAMBLE_BYTES,
                                                        "{'descr': '%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                                                        element_traits[type].numpy_descr, (int)strlen(axes.text) - 2,
                                                        axes.text + 1, shape->rank == 1 ? "," : "");
    const size_t size = round_up(end + 1, ALIGNMENT);
    const uint16_t length = (uint16_t)(size - PREAMBLE_BYTES);
    memcpy(header + 8, &length, sizeof length);
    memset(header + end, ' ', size - end);
    header[size - 1] = '\n';
    return extents_add_literal(extents, arena_copy(arena, header, size, err), size, arena, err);
}
