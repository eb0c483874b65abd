#include "checkpoint/adapters/image_methods.h"

/* LyCORIS adds the epsilon of f32 to each norm. */
#define DORA_EPSILON 0x1p-23

/* A module's keys, and the shape [R, I, k...] that some of them must give. */
typedef struct {
    Merge *merge;
    const ModuleKeys *keys;
    const Change *change;
    Shape shape;
} Fitting;

/* The keys of two factors, and of the core of a Tucker decomposition that may stand between them. */
typedef struct {
    KeyKind left, right, core;
} ProductKeys;

static bool has_any(const ModuleKeys *keys, KeyKind first, KeyKind last)
{
    for (KeyKind kind = first; kind <= last; kind++) {
        if (keys->tensors[kind])
            return true;
    }
    return false;
}

Method image_method_of(const ModuleKeys *keys)
{
    if (has_any(keys, KEY_UP, KEY_UP_BIAS))
        return METHOD_LORA;
    if (has_any(keys, KEY_HADA_1_A, KEY_HADA_2_CORE))
        return METHOD_LOHA;
    return has_any(keys, KEY_LOKR_1, KEY_LOKR_2_CORE) ? METHOD_LOKR : METHOD_NONE;
}

static uint64_t kernel_of(const Shape *shape)
{
    return shape_elements(shape) / shape->dims[0] / shape->dims[1];
}

static bool fail_to_fit(const Fitting *fitting, const Tensor *tensor, const char *expected)
{
    const Change *change = fitting->change;
    return fail_as(fitting->merge->err, ERROR_MISUSE,
                   "tensor %s: its shape is %s; expected %s, to fit the model's %s, "
                   "which is %s",
                   tensor->name, shape_text(&tensor->shape).text, expected, change->name,
                   shape_text(&change->values.tensor->shape).text);
}

/* Takes a factor that has the `expected` shape, or that shape flattened to a matrix, which it gives. Axes of length 1
 * may follow the matrix, since trainers differ on whether a projection is a linear layer or a convolution. */
static const Tensor *take_matrix(const Fitting *fitting, KeyKind kind, const Shape *expected)
{
    Merge *merge = fitting->merge;
    const Tensor *tensor = image_keys_require(merge, fitting->keys, kind);
    if (!tensor)
        return NULL;
    const Shape *shape = &tensor->shape;
    const Shape flat = SHAPE(expected->dims[0], shape_elements(expected) / expected->dims[0]);
    const bool is_flat = shape->rank >= 2 && shape->dims[0] == flat.dims[0] && shape->dims[1] == flat.dims[1] &&
                         shape_elements(shape) == shape_elements(&flat);
    if (!is_flat && !shape_equal(shape, expected))
        return as_null(fail_to_fit(fitting, tensor, shape_text(expected).text));
    return shape->rank == 2 ? tensor : derived_reshape(tensor, &flat, merge->arena, merge->err);
}

/* The length of the first or the second axis of a factor, which must not be empty. Gives 0 after a failure. */
static uint64_t length_of(const Fitting *fitting, KeyKind kind, unsigned axis)
{
    const Tensor *tensor = image_keys_require(fitting->merge, fitting->keys, kind);
    if (!tensor)
        return 0;
    if (tensor->shape.rank < 2 || !shape_elements(&tensor->shape)) {
        fail_to_fit(fitting, tensor, "a matrix with values in it");
        return 0;
    }
    return tensor->shape.dims[axis];
}

static const Tensor *multiply(Merge *merge, const Product *product)
{
    if (!product->left || !product->right)
        return NULL;
    const Shape shape = SHAPE(product->left->shape.dims[0], product->right->shape.dims[1]);
    const Tensor *zeros = derived_zeros(product->left, &shape, merge->arena, merge->err);
    return derived_low_rank(zeros, product->left, product->right, 1, merge->arena, merge->err);
}

/* Gives an ordinary right factor for a core [n, n, k...] and a matrix [n, I]:
 *
 *     right[p, i, k] = sum over q of core[p, q, k] * matrix[q, i] */
