/* Joins a model with its base, a second model that base=PATH names and that supplies what the first lacks. */
#pragma once

#include "tensor/model.h"

/* Sets model->base to `base`, or to the component of it that the model overlays. */
bool overlay_choose_base(Model *model, const Model *base, Error *err);
/* Adds the base's other tensors to the model and to its checkpoint. Fails if a shape disagrees. */
bool overlay_fill(Model *model, Error *err);
