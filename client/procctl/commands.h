/* The commands. Each returns an exit status, having complained if that is not 0. */
#pragma once

#include "connection.h"
#include "options.h"

typedef int command_function(struct connection *connection, const struct options *options);

command_function command_list, command_history, command_which;
command_function command_tree;
command_function command_jobs;
command_function command_show, command_series, command_plot;
command_function command_top;
command_function command_watch;
command_function command_kill, command_signal, command_suspend, command_continue;
command_function command_limit, command_register, command_unregister;
command_function command_run;
command_function command_metrics;
command_function command_doctor;
command_function command_observe, command_compare, command_switch, command_upgrade;
