/* checkpoint/{fp16,fp32,bf16}/: a planned checkpoint as safetensors shards, their index, a config and side files. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "fs/tree/node.h"

bool checkpoint_view_add(Node *parent, const Model *model, Error *err);
