#include "formats/codecs/group_index.h"

uint64_t group_index_bytes(const GroupIndex *index)
{
    return size_mul(round_up(index->columns, 8), sizeof(uint32_t));
}

bool group_index_read(const GroupIndex *index, int32_t *groups, Error *err)
{
    bool is_stored = index->stored.span.source;
    if (is_stored && !span_read(index->stored.span, 0, groups, index->columns * sizeof *groups, err))
        return false;
    for (uint64_t column = 0; is_stored && index->may_be_unfilled && column < index->columns; column++)
        is_stored = groups[column] != -1;

    for (uint64_t column = 0; column < index->columns; column++) {
        if (!is_stored)
            groups[column] = (int32_t)(column / index->group_columns);
        else if (groups[column] < 0 || (uint64_t)groups[column] >= index->groups)
            return array_fail(&index->stored, err, "element %" PRIu64 " is %d; expected a group from 0 to %" PRIu64,
                              column, groups[column], index->groups - 1);
    }
    for (uint64_t column = index->columns; column % 8; column++)
        groups[column] = 0;
    return true;
}
