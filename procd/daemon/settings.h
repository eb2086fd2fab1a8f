/* The command line, the environment and procd.conf, gathered into one structure. */
#pragma once

#include <stdio.h>

#include "procd/base/settings.h"

/* On failure *error is a message for the caller to free. Call settings_deinit either way. EINVAL is
 * a bad command line. EBADMSG is a fault in the environment or the file, whose other settings are
 * loaded all the same. */
int settings_load(Settings *settings, int argc, char **argv, char **error);
/* Writes a copy of the settings in force. */
int settings_save(const Settings *settings, const char *path);
/* Replaces the settings with that copy. Returns false if there is none that can be trusted. */
bool settings_restore(Settings *settings, const char *path);
/* Returns "SOURCE: NAME = VALUE", for the caller to free. */
char *settings_describe(const Settings *settings, const char *name);
/* Takes --NAME=VALUE, or --NAME and the next argument. Returns how many further ones it used. */
int settings_take_flag(Settings *settings, const char *flag, const char *next, char **error);
void settings_deinit(Settings *settings);
void settings_print(const Settings *settings, FILE *out);
void settings_print_help(FILE *out);
