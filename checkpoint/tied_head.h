/* Models whose output head is tied to their token embedding: what the two are called, and what a config says of them.
 */
#pragma once

#include "tensor/model.h"

/* What "tie_word_embeddings" says, at the top of a config and in its text_config. */
typedef enum { TIE_UNSTATED, TIE_TIED, TIE_UNTIED, TIE_CONTRADICTED } StatedTie;
StatedTie tied_head_stated(const json_t *config);
/* Tells whether the config ties the two, or is silent and the model type is known to tie them by default. A config that
 * contradicts itself does not tie them, since keeping a head loses nothing. */
bool tied_head_is_configured(const json_t *config);
/* The name of the head of a decoder whose embedding has that name, or NULL. Such a model can be untied. */
const char *tied_head_name(const char *embedding, const json_t *config);

/* If the tensor is a head that a runtime saved although the model ties it, its embedding; otherwise NULL. */
const Tensor *tied_head_embedding(const Model *model, const Tensor *tensor);
/* Decodes both until they differ, so a true copy is read whole. */
bool tied_head_is_copy(const Tensor *head, const Tensor *embedding, bool *is_copy, Error *err);
/* Tells whether a sample of the two differs no more than two quantizations of one table would. */
bool tied_head_is_alike(const Tensor *head, const Tensor *embedding, bool *is_alike, Error *err);
/* States the tie at the top of the config and in its text_config. A model that is not tied loads its head. */
bool tied_head_set_tied(json_t *config, bool is_tied, Error *err);
