from libc.stdint cimport uint64_t

from gibbsite.capi.random cimport gbs_stream


cdef extern from "gibbsite/anneal.h" nogil:
    ctypedef struct gbs_cooling:
        uint64_t steps, done, uphill, uphill_accepted
        bint fixed
        double temperature, first_rate, last_rate

    bint gbs_cooling_accepts(gbs_cooling *cooling, gbs_stream *stream, double change)
    void gbs_box_proposal(
        gbs_stream *stream, size_t dim, const double *low, const double *high,
        const double *scales, const double *x, double *proposal)
