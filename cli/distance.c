#include "cli/distance.h"

#include <math.h>

#include "cli/progress.h"
#include "tensor/plain.h"

typedef struct {
    double squared_error, max_error, squares[2], product;
    uint64_t finite, differing, nonfinite;
} Sums;

/* `error` comes separately because two large integers can differ and still be the same double. */
static inline void add_pair(Sums *sums, double a, double b, double error)
{
    if (!isfinite(error)) {
        const bool differs = a != b && !(isnan(a) && isnan(b));
        sums->differing += differs;
        sums->nonfinite += differs;
        return;
    }
    sums->finite++;
    sums->differing += error != 0;
    sums->squared_error += error * error;
    sums->max_error = fabs(error) > sums->max_error ? fabs(error) : sums->max_error;
    sums->squares[0] += a * a;
    sums->squares[1] += b * b;
    sums->product += a * b;
}

static Sums add_chunk(Sums sums, const ElementType types[2], uint8_t *const buffers[2], size_t count)
{
    if (types[0] == TYPE_F32 && types[1] == TYPE_F32) {
        const float *a = (const float *)buffers[0], *b = (const float *)buffers[1];
        for (size_t i = 0; i < count; i++)
            add_pair(&sums, a[i], b[i], (double)a[i] - b[i]);
        return sums;
    }
    for (size_t i = 0; i < count; i++) {
        const long double a = scan_value(types[0], buffers[0], i), b = scan_value(types[1], buffers[1], i);
        add_pair(&sums, (double)a, (double)b, (double)(a - b));
    }
    return sums;
}

bool distance_measure(const Tensor *const sides[2], uint8_t *const buffers[2], Distance *out, Error *err)
{
    const ElementType types[] = {tensor_type_in_view(sides[0], TYPE_F32), tensor_type_in_view(sides[1], TYPE_F32)};
    const uint64_t elements = shape_elements(&sides[0]->shape);
    Sums sums = {0};
    for (uint64_t first = 0; first < elements; first += SCAN_ELEMENTS) {
        const size_t count = min_u64(SCAN_ELEMENTS, elements - first);
        for (int side = 0; side < 2; side++) {
            if (!tensor_read(sides[side], types[side], first, count, buffers[side], err))
                return false;
        }
        sums = add_chunk(sums, types, buffers, count);
        progress_add(count);
    }
    const bool is_equal = sums.squared_error == 0;
    *out = (Distance){
        .rmse = is_equal ? 0 : sqrt(sums.squared_error / (double)sums.finite),
        .relative_rmse = is_equal ? 0 : sqrt(sums.squared_error / sums.squares[0]),
        .max_error = sums.max_error,
        .cosine = is_equal ? 1 : sums.product / sqrt(sums.squares[0]) / sqrt(sums.squares[1]),
        .differing = sums.differing,
        .nonfinite = sums.nonfinite,
    };
    return true;
}
