#include "formats/codecs/ggml.h"

#include "formats/codecs/ik.h"
#include "kernels/ggml.h"
#include "tensor/decode.h"
#include "tensor/plain.h"

typedef struct {
    uint32_t type;
    Span span;
} Blocks;

static const struct {
    uint32_t id;
    ElementType type;
} plain_types[] = {{0, TYPE_F32},  {1, TYPE_F16},  {24, TYPE_I8},   {25, TYPE_I16}, {26, TYPE_I32},
                   {27, TYPE_I64}, {28, TYPE_F64}, {30, TYPE_BF16}, {43, TYPE_E4M3}};

static ElementType plain_type(uint32_t type)
{
    for (size_t i = 0; i < COUNT_OF(plain_types); i++) {
        if (plain_types[i].id == type)
            return plain_types[i].type;
    }
    return TYPE_UNKNOWN;
}

void ggml_set_type(Array *array, uint32_t type)
{
    array->type = plain_type(type);
    array->ggml_type = array->type == TYPE_UNKNOWN ? type : 0;
}

uint32_t ggml_type_of(const Array *array)
{
    for (size_t i = 0; i < COUNT_OF(plain_types); i++) {
        if (plain_types[i].type == array->type)
            return plain_types[i].id;
    }
    return array->ggml_type;
}

static bool is_block_type(uint32_t type)
{
    return type < GGML_TYPE_IDS && ggml_block_types[type].encoding;
}

bool ggml_type_is_known(uint32_t type)
{
    /* This id has had two meanings, so it does not identify a type by itself. */
    if (type == GGML_PAIRED_MXFP4)
        return false;
    return is_block_type(type) || plain_type(type) != TYPE_UNKNOWN;
}

/* A plain type counts as blocks of one weight. */
static GgmlBlockType block_type_of(uint32_t type)
{
    const IkType *ik = ik_type(type);
    if (ik)
        return (GgmlBlockType){.encoding = ik->encoding, .weights = ik->weights, .bytes = ik->bytes};
    if (is_block_type(type))
        return ggml_block_types[type];
    const ElementTraits *plain = &element_traits[plain_type(type)];
    return (GgmlBlockType){.encoding = plain->encoding, .weights = 1, .bytes = plain->bytes};
}

bool ggml_stored_bytes(uint32_t type, const Shape *shape, uint64_t *bytes, Error *err)
{
    const GgmlBlockType block = block_type_of(type);
    const uint64_t row = shape->rank ? shape->dims[shape->rank - 1] : 1;
    const uint64_t elements = shape_elements(shape);
    if (row % block.weights)
        return fail(err, "its shape %s has rows of %" PRIu64 " weights; expected a multiple of %u, the block of %s",
                    shape_text(shape).text, row, block.weights, block.encoding);
    if (elements > LIMIT_ELEMENTS)
        return fail_as(err, ERROR_LIMIT, "its shape %s is past the limit of %" PRIu64 " elements",
                       shape_text(shape).text, LIMIT_ELEMENTS);
    *bytes = elements / block.weights * block.bytes;
    const IkType *ik = ik_type(type);
    if (ik && row)
        *bytes += elements / row * ik->prefix;
    return true;
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Blocks *blocks = tensor->layout;
    const GgmlBlockType *block = &ggml_block_types[blocks->type];
    return div_ceil(count, block->weights) * block->bytes;
}

static bool decode_blocks(Decode *decode)
{
    const Blocks *blocks = decode->tensor->layout;
    const GgmlBlockType *block = &ggml_block_types[blocks->type];
    const uint8_t *stored = decode_read(decode, blocks->span, decode->first / block->weights * block->bytes,
                                        decode->count / block->weights * block->bytes);
    if (!stored)
        return false;
    const GgmlKernels *kernels = SIMD_PICK(ggml_kernels, decode->simd);
    for (uint64_t done = 0; done < decode->count; done += DECODE_CHUNK) {
        DecodeChunk values;
        const size_t count = min_u64(DECODE_CHUNK, decode->count - done);
        void *place = decode_place(decode, decode->first + done, count);
        const uint8_t *chunk = stored + done / block->weights * block->bytes;
        const FloatFormat format = place ? (FloatFormat)decode->output->type : FLOAT_F32;
        kernels->dequantize[blocks->type](chunk, count / block->weights, format, place ? place : values);
        if (!place)
            decode_emit(decode, decode->first + done, values, count);
    }
    return true;
}

bool ggml_tensor(const char *name, uint32_t type, const Shape *shape, Span span, Arena *arena, Tensor *out, Error *err)
{
    if (!is_block_type(type)) {
        const Array described = {.name = name, .type = plain_type(type), .shape = *shape, .span = span};
        const Array *array = arena_copy(arena, &described, sizeof described, err);
        if (!array)
            return false;
        *out = tensor_from_array(array);
        return true;
    }
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_blocks};
    const Blocks blocks = {.type = type, .span = span};
    *out = (Tensor){
        .name = name,
        .shape = *shape,
        .encoding = ggml_block_types[type].encoding,
        .stored_bytes = span.bytes,
        .source = span.source,
        .decoder = &decoder,
        .layout = arena_copy(arena, &blocks, sizeof blocks, err),
        .granule = ggml_block_types[type].weights,
        .group_size = ggml_block_types[type].weights,
    };
    return out->layout != NULL;
}
