/* The command line: HTCondor's options, read as its own procd reads them, and ours. */
#pragma once

#include "procd/daemon/settings.h"

int options_parse(Settings *settings, int argc, char **argv, char **error);
void options_print_help(FILE *out);
