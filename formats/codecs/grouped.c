#include "formats/codecs/grouped.h"

/* Unpacking begins on a byte or a word, so it may yield up to this many codes before the first that is wanted. */
enum { MAX_SKIPPED_CODES = 32 };

static uint64_t blocks_per_row(const Grouped *grouped)
{
    return div_ceil(grouped->columns, grouped->block_columns);
}

static uint64_t block_index(const Grouped *grouped, uint64_t row, uint64_t column)
{
    if (grouped->block_rows > 1) {
        const uint64_t plane = row / grouped->matrix_rows;
        row = plane * div_ceil(grouped->matrix_rows, grouped->block_rows) +
              row % grouped->matrix_rows / grouped->block_rows;
    }
    return row * blocks_per_row(grouped) + column / grouped->block_columns;
}

/* To reach a code, unpacking begins at `byte` and drops the first `skipped` codes. */
typedef struct {
    uint64_t byte;
    unsigned skipped;
} UnpackStart;

/* Whether the packing mixes up the nibbles within each NIBBLE_STEP codes. */
static bool reorders_nibbles(Packing packing)
{
    return packing >= PACK_EVEN_FIRST;
}

static UnpackStart unpack_start(const Grouped *grouped, uint64_t row, uint64_t column)
{
    const uint64_t row_start = row * grouped->row_bits;
    if (reorders_nibbles(grouped->packing)) {
        const uint64_t bit = row_start + column / NIBBLE_STEP * NIBBLE_STEP * 4;
        return (UnpackStart){.byte = bit / 8, .skipped = column % NIBBLE_STEP};
    }
    if (8 % grouped->bits == 0) {
        const uint64_t bit = row_start + column * grouped->bits;
        return (UnpackStart){.byte = bit / 8, .skipped = bit % 8 / grouped->bits};
    }
    /* Codes of other widths cross bytes. One starts on a byte only every `period` codes: a word's worth, or eight. */
    const unsigned period = grouped->packing == PACK_WHOLE_WORDS ? 32 / grouped->bits : 8;
    const unsigned skipped = column % period;
    const uint64_t bit = row_start + code_position(grouped->bits, grouped->packing, column - skipped);
    return (UnpackStart){.byte = bit / 8, .skipped = skipped};
}

static UnpackStart high_bits_start(const Grouped *grouped, uint64_t row, uint64_t column)
{
    const uint64_t bit = row * grouped->row_bits + grouped->columns * grouped->bits + column * grouped->high_bits;
    return (UnpackStart){.byte = bit / 8, .skipped = bit % 8 / grouped->high_bits};
}

/* Returns an offset that is past every bit of the code, though not always the least such offset. */
static uint64_t byte_past_code(const Grouped *grouped, uint64_t row, uint64_t column)
{
    if (grouped->high_bits)
        return high_bits_start(grouped, row, column).byte + 1;
    /* Any other packing starts anew within eight codes or a word, which are at most eight bytes. */
    const uint64_t period_bytes = reorders_nibbles(grouped->packing) ? NIBBLE_STEP / 2 : 8;
    return unpack_start(grouped, row, column).byte + period_bytes;
}

static uint64_t nested_bytes(const Tensor *tensor, uint64_t count)
{
    if (!tensor)
        return 0;
    return tensor_working_bytes(tensor, min_u64(count, shape_elements(&tensor->shape)));
}

/* The most blocks that a decode loads for `count` elements, which touch at most `rows` rows. */
static uint64_t max_blocks(const Grouped *grouped, uint64_t count, uint64_t rows)
{
    /* Blocks of several rows are loaded in whole rows of blocks. */
    if (grouped->block_rows > 1 && rows > 1) {
        const uint64_t matrices = rows / grouped->matrix_rows + 2;
        return size_mul(rows / grouped->block_rows + 2 * matrices, blocks_per_row(grouped));
    }
    return count / grouped->block_columns + 2 * rows;
}

