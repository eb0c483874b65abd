/* Formulas that restore a layout which several writers take apart in the same way. Each argument is the formula of a
 * tensor. docs/architecture.md describes the language. */
#pragma once

/* Latent attention's kv_b_proj, from its keys [heads, rank, width] and its values [heads, width, rank]. */
#define LATENT_KEYS_AND_VALUES(keys, values) "flatten(join(1, transpose(" keys "), " values "))"

/* The gate and up projections of stacked experts, each [experts, width, ...], as one: all of gate's rows first, or the
 * rows of both in turn. */
#define GATE_THEN_UP(gate, up) "join(1, " gate ", " up ")"
#define GATE_AND_UP_IN_TURN(gate, up) "weave(1, size(" gate ", 1), " gate ", " up ")"
