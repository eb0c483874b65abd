/* One quantized layer, from either generation of the container. */
#pragma once

#include "tensor/model.h"

/* The kinds are numbered as in the files. */
typedef enum { KIND_GGML, KIND_PLAIN, KIND_HQQ, KIND_FP8, KIND_AFQ, KIND_F8Q8, KIND_MXFP4, LAYER_KINDS } LayerKind;

/* Each kind sets the fields that it stores. A layer lives in the model's arena. */
typedef struct {
    const char *name; /* of the module */
    LayerKind kind;
    Array weight, scales;
    Array shifts;  /* HQQ's zeros, AFQ's biases */
    Array bias;    /* the module's own; it has no source if there is none */
    Shape shape;   /* of the decoded weight; layer_check() sets it for the kinds that store none */
    uint32_t type; /* a ggml type id; for FP8, a code of mistral.rs */
    uint32_t bits, group_size, axis, channel_wise, blocks;
} Layer;

bool layer_set_kind(Layer *layer, uint32_t format, Error *err);
/* Checks that the parts agree. */
bool layer_check(Layer *layer, Error *err);
/* Adds the weight and the bias of a layer that passed the check. */
bool layer_add(Model *model, Layer *layer, Error *err);

/* These kinds have a decoder of their own. `tensor` has the name and the shape. */
bool hqq_check(Layer *layer, Error *err);
bool hqq_add(Model *model, Tensor tensor, Layer *layer, Error *err);
bool f8q8_check(Layer *layer, Error *err);
bool f8q8_add(Model *model, Tensor tensor, Layer *layer, Error *err);
