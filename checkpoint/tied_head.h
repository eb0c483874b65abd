/* An output head that a runtime saved although the model ties it to the embedding. */
#pragma once

#include "tensor/model.h"

/* If the tensor is such a head, its embedding; otherwise NULL. */
const Tensor *tied_head_embedding(const Model *model, const Tensor *tensor);
/* Decodes both until they differ, so a true copy is read whole. */
bool tied_head_is_copy(const Tensor *head, const Tensor *embedding, bool *is_copy, Error *err);
/* Has the config's model load the head. */
bool tied_head_untie(json_t *config, Error *err);
