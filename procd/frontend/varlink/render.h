/* The types of the interface, as JSON. Unknown values are left out. */
#pragma once

#include "procd/frontend/varlink/connection.h"
#include "procd/model/job.h"

/* Whatever the bytes are, a string: if they are not UTF-8, those above ASCII are written \xNN. */
json_t *render_text(const char *text);
json_t *render_limit(const char *limit, int64_t maximum);
json_t *render_usage(const Usage *usage);
json_t *render_oom(const Oom *oom);
/* The call decides whether the parent is shown. brief is for lists. */
json_t *render_family(const Call *call, const Family *family, bool brief);
json_t *render_process(const Call *call, const Process *process);
json_t *render_series(const JobInfo *job);
const char *tracking_name(Tracking tracking);

/* These leave out NULL and UNKNOWN. */
void put_json(json_t *object, const char *key, json_t *value);
void put_text(json_t *object, const char *key, const char *text);
void put_number(json_t *object, const char *key, int64_t number);
/* As an exit code or a signal. */
void put_wait_status(json_t *object, const char *code_key, const char *signal_key, int64_t status);
void put_tracking_reason(json_t *object, const Service *service, const Family *family);
