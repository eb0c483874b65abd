#include "tensor/array.h"

#include <stdio.h>
#include <string.h>

#include "base/scope.h"

const ElementTraits element_traits[TYPE_UNKNOWN + 1] = {
    [TYPE_F16] = {"F16", "f16", 2, "float16", "<f2"},
    [TYPE_F32] = {"F32", "f32", 4, "float32", "<f4"},
    [TYPE_BF16] = {"BF16", "bf16", 2, NULL, NULL},
    [TYPE_F64] = {"F64", "f64", 8, "float64", "<f8"},
    [TYPE_E4M3] = {"F8_E4M3", "f8_e4m3", 1, NULL, NULL},
    [TYPE_E5M2] = {"F8_E5M2", "f8_e5m2", 1, NULL, NULL},
    [TYPE_E4M3FNUZ] = {"F8_E4M3FNUZ", "f8_e4m3fnuz", 1, NULL, NULL},
    [TYPE_E5M2FNUZ] = {"F8_E5M2FNUZ", "f8_e5m2fnuz", 1, NULL, NULL},
    [TYPE_E8M0] = {"F8_E8M0", "f8_e8m0", 1, NULL, NULL},
    [TYPE_BOOL] = {"BOOL", "bool", 1, "bool", "|b1"},
    [TYPE_U8] = {"U8", "u8", 1, "uint8", "|u1"},
    [TYPE_I8] = {"I8", "i8", 1, "int8", "|i1"},
    [TYPE_U16] = {"U16", "u16", 2, "uint16", "<u2"},
    [TYPE_I16] = {"I16", "i16", 2, "int16", "<i2"},
    [TYPE_U32] = {"U32", "u32", 4, "uint32", "<u4"},
    [TYPE_I32] = {"I32", "i32", 4, "int32", "<i4"},
    [TYPE_U64] = {"U64", "u64", 8, "uint64", "<u8"},
    [TYPE_I64] = {"I64", "i64", 8, "int64", "<i8"},
    [TYPE_UNKNOWN] = {"unknown", "unknown", 0, NULL, NULL},
};

const FloatView float_views[FLOAT_OUTPUTS] = {
    [TYPE_F16] = {"fp16", "float16"},
    [TYPE_F32] = {"fp32", "float32"},
    [TYPE_BF16] = {"bf16", "bfloat16"},
};

ElementType element_type_named(const char *name)
{
    ElementType type = 0;
    while (type < TYPE_UNKNOWN && strcmp(element_traits[type].name, name))
        type++;
    return type;
}

int64_t element_as_integer(ElementType type, const uint8_t *element)
{
    const size_t width = element_traits[type].bytes;
    const bool is_signed = element_traits[type].name[0] == 'I';
    const bool is_negative = is_signed && (element[width - 1] & 0x80);
    /* The copy fills the low bytes, so starting from all ones extends the sign. */
    int64_t value = is_negative ? -1 : 0;
    memcpy(&value, element, width);
    return value;
}

uint64_t shape_elements(const Shape *shape)
{
    uint64_t elements = 1;
    for (unsigned i = 0; i < shape->rank; i++)
        elements = size_mul(elements, shape->dims[i]);
    return elements;
}

bool shape_equal(const Shape *a, const Shape *b)
{
    return a->rank == b->rank && !memcmp(a->dims, b->dims, a->rank * sizeof *a->dims);
}

bool shape_from_json(const json_t *object, const char *key, Shape *shape, Error *err)
{
    const json_t *array = json_get_array(object, key, err);
    if (!array)
        return false;
    const size_t rank = json_array_size(array);
    if (rank > LIMIT_RANK)
        return fail_as(err, ERROR_LIMIT, "\"%s\" has rank %zu, past the limit of %d", key, rank, LIMIT_RANK);
    *shape = (Shape){.rank = (unsigned)rank};
    return json_get_ints(object, key, 0, LIMIT_ELEMENTS, rank, (int64_t *)shape->dims, err);
}

json_t *shape_to_json(const Shape *shape)
{
    AUTO_JSON json_t *array = json_array();
    for (unsigned i = 0; i < shape->rank; i++) {
        if (json_array_append_new(array, json_integer((json_int_t)shape->dims[i])))
            return NULL;
    }
    return json_incref(array);
}

ShapeText shape_text(const Shape *shape)
{
    ShapeText out = {.text = "["};
    char *at = out.text + 1;
    for (unsigned i = 0; i < shape->rank; i++)
        at += sprintf(at, "%s%" PRIu64, i ? ", " : "", shape->dims[i]);
    *at = ']';
    return out;
}

bool array_blame(const Array *array, Error *err)
{
    return fail_in_file(err, "%s: tensor %s", array->span.source->path, array->name);
}

bool array_expect(const Array *array, TypeSet types, const Shape *shape, Error *err)
{
    if (!(types & TYPE_BIT(array->type))) {
        char expected[256] = "";
        char *at = expected;
        for (ElementType type = 0; type < TYPE_UNKNOWN; type++) {
            if (types & TYPE_BIT(type))
                at += sprintf(at, "%s%s", at == expected ? "" : " or ", element_traits[type].name);
        }
        const char *found = array->unknown_type ? array->unknown_type : element_traits[array->type].name;
        return array_fail(array, err, "its dtype is %s; expected %s", found, expected);
    }
    if (shape && !shape_equal(&array->shape, shape))
        return array_fail(array, err, "its shape is %s; expected %s", shape_text(&array->shape).text,
                          shape_text(shape).text);
    return true;
}

/* The caller frees the bytes. */
static uint8_t *read_whole(const Array *array, TypeSet types, size_t count, Error *err)
{
    if (!array_expect(array, types, NULL, err))
        return NULL;
    if (shape_elements(&array->shape) != count) {
        (void)array_fail(array, err, "its shape is %s; expected %zu elements", shape_text(&array->shape).text, count);
        return NULL;
    }
    const size_t size = count * element_traits[array->type].bytes;
    uint8_t *bytes = malloc(size + 1);
    if (!bytes)
        return as_null(fail_memory(err));
    if (!span_read(array->span, 0, bytes, size, err)) {
        free(bytes);
        return NULL;
    }
    return bytes;
}

bool array_read_ints(const Array *array, size_t count, int64_t *out, Error *err)
{
    const TypeSet all_integers = TYPE_BIT(TYPE_UNKNOWN) - TYPE_BIT(TYPE_BOOL);
    AUTO_FREE uint8_t *bytes = read_whole(array, all_integers, count, err);
    if (!bytes)
        return false;
    for (size_t i = 0; i < count; i++)
        out[i] = element_as_integer(array->type, bytes + i * element_traits[array->type].bytes);
    return true;
}

bool array_read_floats(const Array *array, size_t count, float *out, Error *err)
{
    const TypeSet all_floats = TYPE_BIT(TYPE_BOOL) - 1;
    AUTO_FREE uint8_t *bytes = read_whole(array, all_floats, count, err);
    if (!bytes)
        return false;
    float_kernels_scalar.widen((FloatFormat)array->type, bytes, count, out);
    return true;
}

bool array_read_float_range(const Array *array, uint64_t first, size_t count, float *out, Error *err)
{
    const size_t width = element_traits[array->type].bytes;
    Array part = *array;
    part.shape = SHAPE(count);
    part.span.offset += first * width;
    part.span.bytes = count * width;
    return array_read_floats(&part, count, out, err);
}
