/* An ONNX file: its initializers and constants as arrays, and its nodes, which say how those are quantized, named and
 * oriented. */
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
    const Array *value; /* of a Constant, or NULL */
    /* This counts the lists of floats, sparse tensors and strings in its attributes, which do not become arrays. */
    uint64_t unread_bytes;
} OnnxNode;

/* A tensor in an attribute. That of a Constant node has the name of the node's output, and stands in for it. Any other
 * has that name and ".attribute". A name that is in use gets "#" and a number. */
typedef struct {
    Array *array;
    OnnxNode *node;
    bool is_graph_value; /* it is a Constant's, outside any function, so the graph's nodes are its readers */
} OnnxConstant;

/* A graph, with the contents of its inner graphs. */
typedef struct {
    const Source *source; /* of the graph itself */
    const char *producer; /* the name of the program that wrote it, or "" */
    Store store;
    List nodes;
    List function_nodes; /* of the model's own operators, which see none of the graph's names */
    List constants;      /* of OnnxConstant; the store has their arrays too */
} OnnxGraph;

/* `file` may be in a subfolder. */
bool onnx_read(OnnxGraph *graph, const Folder *folder, const char *file, Arena *arena, Error *err);

/* Returns the array that the node has as input `index`, or NULL if that input is no array. */
Array *onnx_input(const OnnxGraph *graph, const OnnxNode *node, size_t index);
bool onnx_has_input(const OnnxNode *node, size_t index);
int64_t onnx_attribute(const OnnxNode *node, const char *name, int64_t fallback);