static uint64_t working_bytes(const Tensor *tensor, uint64_t count)
{
    const Grouped *grouped = tensor->layout;
    const uint64_t rows = min_u64(count / grouped->columns + 2, grouped->rows);
    /* As an upper bound, each code counts as a whole byte, or float. Between rows lie padding and any high bits. */
    const uint64_t code_bits = count * 8 * code_bytes(grouped->kind);
    const uint64_t bits_between_rows = grouped->row_bits - grouped->columns * grouped->bits;
    const uint64_t packed_bytes =
        size_add(code_bits, size_mul(rows - 1, bits_between_rows)) / 8 + 2 * MAX_SKIPPED_CODES;
    const uint64_t blocks = max_blocks(grouped, count, rows);
    const uint64_t tables =
        size_add(grouped->load_bytes, grouped->scattered ? group_index_bytes(grouped->scattered) : 0);
    const uint64_t nested =
        max_u64(nested_bytes(grouped->values, count),
                max_u64(nested_bytes(grouped->scale_values, blocks), nested_bytes(grouped->shift_values, blocks)));
    return size_add(size_add(size_add(packed_bytes, tables), nested), size_mul(blocks, GROUPED_BYTES_PER_BLOCK));
}

static const float *repeat(Decode *decode, float value, uint64_t count)
{
    float *values = decode_scratch(decode, count * sizeof *values);
    if (!values)
        return NULL;
    for (uint64_t i = 0; i < count; i++)
        values[i] = value;
    return values;
}

const float *grouped_constant_shifts(const Grouped *grouped, Decode *decode, uint64_t count)
{
    return repeat(decode, grouped->constant_shift, count);
}

static const float *load_floats(Decode *decode, const Tensor *tensor, const Array *array, float constant,
                                uint64_t first, uint64_t count)
{
    if (tensor)
        return decode_nested(decode, tensor, first, count);
    if (array->span.source)
        return decode_read_floats(decode, array, first, count);
    return repeat(decode, constant, count);
}

bool grouped_load_arrays(const Grouped *grouped, Decode *decode, uint64_t first, uint64_t count, BlockScales *out)
{
    *out = (BlockScales){.scales = load_floats(decode, grouped->scale_values, &grouped->scales, 1, first, count)};
    if (!out->scales)
        return false;
    if (!formula_has_shifts(grouped->formula))
        return true;
    out->shifts = load_floats(decode, grouped->shift_values, &grouped->shifts, grouped->constant_shift, first, count);
    return out->shifts != NULL;
}

/* The codes and scales that one decode has read, from `first_byte` and `first_block` on. */
typedef struct {
    const uint8_t *codes;
    uint64_t first_byte;
    BlockScales blocks;
    uint64_t first_block;
    const uint32_t *block_of_column;              /* only if Grouped.scattered is set */
    const uint8_t *stored_scales, *stored_shifts; /* in place of `blocks`, if converts_scales_per_run() */
} DecodeInput;

static bool fill_block_of_column(Decode *decode, uint64_t index, void *table)
{
    (void)index;
    const Grouped *grouped = decode->tensor->layout;
    return group_index_read(grouped->scattered, table, decode->err);
}

/* With a scale and a shift for each weight, widening those of a whole decode would overflow the CPU's cache. */
static bool converts_scales_per_run(const Grouped *grouped)
{
    const bool has_plain_arrays = !grouped->load && !grouped->scale_values && !grouped->shift_values &&
                                  grouped->scales.span.source && grouped->shifts.span.source;
    return has_plain_arrays && formula_has_shifts(grouped->formula) && grouped->block_columns == 1 &&
           !grouped->scattered;
}