static const Tensor *contract_core(const Fitting *fitting, const ProductKeys *keys, uint64_t rank)
{
    Merge *merge = fitting->merge;
    const uint64_t inputs = fitting->shape.dims[1];
    const uint64_t kernel = kernel_of(&fitting->shape);
    Shape of_core = fitting->shape;
    of_core.dims[0] = rank;
    of_core.dims[1] = rank;
    const Tensor *core = take_matrix(fitting, keys->core, &of_core);
    if (!core)
        return NULL;
    const Tensor *matrix = take_matrix(fitting, keys->right, &SHAPE(rank, inputs));
    if (!matrix)
        return NULL;
    const Tensor *by_kernel =
        derived_permute(core, &SHAPE(rank, rank, kernel), 1, &SHAPE(rank * kernel, rank), merge->arena, merge->err);
    const Tensor *contracted = multiply(merge, &(Product){.left = by_kernel, .right = matrix});
    return derived_permute(contracted, &SHAPE(rank, kernel, inputs), 1, &SHAPE(rank, inputs * kernel), merge->arena,
                           merge->err);
}

static bool take_product(const Fitting *fitting, const ProductKeys *keys, Product *product)
{
    const uint64_t rows = fitting->shape.dims[0];
    const uint64_t rank = length_of(fitting, keys->right, 0);
    if (!rank)
        return false;
    const bool has_core = keys->core != KEY_KINDS && fitting->keys->tensors[keys->core];
    Shape of_right = fitting->shape;
    of_right.dims[0] = rank;
    product->right = has_core ? contract_core(fitting, keys, rank) : take_matrix(fitting, keys->right, &of_right);
    if (!product->right)
        return false;

    /* With a core, LoHa and LoKr store the left factor transposed. */
    if (has_core && keys->left != KEY_UP) {
        const Tensor *stored = take_matrix(fitting, keys->left, &SHAPE(rank, rows));
        product->left = derived_transpose(stored, fitting->merge->arena, fitting->merge->err);
    } else {
        product->left = take_matrix(fitting, keys->left, &SHAPE(rows, rank));
    }
    return product->left;
}

/* A factor of LoKr is stored whole, or as a product, whose rank then becomes the module's. */
static const Tensor *take_lokr_factor(const Fitting *fitting, KeyKind whole, const ProductKeys *keys, uint64_t *rank)
{
    if (!has_any(fitting->keys, keys->left, keys->right))
        return take_matrix(fitting, whole, &fitting->shape);
    Product product;
    if (!take_product(fitting, keys, &product))
        return NULL;
    *rank = product.right->shape.dims[0];
    return multiply(fitting->merge, &product);
}

static bool take_lokr(const Fitting *fitting, Factors *factors)
{
    static const ProductKeys of_outer = {.left = KEY_LOKR_1_A, .right = KEY_LOKR_1_B, .core = KEY_KINDS};
    static const ProductKeys of_block = {.left = KEY_LOKR_2_A, .right = KEY_LOKR_2_B, .core = KEY_LOKR_2_CORE};
    const bool is_product = has_any(fitting->keys, KEY_LOKR_1_A, KEY_LOKR_1_B);
    const KeyKind with_rows = is_product ? KEY_LOKR_1_A : KEY_LOKR_1;
    const KeyKind with_columns = is_product ? KEY_LOKR_1_B : KEY_LOKR_1;
    const uint64_t down = length_of(fitting, with_rows, 0);
    if (!down)
        return false;
    const uint64_t across = length_of(fitting, with_columns, 1);
    if (!across)
        return false;
    if (fitting->shape.dims[0] % down)
        return fail_to_fit(fitting, fitting->keys->tensors[with_rows], "rows that divide the weight's");
    if (fitting->shape.dims[1] % across)
        return fail_to_fit(fitting, fitting->keys->tensors[with_columns], "columns that divide the weight's");

    Fitting outer = *fitting;
    Fitting block = *fitting;
    outer.shape = SHAPE(down, across);
    block.shape.dims[0] /= down;
    block.shape.dims[1] /= across;
    factors->outer = take_lokr_factor(&outer, KEY_LOKR_1, &of_outer, &factors->rank);
    if (!factors->outer)
        return false;
    factors->block = take_lokr_factor(&block, KEY_LOKR_2, &of_block, &factors->rank);
    return factors->block;
}

