/* .npy version 1.0: "\x93NUMPY", bytes 1 and 0, u16 length, then a Python dict padded with spaces and a newline. */
#include "lib/npy.h"

#include <stdio.h>
#include <string.h>

enum { LENGTH_OFFSET = 8, PREAMBLE_BYTES = 10, ALIGNMENT = 64 };

bool npy_add_header(Extents *extents, const Shape *shape, ElementType type, Arena *arena, Error *err)
{
    const ShapeText axes = shape_text(shape);
    char header[sizeof axes + 192] = "\x93NUMPY\x01";
    /* A Python tuple has the axes without their brackets, and a comma if there is only one. */
    const char *inside = axes.text + 1;
    const int inside_bytes = (int)strlen(axes.text) - 2;
    const char *comma = shape->rank == 1 ? "," : "";
    const int dict_bytes =
        sprintf(header + PREAMBLE_BYTES, "{'descr': '%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                element_traits[type].numpy_descr, inside_bytes, inside, comma);
    const size_t end = PREAMBLE_BYTES + (size_t)dict_bytes;
    const size_t size = round_up(end + 1, ALIGNMENT);
    const uint16_t length = (uint16_t)(size - PREAMBLE_BYTES);
    memcpy(header + LENGTH_OFFSET, &length, sizeof length);
    memset(header + end, ' ', size - end);
    header[size - 1] = '\n';
    return extents_add_literal(extents, arena_copy(arena, header, size, err), size, arena, err);
}
