/* single/{fp16,fp32,bf16}/NAME.safetensors: a model, or each component of a pipeline, as one dense file. */
#pragma once

#include "fs/tree/node.h"

/* Adds nothing if there is no file to offer. The manifest then says why. */
bool single_view_add(Node *parent, const Model *model, Error *err);
