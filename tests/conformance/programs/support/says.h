/* What a case expects Ferrule to print about it. The test looks for each fact on the run's stderr. */
#pragma once

#include <stdio.h>
#include <unistd.h>

#define SAYS(format, ...) printf("says " format "\n", ##__VA_ARGS__)

/* The first line of a finding. A run must have as many findings as its case announces. */
#define FINDS(format, ...) printf("finds ferrule: pid %d" format "\n", getpid(), ##__VA_ARGS__)
#define FINDS_ON(end, format, ...) FINDS(", QP %#x: " format, (end)->qp->qp_num, ##__VA_ARGS__)
