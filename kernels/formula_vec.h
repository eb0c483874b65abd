/* Applies the formulas of codes.h to vectors, for the kernels that scale codes. */
#pragma once

#include "kernels/codes.h"
#include "kernels/vec_wide.h"

ALWAYS_INLINE WideFloats apply_formula(Formula formula, WideFloats x, WideFloats scale, WideFloats shift)
{
    if (formula == FORMULA_BIAS)
        return x * scale + shift;
    if (formula == FORMULA_ZERO)
        return (x - shift) * scale;
    return formula == FORMULA_SCALE ? x * scale : x / scale;
}
