#include "kernels/lookups.h"
#include "kernels/vec.h"

ALWAYS_INLINE void add_entries_as(FloatFormat format, FloatFormat output, AdditiveRow row, size_t count, void *out)
{
    const size_t entry_bytes = row.stride * float_bytes(format);
    const size_t book_bytes = row.size * entry_bytes;
    for (size_t i = 0; i < count; i += row.width, row.codes += row.codebooks * row.code_bytes) {
        for (size_t j = 0; j < row.width; j += 8) {
            F32x8 sum = {0};
            for (size_t k = 0; k < row.codebooks; k++) {
                const size_t code = LOAD(uint32_t, row.codes + k * row.code_bytes) & (row.size - 1);
                const uint8_t *at = row.entries + k * book_bytes + code * entry_bytes + j * float_bytes(format);
                sum += vec_load_as(format, at);
            }
            vec_store_as(output, out, i + j, sum * row.scale);
        }
    }
}

static void add_entries(const AdditiveRow *row, size_t count, FloatFormat output, void *out)
{
    if (row->width % 8) {
        lookup_kernels_scalar.add_entries(row, count, output, out);
        return;
    }
    const unsigned wanted = row->format * FLOAT_OUTPUTS + output;
    /* Unrolling gives each pair of formats its own loop. */
#pragma GCC unroll 9
    for (unsigned constant = 0; constant < FLOAT_OUTPUTS * FLOAT_OUTPUTS; constant++) {
        if (wanted == constant)
            add_entries_as(constant / FLOAT_OUTPUTS, constant % FLOAT_OUTPUTS, *row, count, out);
    }
}

static size_t count_bits(const uint8_t *mask, size_t count)
{
    size_t set = 0;
    for (; count >= 64; count -= 64, mask += 8)
        set += (size_t)__builtin_popcountll(LOAD(uint64_t, mask));
    return set + lookup_kernels_scalar.count_bits(mask, count);
}

/* `places` has a word for each value of a mask's byte. Byte i of the word counts the set bits below bit i, and has its
 * top bit set if bit i is clear. */
#define PLACE(byte, bit)                                                                                               \
    ((uint64_t)(__builtin_popcount((byte) & ((1 << (bit)) - 1)) | ((byte) >> (bit)&1 ? 0 : 128)) << 8 * (bit))
#define PLACES_1(n)                                                                                                    \
    (PLACE(n, 0) | PLACE(n, 1) | PLACE(n, 2) | PLACE(n, 3) | PLACE(n, 4) | PLACE(n, 5) | PLACE(n, 6) | PLACE(n, 7))
#define PLACES_4(n) PLACES_1(n), PLACES_1((n) + 1), PLACES_1((n) + 2), PLACES_1((n) + 3)
#define PLACES_16(n) PLACES_4(n), PLACES_4((n) + 4), PLACES_4((n) + 8), PLACES_4((n) + 12)
#define PLACES_64(n) PLACES_16(n), PLACES_16((n) + 16), PLACES_16((n) + 32), PLACES_16((n) + 48)
static const uint64_t places[256] = {PLACES_64(0), PLACES_64(64), PLACES_64(128), PLACES_64(192)};

ALWAYS_INLINE I32x8 load_items(size_t item_bytes, const uint8_t *items)
{
    if (item_bytes == 1)
        return vec_load_u8(items);
    if (item_bytes == 2)
        return vec_load_u16(items);
    return LOAD(I32x8, items);
}

ALWAYS_INLINE void store_items(size_t item_bytes, U32x8 items, uint8_t *out)
{
    const U16x8 narrow = vec_narrow_u32(items & 0xffff);
    U8x16 low;
    U8x16 high;
    vec_split_bytes(narrow, narrow, &low, &high);
    if (item_bytes == 1)
        memcpy(out, &low, 8);
    else if (item_bytes == 2)
        VEC_STORE(out, narrow);
    else
        VEC_STORE(out, items);
}

ALWAYS_INLINE void expand_as(size_t item_bytes, const uint8_t *mask, const uint8_t *kept, size_t count, uint8_t *out)
{
    for (; count >= 8; count -= 8, out += 8 * item_bytes, mask++) {
        const I32x8 place = vec_load_i8(&places[*mask]);
        const I32x8 items = load_items(item_bytes, kept);
        const U32x8 spread = (U32x8)((I32x8)vec_lookup_eight((F32x8)items, (U32x8)place) & (place >= 0));
        store_items(item_bytes, spread, out);
        kept += (size_t)__builtin_popcount(*mask) * item_bytes;
    }
    lookup_kernels_scalar.expand(mask, kept, item_bytes, count, out);
}

static void expand(const uint8_t *mask, const uint8_t *kept, size_t item_bytes, size_t count, uint8_t *out)
{
    if (item_bytes == 1)
        expand_as(1, mask, kept, count, out);
    else if (item_bytes == 2)
        expand_as(2, mask, kept, count, out);
    else
        expand_as(4, mask, kept, count, out);
}

const LookupKernels SIMD_VECTOR(lookup_kernels) = {
    .add_entries = add_entries,
    .count_bits = count_bits,
    .expand = expand,
};
