/*
 * The usage figures, one row each. The daemon's Usage, its sums, its state file and its JSON, the
 * library's decoder and procctl's columns and metrics are all made from these rows. A new figure
 * needs a row and the code that measures it; a public one also needs a member at the end of
 * procd_usage and a field in the Varlink interface.
 *
 *   slot     its position in the state file, which never changes; take the next free number
 *   field    its member of Usage
 *   kind     how it combines over families and over time: see FigureKind in usage.c
 *   key      its field in JSON, and its member of procd_usage
 *   unit     COUNT, BYTES, DURATION (microseconds) or PERCENT (in Usage, CPU time per second)
 *   need     REQUIRED if JSON gives 0 while it is unknown, OPTIONAL if JSON leaves it out
 *   heading, column flags, metric, help: for procctl, as in struct column
 */
#pragma once

#include <stdint.h>

/* clang-format off */
#define ACTIVITY_FIGURES(X) \
    X(0, processes, GAUGE, processes, COUNT, REQUIRED, \
      "PROCS", 0, "processes", "living processes") \
    X(1, threads, GAUGE, threads, COUNT, REQUIRED, \
      "THREADS", 0, "threads", "their threads") \
    X(4, cpu_rate, UNSUMMED, cpu_percent, PERCENT, REQUIRED, \
      "%CPU", 0, NULL, "recent use of CPU; 100 is one core")

#define RESOURCE_FIGURES(X) \
    X(2, cpu_user, CPU_TIME, cpu_user_usec, DURATION, REQUIRED, \
      "UTIME", 0, "cpu_user_seconds_total", "CPU time in user mode") \
    X(3, cpu_system, CPU_TIME, cpu_system_usec, DURATION, REQUIRED, \
      "STIME", 0, "cpu_system_seconds_total", "CPU time in the kernel") \
    X(5, memory, GAUGE, memory_bytes, BYTES, REQUIRED, \
      "MEM", 0, "memory_bytes", "anonymous and shared memory") \
    X(6, memory_peak, PEAK, memory_peak_bytes, BYTES, REQUIRED, \
      "PEAK", COLUMN_SPARE, "memory_peak_bytes", "the most memory that it has used") \
    X(7, cache, GAUGE, cache_bytes, BYTES, OPTIONAL, \
      "CACHE", COLUMN_SPARE, "cache_bytes", "page cache") \
    X(8, swap, GAUGE, swap_bytes, BYTES, OPTIONAL, \
      "SWAP", 0, "swap_bytes", "swap space") \
    X(14, kernel_peak, UNSUMMED, kernel_peak_bytes, BYTES, OPTIONAL, \
      "KERNEL-PEAK", 0, "kernel_peak_bytes", "the cgroup's peak, with page cache") \
    X(13, instructions, COUNTER, instructions, COUNT, OPTIONAL, \
      "INSTRUCTIONS", 0, "instructions_total", "instructions executed") \
    X(15, io_read_bytes, COUNTER, io_read_bytes, BYTES, OPTIONAL, \
      "READ", 0, "io_read_bytes_total", "bytes read from block devices") \
    X(16, io_write_bytes, COUNTER, io_write_bytes, BYTES, OPTIONAL, \
      "WRITTEN", 0, "io_write_bytes_total", "bytes written to block devices") \
    X(17, io_reads, COUNTER, io_reads, COUNT, OPTIONAL, \
      "READS", 0, "io_reads_total", "reads from block devices") \
    X(18, io_writes, COUNTER, io_writes, COUNT, OPTIONAL, \
      "WRITES", 0, "io_writes_total", "writes to block devices") \
    X(20, oom_kills, COUNTER, oom_kills, COUNT, OPTIONAL, \
      "OOMS", 0, "oom_kills_total", "processes killed for lack of memory") \
    X(21, throttled, COUNTER, throttled_usec, DURATION, OPTIONAL, \
      "THROTTLED", 0, "throttled_seconds_total", "time held back by the CPU limit") \
    X(22, cpu_pressure, STALL_TIME, cpu_pressure_usec, DURATION, OPTIONAL, \
      "CPU-STALL", 0, "cpu_pressure_seconds_total", "time stalled for want of a CPU") \
    X(23, memory_pressure, STALL_TIME, memory_pressure_usec, DURATION, OPTIONAL, \
      "MEM-STALL", 0, "memory_pressure_seconds_total", "time stalled for want of memory") \
    X(24, io_pressure, STALL_TIME, io_pressure_usec, DURATION, OPTIONAL, \
      "IO-STALL", 0, "io_pressure_seconds_total", "time stalled on I/O") \
    X(25, forks, COUNTER, forks, COUNT, OPTIONAL, \
      "FORKS", 0, "forks_total", "processes that it has started") \
    X(26, blocked_processes, GAUGE, blocked_processes, COUNT, OPTIONAL, \
      "BLOCKED", 0, "blocked_processes", "processes in state D") \
    X(27, mapped_peak, PEAK, mapped_peak_bytes, BYTES, OPTIONAL, \
      "MAPPED-PEAK", 0, NULL, "the most of files that any one process was seen to map")

/* Only HTCondor is told these. They have its definitions, such as plain sums of sizes. */
#define HTCONDOR_FIGURES(X) \
    X(9, image, GAUGE,) \
    X(10, image_peak, PEAK,) \
    X(11, resident, GAUGE,) \
    X(12, proportional, GAUGE,) \
    X(19, io_wait, COUNTER,)
/* clang-format on */

#define PUBLIC_FIGURES(X) ACTIVITY_FIGURES(X) RESOURCE_FIGURES(X)
#define ALL_FIGURES(X) PUBLIC_FIGURES(X) HTCONDOR_FIGURES(X)

/* The kernel's mark of a process's highest resident size includes mapped files. A minor fault
 * brings in one anonymous page of 4 KiB or more, or by fault-around 16 of a file, so the number of
 * faults tells how much of it was at least anonymous or shared. */
static inline int64_t peak_without_files(int64_t resident_peak, int64_t minor_faults)
{
    int64_t bytes = (minor_faults * 16 * 4096 - resident_peak) / 15;

    return bytes < 0 ? 0 : bytes < resident_peak ? bytes : resident_peak;
}
