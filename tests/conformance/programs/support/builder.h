/* The ibv_wr_* calls that say the same as an ibv_send_wr, so that one case can try both APIs. */
#pragma once

#include <infiniband/verbs.h>

/* The IBV_QP_EX_WITH_* flags of all that the open device does on a type of QP. */
uint64_t every_send_op(enum ibv_qp_type type);

/* Adds one request, between ibv_wr_start and ibv_wr_complete. */
void build(struct ibv_qp_ex *qp, const struct ibv_send_wr *wr);
