/* The scriptable job: what its interpreter (job.c) and its actions (job-actions.c) share. */
#pragma once

/* No script, and no process that one starts, runs longer than this. */
#define JOB_SECONDS_MAX 120

typedef struct Action {
    const char *name;
    int arguments;
    /* Returns a result, or -1 with errno set. */
    long (*run)(char **arguments);
} Action;

const Action *action_find(const char *name);
long job_number(const char *text);
void job_sweep(void);
long job_open_pipes(char **arguments);
long job_request(char **arguments);
