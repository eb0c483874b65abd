#include "formats/schemes/sdnq/types.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

static const struct {
    const char *alias, *name;
} aliases[] = {
    {"fp8", "float8_e4m3fn"},   {"fp7", "float7_e3m3fn"},   {"fp6", "float6_e3m2fn"},   {"fp5", "float5_e2m2fn"},
    {"fp4", "float4_e2m1fn"},   {"fp3", "float3_e1m1fn"},   {"fp2", "float2_e1m0fn"},   {"ufp8", "float8_e4m4fnu"},
    {"ufp7", "float7_e3m4fnu"}, {"ufp6", "float6_e3m3fnu"}, {"ufp5", "float5_e2m3fnu"}, {"ufp4", "float4_e2m2fnu"},
    {"ufp3", "float3_e1m2fnu"}, {"ufp2", "float2_e1m1fnu"},
};

static const SdnqType native_types[] = {
    {.name = "int8", .native = TYPE_I8},
    {.name = "uint8", .native = TYPE_U8, .is_unsigned = true},
    {.name = "float8_e4m3fn", .native = TYPE_E4M3, .exponent_bits = 4, .mantissa_bits = 3},
    {.name = "float8_e5m2", .native = TYPE_E5M2, .exponent_bits = 5, .mantissa_bits = 2},
    {.name = "float8_e4m3fnuz", .native = TYPE_E4M3FNUZ, .exponent_bits = 4, .mantissa_bits = 3},
    {.name = "float8_e5m2fnuz", .native = TYPE_E5M2FNUZ, .exponent_bits = 5, .mantissa_bits = 2},
};

static const char *without_alias(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(aliases); i++) {
        if (!strcmp(name, aliases[i].alias))
            return aliases[i].name;
    }
    return name;
}

static unsigned digit_after(const char *name, const char *word)
{
    return (unsigned)(strstr(name, word)[strlen(word)] - '0');
}

static bool parse(const char *name, SdnqType *type)
{
    for (size_t i = 0; i < COUNT_OF(native_types); i++) {
        if (!strcmp(name, native_types[i].name)) {
            *type = native_types[i];
            type->bits = 8;
            return true;
        }
    }
    *type = (SdnqType){.native = TYPE_UNKNOWN};
    if (!fnmatch("?(u)int[2-7]", name, FNM_EXTMATCH)) {
        type->bits = digit_after(name, "int");
        type->is_unsigned = name[0] == 'u';
        return true;
    }
    /* The suffix tells SDNQ's own E4M3, which has no NaN, from torch's. */
    if (fnmatch("@(float[2-8]_e[1-5]m[0-7]fn?(u)|float8_e4m3fn_sdnq)", name, FNM_EXTMATCH))
        return false;
    type->bits = digit_after(name, "float");
    type->exponent_bits = digit_after(name, "_e");
    type->mantissa_bits = digit_after(name, "m");
    type->is_unsigned = text_ends_with(name, "fnu");
    const unsigned sign_bits = type->is_unsigned ? 0 : 1;
    return type->bits == sign_bits + type->exponent_bits + type->mantissa_bits;
}

bool sdnq_parse_type(const char *name, SdnqType *type, Error *err)
{
    if (!parse(without_alias(name), type))
        return fail_as(err, ERROR_UNSUPPORTED, "its type is \"%.64s\"; expected an integer or a float of 2 to 8 bits",
                       name);
    type->name = name;
    return true;
}

const char *sdnq_encoding(const SdnqType *type, Arena *arena, Error *err)
{
    return arena_printf(arena, err, "sdnq_%s%u", type->exponent_bits ? "fp" : "int", type->bits);
}

static float float_value(const SdnqType *type, bool has_subnormals, unsigned code)
{
    const unsigned one = 1U << type->mantissa_bits;
    const unsigned mantissa = code % one;
    const unsigned exponent = code / one % (1U << type->exponent_bits);
    if (!exponent && !mantissa)
        return 0;
    const int bias = (1 << (type->exponent_bits - 1)) - 1;
    const int step = -bias - (int)type->mantissa_bits;
    const float magnitude = !exponent && has_subnormals ? ldexpf((float)mantissa, step + 1)
                                                        : ldexpf((float)(one + mantissa), step + (int)exponent);
    const bool is_negative = code >> (type->exponent_bits + type->mantissa_bits);
    return is_negative ? -magnitude : magnitude;
}

const float *sdnq_float_table(const SdnqType *type, bool has_subnormals, Arena *arena, Error *err)
{
    const unsigned codes = 1U << type->bits;
    float *table = arena_array(arena, max_u64(codes, 16), sizeof *table, err);
    for (unsigned code = 0; table && code < codes; code++)
        table[code] = float_value(type, has_subnormals, code);
    return table;
}
