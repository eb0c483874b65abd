#include "tensor/overflow.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>

#include "base/arith.h"
#include "base/scope.h"
#include "kernels/distances.h"
#include "kernels/numbers.h"
#include "tensor/decode.h"

enum { RECHECKED_AT_ONCE = 1 << 18 };

/* Magnitudes from these bits on are infinity or NaN. */
static const uint32_t infinity_bits[FLOAT_OUTPUTS] = {
    [TYPE_F16] = 0x7c00, [TYPE_BF16] = 0x7f80, [TYPE_F32] = 0x7f800000};

static bool may_overflow(const Tensor *tensor, ElementType type)
{
    const Array *array = tensor_array(tensor);
    if (type >= (ElementType)FLOAT_OUTPUTS || (array && array->type == type))
        return false;
    return type != tensor_exact_type(tensor);
}

static bool has_nonfinite(const DecodedRange *range)
{
    const DistanceKernels *kernels = SIMD_PICK(distance_kernels, range->tensor->source->open_state->options.simd);
    if (range->type == TYPE_F32)
        return kernels->reaches(range->values, range->count, infinity_bits[TYPE_F32]);
    return kernels->halves_reach(range->values, range->count, (uint16_t)infinity_bits[range->type]);
}

static bool is_infinite(const DecodedRange *range, uint64_t index)
{
    if (range->type == TYPE_F32)
        return isinf(((const float *)range->values)[index]);
    return (((const uint16_t *)range->values)[index] & INT16_MAX) == infinity_bits[range->type];
}

static bool read_exactly(const Tensor *tensor, uint64_t first, uint64_t count, void *out, Error *err)
{
    if (tensor_exact_type(tensor) == TYPE_F64)
        return span_read(tensor_array(tensor)->span, first * sizeof(double), out, count * sizeof(double), err);
    return tensor_read_floats(tensor, first, count, out, err);
}

bool overflow_count(const DecodedRange *range, uint64_t *overflows, Error *err)
{
    *overflows = 0;
    if (!may_overflow(range->tensor, range->type) || !has_nonfinite(range))
        return true;
    const ElementType exact_type = tensor_exact_type(range->tensor);
    AUTO_FREE void *exact = malloc(RECHECKED_AT_ONCE * sizeof(double));
    if (!exact)
        return fail_memory(err);

    for (uint64_t done = 0; done < range->count; done += RECHECKED_AT_ONCE) {
        const uint64_t count = min_u64(RECHECKED_AT_ONCE, range->count - done);
        if (!read_exactly(range->tensor, range->first + done, count, exact, err))
            return false;
        for (uint64_t i = 0; i < count; i++) {
            const double value = exact_type == TYPE_F64 ? ((const double *)exact)[i] : ((const float *)exact)[i];
            if (isfinite(value) && is_infinite(range, done + i))
                (*overflows)++;
        }
    }
    return true;
}

bool overflow_is_harmless(const Tensor *tensor)
{
    /* Attention adds these constants to hide tokens, which minus infinity does too. Any other mask may be learned. */
    static const char attention_masks[] = "@(?(*.)@(masked_bias|mask_value|?(_)@(attn|attention|causal|future)_mask)|"
                                          "*@(attn|attention).mask)";
    return !fnmatch(attention_masks, tensor->name, FNM_EXTMATCH);
}

const char *overflow_remedy(ElementType type)
{
    static const char *const remedies[FLOAT_OUTPUTS] = {[TYPE_F16] = "bf16", [TYPE_BF16] = "fp32", [TYPE_F32] = "keep"};
    return remedies[type];
}
