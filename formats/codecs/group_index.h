/* The group of each column. Activation ordering scatters a group's columns, and stores the result as g_idx. */
#pragma once

#include "tensor/array.h"

typedef struct {
    uint64_t columns, groups;
    uint64_t group_columns; /* where nothing is stored, column c is in group c / group_columns */
    Array stored;           /* optional: I32 [columns] */
    bool may_be_unfilled;   /* if set, a -1 anywhere means that nothing is stored */
} GroupIndex;

/* The size of what group_index_read() writes. */
uint64_t group_index_bytes(const GroupIndex *index);
/* Writes the checked groups, padded with zeros to a multiple of 8 columns. */
bool group_index_read(const GroupIndex *index, int32_t *groups, Error *err);
