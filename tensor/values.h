/* Reads single values of f32, f64 or an integer type. */
#pragma once

#include "kernels/numbers.h"
#include "tensor/array.h"

/* A long double holds every integer and float exactly. */
static inline long double value_at(ElementType type, const uint8_t *values, size_t index)
{
    const uint8_t *element = values + index * element_traits[type].bytes;
    if (type == TYPE_F32)
        return LOAD(float, element);
    if (type == TYPE_F64)
        return LOAD(double, element);
    if (type == TYPE_U64)
        return (long double)LOAD(uint64_t, element);
    return (long double)element_as_integer(type, element);
}
