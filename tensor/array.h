/* Plain arrays in a file: element types, shapes, and the checks that formats make on them. */
#pragma once

#include "base/json.h"
#include "base/limits.h"
#include "io/span.h"
#include "kernels/floats.h"

/* The floats share their values with FloatFormat. */
typedef enum {
    TYPE_F16 = FLOAT_F16,
    TYPE_F32 = FLOAT_F32,
    TYPE_BF16 = FLOAT_BF16,
    TYPE_F64 = FLOAT_F64,
    TYPE_E4M3 = FLOAT_E4M3,
    TYPE_E5M2 = FLOAT_E5M2,
    TYPE_E4M3FNUZ = FLOAT_E4M3FNUZ,
    TYPE_E5M2FNUZ = FLOAT_E5M2FNUZ,
    TYPE_E8M0 = FLOAT_E8M0,
    TYPE_BOOL,
    TYPE_U8,
    TYPE_I8,
    TYPE_U16,
    TYPE_I16,
    TYPE_U32,
    TYPE_I32,
    TYPE_U64,
    TYPE_I64,
    TYPE_UNKNOWN,
} ElementType;

typedef struct {
    const char *name;     /* in safetensors: "BF16" */
    const char *encoding; /* "bf16" */
    unsigned bytes;
    const char *numpy_name, *numpy_descr; /* "float16", "<f2"; NULL if numpy lacks the type */
} ElementTraits;

extern const ElementTraits element_traits[TYPE_UNKNOWN + 1];
ElementType element_type_named(const char *name);

/* The float dtypes that qfs serves, indexed by ElementType. */
typedef struct {
    const char *folder;     /* "fp16" */
    const char *torch_name; /* "float16" */
} FloatView;
extern const FloatView float_views[FLOAT_OUTPUTS];

static inline bool type_is_integer(ElementType type)
{
    return type >= TYPE_BOOL && type <= TYPE_I64;
}

/* Reads one element of an integer type. */
int64_t element_as_integer(ElementType type, const uint8_t *element);

typedef uint32_t TypeSet;
#define TYPE_BIT(type) ((TypeSet)1 << (type))
#define TYPES_FLOAT (TYPE_BIT(TYPE_F16) | TYPE_BIT(TYPE_BF16) | TYPE_BIT(TYPE_F32))

/* The outermost axis comes first. */
typedef struct {
    unsigned rank;
    uint64_t dims[LIMIT_RANK];
} Shape;

#define SHAPE(...) ((Shape){sizeof((uint64_t[]){__VA_ARGS__}) / sizeof(uint64_t), {__VA_ARGS__}})
#define SHAPE_SCALAR ((Shape){0})

/* Returns UINT64_MAX if the count overflows. */
uint64_t shape_elements(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);
/* Reads a member that is an array of non-negative integers. */
bool shape_from_json(const json_t *object, const char *key, Shape *shape, Error *err);
/* Returns a new reference, or NULL if memory runs out. */
json_t *shape_to_json(const Shape *shape);

/* A shape prints as "[3, 5]". Pass `shape_text(&shape).text` straight to a printf. */
typedef struct {
    char text[LIMIT_RANK * 22 + 3];
} ShapeText;
ShapeText shape_text(const Shape *shape);

typedef struct {
    const char *name;
    ElementType type;
    Shape shape;
    Span span;
    const char *unknown_type; /* what the file calls a TYPE_UNKNOWN */
    uint32_t ggml_type;       /* If this is not 0, a TYPE_UNKNOWN is ggml's blocks, and its shape counts weights. */
    bool has_wide_blocks;     /* Its blocks are wider than those that its ggml type usually has. */
    bool has_paired_nibbles;  /* Neighbouring weights share a byte, though in its ggml type they do not. */
    bool is_attribute;        /* It is an attribute of one of Store.subclasses. */
    bool is_taken;            /* A format has made it part of one of its tensors. */
    bool is_made;             /* A scheme has made it out of other arrays. */
    bool is_runtime_only;     /* It serves a quantized runtime, and a dense checkpoint has no place for it. */
} Array;

/* Fails with the file, the tensor and the message. */
#define array_fail_as(array, err, kind, ...) (error_set(err, kind, __VA_ARGS__), (void)array_blame(array, err), false)
#define array_fail(array, err, ...) array_fail_as(array, err, ERROR_DAMAGED, __VA_ARGS__)
bool array_blame(const Array *array, Error *err);

/* Fails with what was found and what was expected. A NULL shape allows any. */
bool array_expect(const Array *array, TypeSet types, const Shape *shape, Error *err);
/* Reads a whole small integer array of exactly `count` elements, whatever its shape. */
bool array_read_ints(const Array *array, size_t count, int64_t *out, Error *err);
/* Reads a whole small float array of exactly `count` elements, whatever its shape. */
bool array_read_floats(const Array *array, size_t count, float *out, Error *err);
/* Reads a few elements inside a float array. */
bool array_read_float_range(const Array *array, uint64_t first, size_t count, float *out, Error *err);
