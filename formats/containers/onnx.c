#include "formats/containers/onnx.h"

#include <string.h>

#include "formats/containers/onnx_tensor.h"

/* These are the field numbers of onnx.proto. */
enum { MODEL_PRODUCER = 2, MODEL_GRAPH = 7, MODEL_FUNCTION = 25 };
enum { FUNCTION_NODE = 7 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OPERATOR, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum {
    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_INTEGER = 3,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_TENSORS = 10,
    ATTRIBUTE_GRAPHS,
    ATTRIBUTE_SPARSE_TENSOR = 22,
    ATTRIBUTE_SPARSE_TENSORS,
};

/* A model starts with the tag of its first field, ir_version. */
enum { FIRST_BYTE = 0x08 };

typedef struct {
    OnnxFile file;
    OnnxGraph *graph;
    bool is_in_function;
} Reader;

static bool read_constant(Reader *reader, ProtobufField field, OnnxNode *node)
{
    Arena *arena = reader->file.arena;
    Error *err = reader->file.cursor->err;
    if (reader->graph->constants.count == LIMIT_GRAPH_NODES)
        return cursor_reject(reader->file.cursor, ERROR_LIMIT, "its graph is past the limit of %" PRIu64 " constants",
                             LIMIT_GRAPH_NODES);
    const OnnxConstant constant = {
        .array = onnx_read_tensor(&reader->file, field),
        .node = node,
        .is_graph_value = !reader->is_in_function,
    };
    if (!constant.array)
        return false;
    return list_push(&reader->graph->constants, arena, arena_copy(arena, &constant, sizeof constant, err), err);
}

static bool is_unread_data(const ProtobufField *field)
{
    return field->number == ATTRIBUTE_STRING || field->number == ATTRIBUTE_FLOATS ||
           field->number == ATTRIBUTE_SPARSE_TENSOR || field->number == ATTRIBUTE_SPARSE_TENSORS;
}

// NOLINTBEGIN(misc-no-recursion): graphs nest, to a limit
static bool read_graph(Reader *reader, ProtobufField field, unsigned depth);

static bool read_attribute(Reader *reader, ProtobufField field, OnnxNode *node, unsigned depth)
{
    Cursor *cursor = reader->file.cursor;
    Arena *arena = reader->file.arena;
    OnnxAttribute attribute = {.name = ""};
    for (uint64_t start = field.next; protobuf_next(cursor, &field); start = field.next) {
        if (protobuf_is(cursor, &field, ATTRIBUTE_NAME, WIRE_BYTES)) {
            attribute.name = protobuf_text(cursor, &field, arena);
        } else if (protobuf_is(cursor, &field, ATTRIBUTE_INTEGER, WIRE_VARINT)) {
            attribute.value = (int64_t)field.value;
        } else if (is_unread_data(&field)) {
            node->unread_bytes += field.next - start;
        } else if (protobuf_is(cursor, &field, ATTRIBUTE_TENSOR, WIRE_BYTES) ||
                   protobuf_is(cursor, &field, ATTRIBUTE_TENSORS, WIRE_BYTES)) {
            if (!read_constant(reader, protobuf_inside(&field), node))
                return false;
        } else if (protobuf_is(cursor, &field, ATTRIBUTE_GRAPH, WIRE_BYTES) ||
                   protobuf_is(cursor, &field, ATTRIBUTE_GRAPHS, WIRE_BYTES)) {
            if (!read_graph(reader, protobuf_inside(&field), depth + 1))
                return false;
        }
    }
    if (cursor->failed)
        return false;
    const OnnxAttribute *kept = arena_copy(arena, &attribute, sizeof attribute, cursor->err);
    return list_push(&node->attributes, arena, kept, cursor->err);
}

/* Returns the member of the node that holds the field with that number, or NULL if that is no single text. */
static const char **text_member(OnnxNode *node, uint64_t number)
{
    switch (number) {
    case NODE_OUTPUT:
        return &node->output;
    case NODE_NAME:
        return &node->name;
    case NODE_OPERATOR:
        return &node->op_type;
    case NODE_DOMAIN:
        return &node->domain;
    default:
        return NULL;
    }
}

static bool read_node(Reader *reader, ProtobufField field, unsigned depth)
{
    Cursor *cursor = reader->file.cursor;
    Arena *arena = reader->file.arena;
    List *nodes = reader->is_in_function ? &reader->graph->function_nodes : &reader->graph->nodes;
    if (nodes->count == LIMIT_GRAPH_NODES)
        return cursor_reject(cursor, ERROR_LIMIT, "its graph is past the limit of %" PRIu64 " nodes",
                             LIMIT_GRAPH_NODES);
    const OnnxNode empty = {.name = "", .op_type = "", .domain = "", .output = ""};
    OnnxNode *node = arena_copy(arena, &empty, sizeof empty, cursor->err);
    if (!node || !list_push(nodes, arena, node, cursor->err))
        return false;
    while (protobuf_next(cursor, &field)) {
        /* Of a repeated text, the first that is not empty counts. */
        const char **text = text_member(node, field.number);
        if (text && !**text && protobuf_is(cursor, &field, field.number, WIRE_BYTES))
            *text = protobuf_text(cursor, &field, arena);
        if (protobuf_is(cursor, &field, NODE_INPUT, WIRE_BYTES)) {
            const char *input = protobuf_text(cursor, &field, arena);
            if (!list_push(&node->inputs, arena, input, cursor->err))
                return false;
        } else if (protobuf_is(cursor, &field, NODE_ATTRIBUTE, WIRE_BYTES)) {
            if (!read_attribute(reader, protobuf_inside(&field), node, depth))
                return false;
        }
    }
    return !cursor->failed;
}

static bool read_graph(Reader *reader, ProtobufField field, unsigned depth)
{
    Cursor *cursor = reader->file.cursor;
    if (depth > LIMIT_NESTING)
        return cursor_reject(cursor, ERROR_LIMIT, "its graphs are past the limit of %d deep", LIMIT_NESTING);
    while (protobuf_next(cursor, &field)) {
        if (field.number == GRAPH_SPARSE_INITIALIZER)
            return cursor_reject(cursor, ERROR_UNSUPPORTED, "it has a sparse initializer, which qfs does not read");
        if (protobuf_is(cursor, &field, GRAPH_NODE, WIRE_BYTES) && !read_node(reader, protobuf_inside(&field), depth))
            return false;
        if (!protobuf_is(cursor, &field, GRAPH_INITIALIZER, WIRE_BYTES))
            continue;
        Array *array = onnx_read_tensor(&reader->file, protobuf_inside(&field));
        if (!array || !store_add(&reader->graph->store, array, reader->file.arena, cursor->err))
            return false;
    }
    return !cursor->failed;
}
// NOLINTEND(misc-no-recursion)

static bool read_function(Reader *reader, ProtobufField field)
{
    Cursor *cursor = reader->file.cursor;
    reader->is_in_function = true;
    while (protobuf_next(cursor, &field)) {
        if (protobuf_is(cursor, &field, FUNCTION_NODE, WIRE_BYTES) && !read_node(reader, protobuf_inside(&field), 0))
            return false;
    }
    reader->is_in_function = false;
    return !cursor->failed;
}

static bool store_constant(OnnxGraph *graph, OnnxConstant *constant, Arena *arena, Error *err)
{
    OnnxNode *node = constant->node;
    if (strcmp(node->op_type, "Constant"))
        constant->is_graph_value = false;
    const char *name = constant->is_graph_value ? node->output : arena_printf(arena, err, "%s.attribute", node->output);
    if (name && store_find(&graph->store, name, ""))
        name = arena_printf(arena, err, "%s#%zu", name, graph->store.arrays.count);
    if (!name)
        return false;
    constant->array->name = name;
    node->value = constant->is_graph_value ? constant->array : NULL;
    return store_add(&graph->store, constant->array, arena, err);
}

/* The two branches of an If may use one name for different constants. Nodes are in the order of their execution, so
 * an input means the last constant of that name. */
static bool link_constants(const OnnxGraph *graph, Arena *arena, Error *err)
{
    AUTO_ARENA Arena scratch = arena_within(arena);
    NameTable latest = {0};
    list_each (OnnxNode, node, &graph->nodes) {
        for (size_t i = 0; i < node->inputs.count; i++) {
            char *name = names_get(&latest, node->inputs.items[i]);
            if (name)
                node->inputs.items[i] = name;
        }
        if (node->value && !names_put(&latest, &scratch, node->output, node->value->name, err))
            return false;
    }
    return true;
}

static bool add_constants(OnnxGraph *graph, Arena *arena, Error *err)
{
    list_each (OnnxConstant, constant, &graph->constants) {
        if (!store_constant(graph, constant, arena, err))
            return false;
    }
    return link_constants(graph, arena, err);
}

bool onnx_read(OnnxGraph *graph, const Folder *folder, const char *file, Arena *arena, Error *err)
{
    const Source *source = folder_source(folder, file, CONTENT_PARSED, arena, err);
    if (!source)
        return false;
    AUTO_CURSOR Cursor cursor = {.span = {.source = source, .bytes = source->size}, .err = err};
    Reader reader = {.file = {.cursor = &cursor, .folder = folder, .name = file, .arena = arena}, .graph = graph};
    *graph = (OnnxGraph){.source = source, .producer = ""};
    const uint8_t first = source->size ? cursor_u8(&cursor) : 0;
    if (first != FIRST_BYTE)
        return cursor_reject(&cursor, ERROR_DAMAGED, "not an ONNX file: it starts with the byte %02x; expected 08",
                             first);
    bool has_graph = false;
    for (ProtobufField field = {.limit = source->size}; protobuf_next(&cursor, &field);) {
        if (protobuf_is(&cursor, &field, MODEL_GRAPH, WIRE_BYTES)) {
            if (!read_graph(&reader, protobuf_inside(&field), 0))
                return false;
            has_graph = true;
        }
        if (protobuf_is(&cursor, &field, MODEL_FUNCTION, WIRE_BYTES) &&
            !read_function(&reader, protobuf_inside(&field)))
            return false;
        if (protobuf_is(&cursor, &field, MODEL_PRODUCER, WIRE_BYTES))
            graph->producer = protobuf_text(&cursor, &field, arena);
    }
    if (cursor.failed)
        return false;
    if (!has_graph)
        return cursor_reject(&cursor, ERROR_DAMAGED, "truncated, or not an ONNX file: it has no graph");
    return add_constants(graph, arena, err);
}

bool onnx_has_input(const OnnxNode *node, size_t index)
{
    return index < node->inputs.count && *(const char *)node->inputs.items[index];
}

Array *onnx_input(const OnnxGraph *graph, const OnnxNode *node, size_t index)
{
    return onnx_has_input(node, index) ? store_find(&graph->store, node->inputs.items[index], "") : NULL;
}

int64_t onnx_attribute(const OnnxNode *node, const char *name, int64_t fallback)
{
    list_each (const OnnxAttribute, attribute, &node->attributes) {
        if (!strcmp(attribute->name, name))
            return attribute->value;
    }
    return fallback;
}
