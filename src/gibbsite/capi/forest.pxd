from libc.stdint cimport int32_t

from gibbsite.capi.runtime cimport gbs_status


cdef extern from "gibbsite/forest.h" nogil:
    ctypedef struct gbs_edge:
        double weight
        int32_t u, v

    ctypedef struct gbs_block:
        const double *weights
        size_t stride, height, width
        const int32_t *row_nodes
        const int32_t *column_nodes

    ctypedef struct gbs_forest:
        pass

    gbs_status gbs_block_candidates(const gbs_block *block, gbs_edge *edges, size_t *count)
    gbs_forest *gbs_forest_new(size_t nodes)
    void gbs_forest_free(gbs_forest *forest)
    void gbs_forest_add(gbs_forest *forest, const gbs_edge *edges, size_t count)
    const gbs_edge *gbs_forest_edges(gbs_forest *forest, size_t *count)
    gbs_status gbs_orient(
        const gbs_edge *edges, size_t count, size_t nodes, const int32_t *preference,
        int32_t *parents, int32_t *order)