static bool load_blocks(const Grouped *grouped, Decode *decode, uint64_t count, DecodeInput *input)
{
    if (grouped->load)
        return grouped->load(grouped, decode, input->first_block, count, &input->blocks);
    if (!converts_scales_per_run(grouped))
        return grouped_load_arrays(grouped, decode, input->first_block, count, &input->blocks);
    input->stored_scales = decode_read_elements(decode, &grouped->scales, input->first_block, count);
    if (!input->stored_scales)
        return false;
    input->stored_shifts = decode_read_elements(decode, &grouped->shifts, input->first_block, count);
    return input->stored_shifts != NULL;
}

static bool load_input(const Grouped *grouped, Decode *decode, DecodeInput *input)
{
    const uint64_t last = decode->first + decode->count - 1;
    const uint64_t first_row = decode->first / grouped->columns;
    const uint64_t last_row = last / grouped->columns;
    uint64_t first_column = decode->first % grouped->columns;
    uint64_t last_column = last % grouped->columns;

    /* Such a decode has whole rows, since that is its granule, so it loads every block that a column may name. */
    if (grouped->scattered) {
        const uint64_t table_bytes = group_index_bytes(grouped->scattered);
        input->block_of_column = decode_table(decode, GROUPED_TABLE_INDEX, table_bytes, fill_block_of_column);
        if (!input->block_of_column)
            return false;
    }

    input->first_byte = unpack_start(grouped, first_row, first_column).byte;
    const uint64_t end_byte = min_u64(byte_past_code(grouped, last_row, last_column), grouped->codes.bytes);
    if (grouped->values)
        input->codes = (const uint8_t *)decode_nested(decode, grouped->values, decode->first, decode->count);
    else
        input->codes = decode_read(decode, grouped->codes, input->first_byte, end_byte - input->first_byte);
    if (!input->codes)
        return false;

    if (grouped->block_rows > 1 && first_row != last_row) {
        first_column = 0;
        last_column = grouped->columns - 1;
    }
    input->first_block = block_index(grouped, first_row, first_column);
    const uint64_t blocks = block_index(grouped, last_row, last_column) + 1 - input->first_block;
    return load_blocks(grouped, decode, blocks, input);
}

static const float *widen(const Decode *decode, const Array *array, const uint8_t *stored, uint64_t first, size_t count,
                          float *out)
{
    SIMD_PICK(float_kernels, decode->simd)
        ->widen((FloatFormat)array->type, stored + first * element_traits[array->type].bytes, count, out);
    return out;
}

static const float *gather(const float *values, const uint32_t *indices, size_t count, float *out)
{
#pragma GCC unroll 8
    for (size_t i = 0; i < count; i++)
        out[i] = values[indices[i]];
    return out;
}

/* The inner loop has a fixed length, which is what the compiler needs to vectorize it. */
static void multiply(float *values, size_t count, float factor)
{
    enum { STEP = 16 };
    for (; count >= STEP; count -= STEP, values += STEP) {
#pragma GCC unroll 16
        for (size_t i = 0; i < STEP; i++)
            values[i] *= factor;
    }
    for (size_t i = 0; i < count; i++)
        values[i] *= factor;
}

static Scaling scaling_at(const Grouped *grouped, const DecodeInput *input, uint64_t row, uint64_t column)
{
    const BlockScales *blocks = &input->blocks;
    const uint64_t block = block_index(grouped, row, grouped->scattered ? 0 : column) - input->first_block;
    return (Scaling){
        .kind = grouped->kind,
        .formula = grouped->formula,
        .table = blocks->table ? blocks->table : grouped->table,
        .group = grouped->block_columns,
        .scales = blocks->scales ? blocks->scales + block : NULL,
        .shifts = blocks->shifts ? blocks->shifts + block : NULL,
    };
}

