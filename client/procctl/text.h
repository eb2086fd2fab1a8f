/* Keeps text that a job chose from being taken for anything but text. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

/*
 * A copy, for the caller to free, that is safe on one line of a terminal: whatever the locale
 * cannot print, and whatever is invisible or reorders text, is written as \n, \t or \xNN.
 */
char *text_escape(const char *text);

/* The same, with spaces written as \x20, so that the copy is one word. */
char *text_escape_word(const char *text);

/* Writes the inside of a quoted Prometheus label value. */
void text_print_label(FILE *stream, const char *text);

/* Writes escaped words from the given column on, in lines of a width that keep that indent. */
void text_print_wrapped(FILE *stream, const char *text, int indent, int width);

/* How many cells of a terminal escaped text takes. */
size_t text_width(const char *text);

/* Cuts escaped text that is wider than width, and marks the cut. May move the text. */
char *text_shorten(char *text, size_t width);

/* Whether the locale can show more than ASCII. */
bool text_is_unicode(void);
