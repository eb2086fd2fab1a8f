/* Draws a job's series as SVG. */
#pragma once

#include <procd/procd.h>
#include <stdio.h>

void plot_print(FILE *stream, const procd_family *family);