static void emit_run(const Grouped *grouped, Decode *decode, const DecodeInput *input, uint64_t position,
                     const uint8_t *codes, size_t count)
{
    const uint64_t column = position % grouped->columns;
    Scaling scaling = scaling_at(grouped, input, position / grouped->columns, column);
    DecodeChunk scales;
    DecodeChunk shifts;
    if (input->block_of_column) {
        const uint32_t *indices = input->block_of_column + column;
        scaling.group = 1;
        scaling.scales = gather(scaling.scales, indices, count, scales);
        if (scaling.shifts)
            scaling.shifts = gather(scaling.shifts, indices, count, shifts);
    }
    if (input->stored_scales) {
        const uint64_t block = block_index(grouped, position / grouped->columns, column) - input->first_block;
        scaling.scales = widen(decode, &grouped->scales, input->stored_scales, block, count, scales);
        scaling.shifts = widen(decode, &grouped->shifts, input->stored_shifts, block, count, shifts);
    }
    if (grouped->final_factor == 0) {
        decode_emit_scaled(decode, position, &scaling, codes, count);
        return;
    }
    DecodeChunk values;
    SIMD_PICK(code_kernels, decode->simd)->scale(&scaling, codes, count, values);
    multiply(values, count, grouped->final_factor);
    decode_emit(decode, position, values, count);
}

static void add_high_bits(const Grouped *grouped, const CodeKernels *kernels, const DecodeInput *input,
                          uint64_t position, size_t count, uint8_t *codes)
{
    const UnpackStart start = high_bits_start(grouped, position / grouped->columns, position % grouped->columns);
    _Alignas(64) uint8_t high[DECODE_CHUNK + MAX_SKIPPED_CODES];
    kernels->unpack(input->codes + (start.byte - input->first_byte), grouped->high_bits, PACK_LOW_FIRST,
                    start.skipped + count, high);
    kernels->add_high_bits(high + start.skipped, grouped->bits, count, codes);
}

/* The run lies in one row, and either begins a block or stays inside one. */
static bool decode_run(const Grouped *grouped, Decode *decode, const DecodeInput *input, uint64_t position,
                       size_t count)
{
    const CodeKernels *kernels = SIMD_PICK(code_kernels, decode->simd);
    const uint64_t row = position / grouped->columns;
    const uint64_t column = position % grouped->columns;
    const UnpackStart start = unpack_start(grouped, row, column);
    /* With `values`, `byte` counts floats: see fill_defaults(). */
    const uint8_t *codes = input->codes + (start.byte - input->first_byte) * code_bytes(grouped->kind);
    const Scaling scaling = scaling_at(grouped, input, row, column);
    /* Plain nibbles take one kernel that unpacks them, scales them and writes straight to the output. */
    const bool is_plain = grouped->bits == 4 && !start.skipped && count % NIBBLE_STEP == 0 && nibbles_fit(&scaling) &&
                          !grouped->high_bits && !grouped->scattered && !grouped->check_codes &&
                          grouped->final_factor == 0;
    void *place = is_plain ? decode_place(decode, position, count) : NULL;
    if (place) {
        SIMD_PICK(nibble_kernels, decode->simd)
            ->scale_to(&scaling, codes, &grouped->order, count, (FloatFormat)decode->output->type, place);
        return true;
    }
    _Alignas(64) uint8_t unpacked[DECODE_CHUNK + MAX_SKIPPED_CODES + KERNEL_OVERREAD];
    if (grouped->bits < 8) {
        kernels->unpack(codes, grouped->bits, grouped->packing, start.skipped + count, unpacked);
        codes = unpacked + start.skipped;
    }
    if (grouped->high_bits)
        add_high_bits(grouped, kernels, input, position, count, unpacked + start.skipped);
    if (grouped->check_codes && !grouped->check_codes(grouped, codes, count, decode->err))
        return false;
    emit_run(grouped, decode, input, position, codes, count);
    return true;
}

