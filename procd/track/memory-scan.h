/* Keeps families' memory figures true while nobody waits, within a share of one core. */
#pragma once

#include "procd/track/monitor.h"

void memory_scan_init(Monitor *monitor);
void memory_scan_deinit(Monitor *monitor);
void memory_scan_tick(Monitor *monitor);
