from libc.stdint cimport int32_t, uint8_t

from gibbsite.capi.random cimport gbs_stream
from gibbsite.capi.runtime cimport gbs_status


cdef extern from "gibbsite/neighbours.h" nogil:
    enum:
        GBS_LEAF_MEMBERS
        GBS_MOST_DECISION_TREES
        GBS_MOST_SPLITTING
        GBS_MOST_CENTRES
        GBS_MOST_AXES

    ctypedef struct gbs_neighbour_forest:
        size_t trees, examples, features
        const int32_t *roots
        const int32_t *splits
        const float *thresholds
        const int32_t *members
        size_t places, labels
        const uint8_t *truths

    gbs_status gbs_neighbour_vote(
        const gbs_neighbour_forest *forest, const float *features, size_t rows, size_t neighbours,
        float *shares)

    ctypedef struct gbs_examples:
        size_t count, features, outputs
        const float *values
        const uint8_t *targets

    ctypedef struct gbs_growth:
        size_t splitting, trials, smallest_leaf

    ctypedef struct gbs_neighbour_tree:
        size_t nodes
        int32_t *splits
        float *thresholds
        int32_t *members

    gbs_status gbs_grow_neighbour_tree(
        const gbs_examples *examples, gbs_growth rules, gbs_stream *stream,
        gbs_neighbour_tree *tree)

    ctypedef struct gbs_centres:
        size_t count, axes
        const float *places

    gbs_status gbs_find_nearest(
        const gbs_centres *centres, const float *points, size_t count, uint8_t *nearest)
