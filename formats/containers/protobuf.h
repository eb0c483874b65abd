/* Protobuf's wire format, walked in place. protobuf-c and nanopb would read a message's gigabytes of weights. */
#pragma once

#include "io/cursor.h"

typedef enum { WIRE_VARINT, WIRE_8_BYTES, WIRE_BYTES, WIRE_4_BYTES = 5 } WireType;

/* A place among the fields of a message. Positions are the cursor's. */
typedef struct {
    uint64_t next, limit;
    uint64_t number, type;
    uint64_t value; /* or for WIRE_BYTES where they start; they end at `next` */
} Field;

/* Before the first field of the message that is in this one, which must have WIRE_BYTES. */
static inline Field protobuf_inside(const Field *field)
{
    return (Field){field->value, field->next};
}

/* Moves to the next field. False at the end, and once the cursor has failed. */
bool protobuf_next(Cursor *cursor, Field *field);
/* Whether it has that number. If so, another type fails. */
bool protobuf_is(Cursor *cursor, const Field *field, uint64_t number, WireType type);
/* Of WIRE_BYTES, up to LIMIT_NAME_BYTES. On failure it is empty. */
const char *protobuf_text(Cursor *cursor, const Field *field, Arena *arena);

/* A place among the numbers of a repeated field, which may be packed, or not, or both. */
typedef struct {
    Field field;
    uint64_t number;
    WireType type;
    uint64_t packed_at; /* in the field, while it has more */
} Numbers;

static inline Numbers protobuf_numbers(Field message, uint64_t number, WireType type)
{
    return (Numbers){message, number, type, UINT64_MAX};
}

bool protobuf_next_number(Cursor *cursor, Numbers *numbers, uint64_t *value);
