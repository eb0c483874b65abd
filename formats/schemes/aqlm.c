/* AQLM. A block of h rows by w columns is the sum of an entry of each of K codebooks, times the scale of its rows.
 *
 *   codes      integers [R / h, C / w, K], of which the low b bits count
 *   codebooks  float [K, 2^b, h, w]
 *   scales     float [R / h, 1, 1, 1] */
#include "formats/schemes/common/matrix.h"
#include "kernels/lookups.h"

typedef struct {
    Array codes, codebooks, scales;
} Aqlm;

static uint64_t line_bytes(const Aqlm *aqlm)
{
    return aqlm->codes.span.bytes / aqlm->codes.shape.dims[0];
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Aqlm *aqlm = tensor->layout;
    const uint64_t lines = count / tensor->granule / aqlm->codebooks.shape.dims[2] + 2;
    return size_add(aqlm->codebooks.span.bytes + tensor->granule * sizeof(float),
                    size_mul(lines, line_bytes(aqlm) + DECODE_FLOAT_BYTES));
}

static bool fill_codebooks(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Span span = ((const Aqlm *)decode->tensor->layout)->codebooks.span;
    return span_read(span, 0, table, span.bytes, decode->err);
}

static bool decode_rows(Decode *decode)
{
    const Aqlm *aqlm = decode->tensor->layout;
    const uint64_t *dims = aqlm->codebooks.shape.dims;
    const uint64_t height = dims[2];
    const uint64_t columns = decode->tensor->granule;
    const uint64_t first = decode->first / columns;
    const uint64_t end = first + decode->count / columns;
    const uint64_t first_line = first / height;
    const uint64_t lines = div_ceil(end, height) - first_line;
    const uint8_t *table = decode_table(decode, 0, aqlm->codebooks.span.bytes, fill_codebooks);
    if (!table)
        return false;
    const uint8_t *codes =
        decode_read(decode, aqlm->codes.span, first_line * line_bytes(aqlm), lines * line_bytes(aqlm));
    if (!codes)
        return false;
    const float *scales = decode_read_floats(decode, &aqlm->scales, first_line, lines);
    if (!scales)
        return false;
    float *values = decode_scratch(decode, columns * sizeof *values);
    if (!values)
        return false;
    const LookupKernels *kernels = SIMD_PICK(lookup_kernels, decode->simd);
    for (uint64_t row = first; row < end; row++) {
        const FloatFormat format = (FloatFormat)aqlm->codebooks.type;
        const AdditiveRow line = {
            .format = format,
            .entries = table + row % height * dims[3] * float_bytes(format),
            .codebooks = dims[0],
            .size = dims[1],
            .stride = height * dims[3],
            .width = dims[3],
            .codes = codes + (row / height - first_line) * line_bytes(aqlm),
            .code_bytes = element_traits[aqlm->codes.type].bytes,
            .scale = scales[row / height - first_line],
        };
        void *place = decode_place(decode, row * columns, columns);
        if (place) {
            kernels->add_entries(&line, columns, (FloatFormat)decode->output->type, place);
        } else {
            kernels->add_entries(&line, columns, FLOAT_F32, values);
            decode_emit(decode, row * columns, values, columns);
        }
    }
    return true;
}

static bool add_weight(const Quantized *quantized, const char *module, const Array *found, void *context)
{
    (void)found, (void)context;
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_rows};
    Error *err = quantized->err;
    Matrix matrix = {.quantized = quantized, .stem = module};
    const Array *codes =
        matrix_take_rank(&matrix, ".codes", TYPE_BIT(TYPE_I8) | TYPE_BIT(TYPE_I16) | TYPE_BIT(TYPE_I32), 3);
    if (!codes)
        return false;
    const Array *codebooks = matrix_take_rank(&matrix, ".codebooks", TYPES_FLOAT, 4);
    if (!codebooks)
        return false;
    const Array *scales = matrix_take(&matrix, ".scales", TYPES_FLOAT, &SHAPE(codes->shape.dims[0], 1, 1, 1));
    if (!scales)
        return false;
    const uint64_t *dims = codebooks->shape.dims;
    const uint64_t most = (uint64_t)1 << 8 * element_traits[codes->type].bytes;
    if (dims[0] != codes->shape.dims[2] || !is_power_of_two(dims[1]) || dims[1] > most)
        return array_fail(codebooks, err,
                          "its shape is %s; expected %" PRIu64
                          " codebooks, each of a power of two entries up to %" PRIu64,
                          shape_text(&codebooks->shape).text, codes->shape.dims[2], most);
    Arena *arena = matrix_arena(&matrix);
    const Aqlm layout = {.codes = *codes, .codebooks = *codebooks, .scales = *scales};
    const Tensor tensor = {
        .name = arena_printf(arena, err, "%s.weight", module),
        .shape = SHAPE(size_mul(codes->shape.dims[0], dims[2]), size_mul(codes->shape.dims[1], dims[3])),
        .encoding = "aqlm",
        .source = codes->span.source,
        .decoder = &decoder,
        .layout = arena_copy(arena, &layout, sizeof layout, err),
        .granule = size_mul(codes->shape.dims[1], dims[3]),
    };
    return tensor.layout && matrix_add(&matrix, &tensor);
}

static bool take(const Quantized *quantized)
{
    return quantized_each(quantized, ".codebooks", add_weight, NULL) &&
           quantized_refuse_ending(quantized, ".codes", "it holds AQLM's codes, but their codebooks are missing");
}

const Scheme aqlm_scheme = {
    .name = "aqlm",
    .title = "AQLM",
    .signs = {{"codes", TYPES_INTEGER_CODES, "codebooks"}},
    .known_settings = "in_group_size out_group_size num_codebooks nbits_per_codebook linear_weights_not_to_quantize",
    .take = take,
    .code_types = TYPES_INTEGER,
};
