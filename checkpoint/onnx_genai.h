/* What the model builder of onnxruntime-genai wrote, as the original's checkpoint. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Fails without the original's config, and for a tensor that is missing, left over or of another shape. */
Translate onnx_genai_translate;
