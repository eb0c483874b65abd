/* The ways in which an image LoRA factors a change of a weight: LoRA, LoHa and LoKr, each with or without DoRA. */
#pragma once

#include "checkpoint/adapters/image_keys.h"

typedef enum { METHOD_NONE, METHOD_LORA, METHOD_LOHA, METHOD_LOKR } Method;

/* The product of `left` [R, n] and `right` [n, C]. */
typedef struct {
    const Tensor *left, *right;
} Product;

/* A module's change, with the trailing axes of each factor flattened. */
typedef struct {
    Method method;
    Product products[2];         /* LoRA has one, and LoHa two */
    const Tensor *outer, *block; /* LoKr's */
    uint64_t rank;               /* what alpha is divided by; 0 if the method has no scale */
    Magnitudes magnitudes;
} Factors;

/* The first method of which the module has a key. */
Method image_method_of(const ModuleKeys *keys);
/* Takes that method's tensors, and checks that they fit the weight. */
bool image_read_factors(Merge *merge, const ModuleKeys *keys, const Change *change, Factors *factors);
bool image_add_factors(Merge *merge, Change *change, const Factors *factors, double scale, const char *module);
