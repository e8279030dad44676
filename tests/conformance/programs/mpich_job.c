/* The same job, built for MPICH. */
/* cc: -I/usr/include/x86_64-linux-gnu/mpich -lmpich */
#include <mpi.h>

#include "mpi_job.c"
