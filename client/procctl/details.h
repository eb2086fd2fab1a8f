/* The page about one family that show prints and top opens. */
#pragma once

#include <procd/procd.h>
#include <stdio.h>

/* Writes plain, escaped lines. A width of 0 leaves every line whole. */
void details_print(FILE *stream, const procd_family *family, const procd_reply *processes,
                   size_t width);
void details_print_sparklines(FILE *stream, const procd_series *series, int indent, size_t width);
