#pragma once

#include "checkpoint/checkpoint.h"

Translate uqff_translate;
