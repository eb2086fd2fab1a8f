/* Standard output: its width and its colours. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

enum emphasis {
    EMPHASIS_NONE,
    EMPHASIS_STRONG,
    EMPHASIS_WARNING,
    EMPHASIS_ALARM,
};

enum color_choice {
    COLOR_AUTO,
    COLOR_ALWAYS,
    COLOR_NEVER,
};

void output_choose_color(enum color_choice choice);
bool output_has_color(void);

/* The terminal's width, or 0 if the output goes elsewhere and no line may be cut. */
size_t output_width(void);

/* Prints text that is already escaped. */
void output_print(const char *text, enum emphasis emphasis);
