/* Puts a pickled tensor of torchao's into a store, in the form that torchao gives it in safetensors.
 *
 * Each attribute of tensor T that is a plain tensor becomes the array T:attribute. Store.subclasses has the rest under
 * T:
 *
 *   {"_type": "Int8Tensor", "_shape": [8, 64], "_data": {"block_size": [1, 64]}, "_tensor_data_names": ["qdata"]}
 *
 * An attribute that is itself a subclass is such an object in "_data", and its arrays are T:attribute:inner. An enum is
 * {"_type": its class, "_data": its value}. What the classes mean is left to schemes/torchao.c. */
#pragma once

#include "formats/containers/pytorch_tensor.h"
#include "formats/containers/state_dict.h"

/* Adds the tensor. Its attributes go into `state->rest` too, so that a tensor inside a setting is accounted for. */
bool pytorch_add_subclass(const PytorchReader *reader, const char *name, const Subclass *subclass, StateDict *state);
