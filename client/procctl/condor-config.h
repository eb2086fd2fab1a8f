/* The lines by which procctl switch sets PROCD. Functions return exit statuses, having complained.
 */
#pragma once

#include "condor.h"

/* The file that the setting goes into, for the caller to free; or NULL, having complained. */
char *config_choose_file(const struct condor *condor);
int config_add(const char *path, const char *program);
/* Takes the lines out, and removes a file that has nothing else. *ret_program is what they named,
 * for the caller to free, or NULL if there were none. */
int config_remove(const char *path, char **ret_program);
/* These fail, and change nothing, if it is plain that the two above would have no effect. */
int config_may_add(const struct condor *condor, const char *path);
int config_may_remove(const struct condor *condor, const char *path);
/* Whether the files give PROCD this value, or with NULL that of condor_procd. */
bool config_names(const struct condor *condor, const char *program);
/* Fails unless they do. */
int config_check(const struct condor *condor, const char *program);
/* Has the master read the files again, and waits until it has. */
int config_reload(const struct condor *condor);
