/* Standard output: tables and JSON. Text from a model is made printable here. */
#pragma once

#include "base/figure.h"
#include "base/json.h"
#include "base/list.h"
#include "program/log.h"

typedef struct {
    Arena *arena;
    const char *alignment; /* 'l' or 'r' for each column */
    List rows;
    int *widths;
} Table;

/* Takes a text for each column. */
bool table_add(Table *table, const char *const *cells, Error *err);
#define TABLE_ADD(table, err, ...) table_add(table, (const char *const[]){__VA_ARGS__}, err)
void table_print(const Table *table);

/* NULL counts as an allocation that failed. */
bool output_json(const json_t *value, Error *err);
