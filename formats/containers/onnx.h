/* An ONNX file: its initializers as arrays, and its nodes, which say how those are quantized, named and oriented. */
#pragma once

#include "io/folder.h"
#include "tensor/store.h"

typedef struct {
    const char *name;
    int64_t value;
} OnnxAttribute;

typedef struct {
    const char *name, *op_type, *domain;
    const char *output; /* the first */
    List inputs;        /* of names; an empty one is omitted */
    List attributes;    /* with the value 0 if they are not one integer */
} OnnxNode;

/* Inner graphs included. */
typedef struct {
    Store store;
    List nodes;
} OnnxGraph;

/* `file` may be in a subfolder. */
bool onnx_read(OnnxGraph *graph, const Folder *folder, const char *file, Arena *arena, Error *err);

/* The initializer that is that input, or NULL. */
Array *onnx_input(const OnnxGraph *graph, const OnnxNode *node, size_t index);
bool onnx_has_input(const OnnxNode *node, size_t index);
int64_t onnx_attribute(const OnnxNode *node, const char *name, int64_t fallback);