static bool decode_grouped(Decode *decode)
{
    const Grouped *grouped = decode->tensor->layout;
    const uint64_t group = grouped->block_columns;
    const uint64_t end = decode->first + decode->count;
    const uint64_t max_run = group < DECODE_CHUNK ? DECODE_CHUNK - DECODE_CHUNK % group : DECODE_CHUNK;
    DecodeInput input = {0};
    if (!load_input(grouped, decode, &input))
        return false;
    for (uint64_t position = decode->first; position < end;) {
        const uint64_t column = position % grouped->columns;
        uint64_t count = min_u64(min_u64(end - position, grouped->columns - column), max_run);
        if (column % group)
            count = min_u64(count, group - column % group);
        if (!decode_run(grouped, decode, &input, position, count))
            return false;
        position += count;
    }
    return true;
}

/* Tells how many of the tensor's columns and rows share a scale. A layout may see the whole tensor as one row, and
 * one of its blocks can then be several of the tensor's rows. */
static void describe_groups(Tensor *tensor, const Grouped *grouped)
{
    const uint64_t row = tensor->shape.rank ? max_u64(tensor->shape.dims[tensor->shape.rank - 1], 1) : 1;
    const bool is_whole_rows = grouped->columns > row && grouped->block_columns % row == 0;
    tensor->group_size = grouped->block_columns;
    tensor->group_rows = min_u64(grouped->block_rows, grouped->rows);
    if (is_whole_rows) {
        tensor->group_size = row;
        tensor->group_rows *= grouped->block_columns / row;
    }
}

static uint64_t unpadded_row_bits(const Grouped *grouped)
{
    return size_mul(grouped->columns, grouped->bits);
}

static void fill_defaults(Grouped *grouped)
{
    /* With 8 bits, the offset of a code in bytes is its index, which then serves for the floats. */
    if (grouped->values) {
        grouped->bits = 8;
        grouped->kind = CODE_FLOAT;
    }
    grouped->order = nibble_order(grouped->packing);
    if (!grouped->row_bits)
        grouped->row_bits = size_mul(grouped->columns, grouped->bits + grouped->high_bits);
    grouped->block_rows = max_u64(grouped->block_rows, 1);
    if (!grouped->matrix_rows)
        grouped->matrix_rows = max_u64(grouped->rows, 1);
    grouped->block_columns = max_u64(min_u64(grouped->block_columns, grouped->columns), 1);
}

Tensor *grouped_create(const Tensor *tensor, const Grouped *layout, Arena *arena, Error *err)
{
    static const Decoder decoder = {.working_bytes = working_bytes, .decode = decode_grouped};
    Grouped *grouped = arena_copy(arena, layout, sizeof *layout, err);
    if (!grouped)
        return NULL;
    fill_defaults(grouped);
    Tensor described = *tensor;
    describe_groups(&described, grouped);
    /* Without padding or short blocks the rows are one stream, which decodes in longer runs. */
    if (grouped->row_bits == unpadded_row_bits(grouped) && grouped->block_rows == 1 && !grouped->scattered &&
        grouped->columns % grouped->block_columns == 0) {
        grouped->columns = size_mul(grouped->columns, grouped->rows);
        grouped->row_bits = size_mul(grouped->row_bits, grouped->rows);
        grouped->rows = 1;
    }

    described.stored_bytes += grouped->codes.bytes + grouped->scales.span.bytes + grouped->shifts.span.bytes;
    if (grouped->values) {
        described.granule = grouped->values->granule;
        described.source = source_file(grouped->values->source);
        described.is_gathered = grouped->values->is_gathered;
    } else {
        described.source = source_file(grouped->codes.source);
        described.is_gathered = grouped->codes.source->file != NULL;
    }
    if (grouped->scattered || grouped->high_bits)
        described.granule = grouped->columns;
    described.decoder = &decoder;
    described.layout = grouped;
    return tensor_keep(&described, arena, err);
}

bool grouped_add(Model *model, const Tensor *tensor, const Grouped *layout, Error *err)
{
    const Tensor *described = grouped_create(tensor, layout, &model->arena, err);
    return described && model_add(model, described, err);
}
