/* What the fuzz targets share. Each also checks what callers of its parser rely on. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition))

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline _Noreturn void fuzz_fail(const char *condition)
{
    (void)fprintf(stderr, "not true: %s\n", condition);
    abort();
}

/* The input with a NUL after it, in a block of just that size, so that ASan sees an overrun. */
static inline char *fuzz_text(const uint8_t *data, size_t size)
{
    char *text = malloc(size + 1);

    REQUIRE(text);
    memcpy(text, data, size);
    text[size] = '\0';
    return text;
}