static bool take_products(const Fitting *fitting, Factors *factors)
{
    static const ProductKeys of_lora = {.left = KEY_UP, .right = KEY_DOWN, .core = KEY_MID};
    static const ProductKeys of_loha[] = {{.left = KEY_HADA_1_A, .right = KEY_HADA_1_B, .core = KEY_HADA_1_CORE},
                                          {.left = KEY_HADA_2_A, .right = KEY_HADA_2_B, .core = KEY_HADA_2_CORE}};
    const bool is_lora = factors->method == METHOD_LORA;
    if (!take_product(fitting, is_lora ? &of_lora : &of_loha[0], &factors->products[0]))
        return false;
    factors->rank = factors->products[0].right->shape.dims[0];
    return is_lora || take_product(fitting, &of_loha[1], &factors->products[1]);
}

/* The shape of LyCORIS's lengths tells their axis. PEFT's are always for rows, even though those of a convolution have
 * the shape [1, R, 1, 1]. */
static bool take_magnitudes(const Fitting *fitting, Magnitudes *magnitudes)
{
    const bool is_pefts = fitting->keys->tensors[KEY_MAGNITUDE_VECTOR];
    if (!is_pefts && !fitting->keys->tensors[KEY_DORA_SCALE])
        return true;
    const Tensor *lengths =
        image_keys_require(fitting->merge, fitting->keys, is_pefts ? KEY_MAGNITUDE_VECTOR : KEY_DORA_SCALE);
    if (!lengths)
        return false;
    const Shape *shape = &lengths->shape;
    const uint64_t count = shape_elements(shape);
    const bool is_on_first_axis = shape->rank >= 1 && shape->dims[0] == count;
    const bool is_on_second_axis = shape->rank >= 2 && shape->dims[1] == count;
    const bool are_of_rows = count == fitting->shape.dims[0] && (is_on_first_axis || (is_pefts && is_on_second_axis));
    const bool are_of_inputs = count == fitting->shape.dims[1] && is_on_second_axis && !is_pefts;
    if (!are_of_rows && !are_of_inputs)
        return fail_to_fit(fitting, lengths, is_pefts ? "a value for each row" : "[rows, 1] or [1, inputs]");
    *magnitudes = (Magnitudes){
        .lengths = lengths,
        .are_of_columns = !are_of_rows,
        .kernel = kernel_of(&fitting->shape),
        .epsilon = DORA_EPSILON,
    };
    return true;
}

bool image_read_factors(Merge *merge, const ModuleKeys *keys, const Change *change, Factors *factors)
{
    const Fitting fitting = {.merge = merge, .keys = keys, .change = change, .shape = change->values.tensor->shape};
    if (fitting.shape.rank < 2 || !shape_elements(&fitting.shape))
        return fail_as(merge->err, ERROR_MISUSE, "%s: the model's %s is %s; expected a matrix or a convolution",
                       keys->module, change->name, shape_text(&fitting.shape).text);
    *factors = (Factors){.method = image_method_of(keys)};
    const bool is_taken =
        factors->method == METHOD_LOKR ? take_lokr(&fitting, factors) : take_products(&fitting, factors);
    return is_taken && take_magnitudes(&fitting, &factors->magnitudes);
}

static const Tensor *add(Merge *merge, const Addition *addition, const Factors *factors)
{
    Arena *arena = merge->arena;
    Error *err = merge->err;
    const Product *products = factors->products;
    if (factors->method == METHOD_LORA)
        return derived_low_rank(addition->onto, products->left, products->right, addition->scale, arena, err);
    if (factors->method == METHOD_LOKR)
        return derived_kronecker(addition->onto, factors->outer, factors->block, addition->scale, arena, err);
    const Tensor *first = multiply(merge, &products[0]);
    if (!first)
        return NULL;
    const Tensor *second = multiply(merge, &products[1]);
    return derived_add(addition->onto, derived_multiply(first, second, arena, err), addition->scale, arena, err);
}

bool image_add_factors(Merge *merge, Change *change, const Factors *factors, double scale, const char *module)
{
    Addition addition;
    if (!merge_begin_addition(merge, change, &factors->magnitudes, scale, module, &addition))
        return false;
    return merge_end_addition(merge, change, &factors->magnitudes, add(merge, &addition, factors));
}
