/* Gives each matrix of a model its layout: the one that the user stated, or else the one that its bytes show. */
#pragma once

#include "formats/layouts/symmetric/matrix.h"
#include "tensor/model.h"

/* `matrices` is a list of SymmetricMatrix, which gets sorted. Fills Model.layouts, and warns of each layout not stated.
 */
bool settle_layouts(Model *model, LayoutFamily family, List *matrices, Error *err);
