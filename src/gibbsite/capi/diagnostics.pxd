from libc.stdint cimport int64_t

from gibbsite.capi.runtime cimport gbs_status


cdef extern from "gibbsite/diagnostics.h" nogil:
    ctypedef struct gbs_mixing:
        double rhat, ess
        bint finished

    void gbs_rank_scores(size_t count, double *scores)
    gbs_status gbs_rank_normalize(
        const double *values, const int64_t *order, size_t count, const double *scores,
        double *bulk, double *folded)
    gbs_mixing gbs_judge_mixing(
        double *series, size_t chains, size_t length, size_t most_lags, const double *lagged)
