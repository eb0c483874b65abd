/* An ONNX initializer, wherever its data is. */
#pragma once

#include "formats/containers/protobuf.h"
#include "io/folder.h"
#include "tensor/array.h"

/* The `unknown_type` of an array that is one stream of nibbles, lowest first. */
extern const char onnx_int4[];
extern const char onnx_uint4[];

static inline bool onnx_is_nibbles(const Array *array)
{
    return array->unknown_type == onnx_int4 || array->unknown_type == onnx_uint4;
}

typedef struct {
    Cursor *cursor; /* over the whole file */
    const Folder *folder;
    const char *name;
    Arena *arena;
    NameTable external_files;
} OnnxFile;

Array *onnx_read_tensor(OnnxFile *file, ProtobufField message);
