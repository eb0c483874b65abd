/* Protobuf's wire format, walked in place. protobuf-c and nanopb would read a message's gigabytes of weights. */
#pragma once

#include "io/cursor.h"

typedef enum { WIRE_VARINT, WIRE_8_BYTES, WIRE_BYTES, WIRE_4_BYTES = 5 } WireType;

/* A place among the fields of a message. Positions are the cursor's. */
typedef struct {
    uint64_t next, limit; /* where the next field starts, and where the message ends */
    uint64_t number, type;
    uint64_t value; /* the number, or for WIRE_BYTES where the bytes start; they end at `next` */
} ProtobufField;

/* Returns the place before the first field of the message inside `field`, which must have WIRE_BYTES. */
static inline ProtobufField protobuf_inside(const ProtobufField *field)
{
    return (ProtobufField){.next = field->value, .limit = field->next};
}

/* Moves to the next field. Returns false at the end, and once the cursor has failed. */
bool protobuf_next(Cursor *cursor, ProtobufField *field);
/* Whether the field has that number and type. The right number with another type fails the cursor. */
bool protobuf_is(Cursor *cursor, const ProtobufField *field, uint64_t number, WireType type);
/* Reads a WIRE_BYTES field of up to LIMIT_NAME_BYTES as text. On failure the result is empty. */
const char *protobuf_text(Cursor *cursor, const ProtobufField *field, Arena *arena);

/* A place among the numbers of a repeated field, which may be packed, or not, or both. */
typedef struct {
    ProtobufField field;
    uint64_t number;
    WireType type;
    uint64_t packed_at; /* the position of the next number, while a packed field has more */
} ProtobufNumbers;

static inline ProtobufNumbers protobuf_numbers(ProtobufField message, uint64_t number, WireType type)
{
    return (ProtobufNumbers){.field = message, .number = number, .type = type, .packed_at = UINT64_MAX};
}

bool protobuf_next_number(Cursor *cursor, ProtobufNumbers *numbers, uint64_t *value);
