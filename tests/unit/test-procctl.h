/* The parts of procctl's unit tests. */
#pragma once

#include <check.h>

TCase *values_case(void);
