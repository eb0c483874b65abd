#include "formats/codecs/group_index.h"

enum { COLUMN_MULTIPLE = 8, UNFILLED = -1 };

uint64_t group_index_bytes(const GroupIndex *index)
{
    return size_mul(round_up(index->columns, COLUMN_MULTIPLE), sizeof(uint32_t));
}

static bool is_unfilled(const int32_t *groups, uint64_t columns)
{
    for (uint64_t column = 0; column < columns; column++) {
        if (groups[column] == UNFILLED)
            return true;
    }
    return false;
}

bool group_index_read(const GroupIndex *index, int32_t *groups, Error *err)
{
    bool is_stored = index->stored.span.source;
    if (is_stored && !span_read(index->stored.span, 0, groups, index->columns * sizeof *groups, err))
        return false;
    if (is_stored && index->may_be_unfilled && is_unfilled(groups, index->columns))
        is_stored = false;

    for (uint64_t column = 0; column < index->columns; column++) {
        if (!is_stored)
            groups[column] = (int32_t)(column / index->group_columns);
        else if (groups[column] < 0 || (uint64_t)groups[column] >= index->groups)
            return array_fail(&index->stored, err, "element %" PRIu64 " is %d; expected a group from 0 to %" PRIu64,
                              column, groups[column], index->groups - 1);
    }
    for (uint64_t column = index->columns; column % COLUMN_MULTIPLE; column++)
        groups[column] = 0;
    return true;
}
