#include "formats/containers/onnx.h"

#include <string.h>

#include "formats/containers/onnx_tensor.h"

/* Field numbers. */
enum { MODEL_GRAPH = 7 };
enum { GRAPH_NODE = 1, GRAPH_INITIALIZER = 5, GRAPH_SPARSE_INITIALIZER = 15 };
enum { NODE_INPUT = 1, NODE_OUTPUT, NODE_NAME, NODE_OPERATOR, NODE_ATTRIBUTE, NODE_DOMAIN = 7 };
enum { ATTRIBUTE_NAME = 1, ATTRIBUTE_INTEGER = 3, ATTRIBUTE_GRAPH = 6, ATTRIBUTE_GRAPHS = 11 };

typedef struct {
    OnnxFile file;
    OnnxGraph *graph;
} Reader;

// NOLINTBEGIN(misc-no-recursion): graphs nest, to a limit
static bool read_graph(Reader *reader, Field field, unsigned depth);

static bool read_attribute(Reader *reader, Field field, OnnxNode *node, unsigned depth)
{
    Cursor *cursor = reader->file.cursor;
    Arena *arena = reader->file.arena;
    OnnxAttribute attribute = {""};
    while (protobuf_next(cursor, &field)) {
        if (protobuf_is(cursor, &field, ATTRIBUTE_NAME, WIRE_BYTES)) {
            attribute.name = protobuf_text(cursor, &field, arena);
        } else if (protobuf_is(cursor, &field, ATTRIBUTE_INTEGER, WIRE_VARINT)) {
            attribute.value = (int64_t)field.value;
        } else if ((protobuf_is(cursor, &field, ATTRIBUTE_GRAPH, WIRE_BYTES) ||
                    protobuf_is(cursor, &field, ATTRIBUTE_GRAPHS, WIRE_BYTES)) &&
                   !read_graph(reader, protobuf_inside(&field), depth + 1)) {
            return false;
        }
    }
    return !cursor->failed && list_push(&node->attributes, arena,
                                        arena_copy(arena, &attribute, sizeof attribute, cursor->err), cursor->err);
}

static bool read_node(Reader *reader, Field field, unsigned depth)
{
    Cursor *cursor = reader->file.cursor;
    Arena *arena = reader->file.arena;
    if (reader->graph->nodes.count == LIMIT_GRAPH_NODES)
        return cursor_reject(cursor, ERROR_LIMIT, "its graph is past the limit of %" PRIu64 " nodes",
                             LIMIT_GRAPH_NODES);
    OnnxNode *node = arena_copy(arena, &(OnnxNode){"", "", "", ""}, sizeof *node, cursor->err);
    if (!list_push(&reader->graph->nodes, arena, node, cursor->err))
        return false;
    const char **const texts[] = {[NODE_OUTPUT] = &node->output,
                                  [NODE_NAME] = &node->name,
                                  [NODE_OPERATOR] = &node->op_type,
                                  [NODE_DOMAIN] = &node->domain};
    while (protobuf_next(cursor, &field)) {
        const char **text = field.number < COUNT_OF(texts) ? texts[field.number] : NULL;
        if (text && !**text && protobuf_is(cursor, &field, field.number, WIRE_BYTES))
            *text = protobuf_text(cursor, &field, arena);
        if ((protobuf_is(cursor, &field, NODE_INPUT, WIRE_BYTES) &&
             !list_push(&node->inputs, arena, protobuf_text(cursor, &field, arena), cursor->err)) ||
            (protobuf_is(cursor, &field, NODE_ATTRIBUTE, WIRE_BYTES) &&
             !read_attribute(reader, protobuf_inside(&field), node, depth)))
            return false;
    }
    return !cursor->failed;
}

static bool read_graph(Reader *reader, Field field, unsigned depth)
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

bool onnx_read(OnnxGraph *graph, const Folder *folder, const char *file, Arena *arena, Error *err)
{
    const Source *source = folder_source(folder, file, CONTENT_PARSED, arena, err);
    if (!source)
        return false;
    AUTO_CURSOR Cursor cursor = {.span = {source, 0, source->size}, .err = err};
    Reader reader = {{&cursor, folder, file, arena}, graph};
    *graph = (OnnxGraph){0};
    const uint8_t first = source->size ? cursor_u8(&cursor) : 0;
    if (first != 8)
        return cursor_reject(&cursor, ERROR_DAMAGED, "not an ONNX file: it starts with the byte %02x; expected 08",
                             first);
    bool has_graph = false;
    for (Field field = {0, source->size}; protobuf_next(&cursor, &field);) {
        const bool is_graph = protobuf_is(&cursor, &field, MODEL_GRAPH, WIRE_BYTES);
        if (is_graph && !read_graph(&reader, protobuf_inside(&field), 0))
            return false;
        has_graph |= is_graph;
    }
    return !cursor.failed &&
           (has_graph || cursor_reject(&cursor, ERROR_DAMAGED, "truncated, or not an ONNX file: it has no graph"));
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
