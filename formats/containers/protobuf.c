#include "formats/containers/protobuf.h"

#include <inttypes.h>

#include "base/limits.h"

/* A varint has seven bits in each byte, the lowest first, with the top bit set on all but the last. */
static uint64_t read_varint(Cursor *cursor)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint8_t byte = cursor_u8(cursor);
        value |= (uint64_t)(byte & 127) << shift;
        if (byte < 128)
            return value;
    }
    return cursor_reject(cursor, ERROR_DAMAGED, "a number before byte %" PRIu64 " has more than ten bytes",
                         cursor->position);
}

static uint64_t read_number(Cursor *cursor, uint64_t type)
{
    if (type == WIRE_8_BYTES)
        return cursor_u64(cursor);
    if (type == WIRE_4_BYTES)
        return cursor_u32(cursor);
    return read_varint(cursor);
}

static bool check_end(Cursor *cursor, uint64_t end, uint64_t limit)
{
    if (cursor->failed)
        return false;
    if (end > limit)
        return cursor_reject(cursor, ERROR_DAMAGED,
                             "truncated or damaged: a field ends at byte %" PRIu64 ", and what holds it at %" PRIu64,
                             end, limit);
    return true;
}

bool protobuf_next(Cursor *cursor, ProtobufField *field)
{
    if (cursor->failed || field->next == field->limit)
        return false;
    cursor->position = field->next;
    const uint64_t tag = read_varint(cursor);
    field->number = tag >> 3;
    field->type = tag & 7;
    if (!field->number || (field->type > WIRE_BYTES && field->type != WIRE_4_BYTES))
        return cursor_reject(cursor, ERROR_DAMAGED,
                             "byte %" PRIu64 " begins no protobuf field: it has the number %" PRIu64
                             " and the type %" PRIu64,
                             field->next, field->number, field->type);
    const uint64_t number = read_number(cursor, field->type);
    if (field->type == WIRE_BYTES) {
        field->value = cursor->position;
        field->next = size_add(cursor->position, number);
    } else {
        field->value = number;
        field->next = cursor->position;
    }
    return check_end(cursor, field->next, field->limit);
}

bool protobuf_is(Cursor *cursor, const ProtobufField *field, uint64_t number, WireType type)
{
    if (field->number != number)
        return false;
    if (field->type != type)
        return cursor_reject(cursor, ERROR_DAMAGED,
                             "field %" PRIu64 ", before byte %" PRIu64 ", has the wire type %" PRIu64 "; expected %d",
                             number, field->next, field->type, type);
    return true;
}

const char *protobuf_text(Cursor *cursor, const ProtobufField *field, Arena *arena)
{
    if (field->next - field->value > LIMIT_NAME_BYTES)
        cursor_mark_failed(cursor, ERROR_LIMIT, "a name is past the limit of %d bytes", LIMIT_NAME_BYTES);
    cursor->position = field->value;
    const char *text = cursor_text(cursor, field->next - field->value, arena);
    return text ? text : "";
}

bool protobuf_next_number(Cursor *cursor, ProtobufNumbers *numbers, uint64_t *value)
{
    ProtobufField *field = &numbers->field;
    while (numbers->packed_at >= field->next) {
        numbers->packed_at = UINT64_MAX;
        if (!protobuf_next(cursor, field))
            return false;
        if (field->number == numbers->number && field->type == WIRE_BYTES) {
            numbers->packed_at = field->value;
        } else if (protobuf_is(cursor, field, numbers->number, numbers->type)) {
            *value = field->value;
            return true;
        }
    }
    cursor->position = numbers->packed_at;
    *value = read_number(cursor, numbers->type);
    numbers->packed_at = cursor->position;
    return check_end(cursor, cursor->position, field->next);
}
