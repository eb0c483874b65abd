/* Standard output: tables, figures for people, and JSON. Text from a model is made printable here. */
#pragma once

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

/* Pass `figure_bytes(n).text` straight to a call. */
typedef struct {
    char text[32];
} Figure;
Figure figure_bytes(uint64_t bytes); /* 1.25 GB */
Figure figure_count(uint64_t count); /* 1,250,000 */
Figure figure_printf(const char *format, ...) PRINTF_LIKE(1);

/* NULL counts as an allocation that failed. */
bool output_json(const json_t *value, Error *err);
