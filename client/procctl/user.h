/* Names of user ids, from an account service that may itself be what is wrong with the node. */
#pragma once

#include <stdint.h>

/* The login name, or the number if there is none to be had within a second. Never freed. */
const char *user_name(int64_t uid);
/* The id of a login name, or -1 likewise. */
int64_t user_id(const char *name);
