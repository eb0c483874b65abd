/* These limits bound what a model may ask of qfs. Each is well above any real model; docs/security.md lists them. */
#pragma once

#include "base/arith.h"

#define LIMIT_JSON_BYTES ((uint64_t)100000000) /* the safetensors limit, for any JSON text */
#define LIMIT_JSON_VALUES ((uint64_t)4000000)
#define LIMIT_NESTING 64
#define LIMIT_HEADER_BYTES (256 * MIB) /* GGUF */
#define LIMIT_PICKLE_BYTES (128 * MIB)
#define LIMIT_PICKLE_STEPS ((uint64_t)12000000) /* values and references made, and then keys visited */
#define LIMIT_GRAPH_NODES ((uint64_t)1000000)   /* ONNX */
#define LIMIT_METADATA_BYTES (2 * GIB)          /* in memory, of a source with its variants, base and views */
#define LIMIT_PASSED_METADATA_BYTES (8 * MIB)   /* that a dense file takes over from its source */
#define LIMIT_TENSORS ((uint64_t)1000000)
#define LIMIT_RANK 8
#define LIMIT_NAME_BYTES 16384
#define LIMIT_SHARDS 10000
#define LIMIT_FOLDER_ENTRIES 100000
#define LIMIT_VARIANTS 4096
#define LIMIT_COMPONENTS 256
#define LIMIT_ELEMENTS ((uint64_t)1 << 44) /* of one tensor, and of one axis */
#define LIMIT_WORKING_BYTES GIB            /* to decode one page */
#define LIMIT_ZSTD_WINDOW_LOG 27
#define LIMIT_ZSTD_FRAMES (1 << 22)
/* A file may inflate to LIMIT_ZSTD_RATIO times its size, and all together to this much more. */
#define LIMIT_ZSTD_FREE_BYTES (64 * MIB)
#define LIMIT_ZSTD_RATIO 256
/* A model may claim this many weights, plus LIMIT_WEIGHTS_PER_BYTE for each byte that stores them. */
#define LIMIT_FREE_WEIGHTS ((uint64_t)1 << 24)
#define LIMIT_WEIGHTS_PER_BYTE 256
