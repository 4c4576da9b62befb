# Vectors carried through the network as it is linearised at a block's rows: tangents forwards from
# the inputs, and adjoints backwards from the outputs.
#
# With a and z a layer before and after its activation h, a tangent has ż = h′(a) ⊙ ȧ and an adjoint
# has ā = h′(a) ⊙ z̄. A pair of them meets second derivatives only in the term h″(a) ⊙ z̄ ⊙ ȧ.

from fastmlp._core.linalg.matrix cimport (
    Matrix, Span, as_one_row, dot, fill_rows, intp, multiply_rows, row,
)
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.stages.activation cimport IDENTITY, LEAKY_RELU, RELU, SOFTMAX, through_softmax
from fastmlp._core.stages.dispatch cimport pull_back, push_forward
from fastmlp._core.stages.network cimport (
    TRANSFORM, Block, Network, Repeat, Workspace, has_slopes, layer_in, new_block, origin_of,
    skip_vector, slopes_of, values_of,
)


cdef struct Bundle:
    # Its workspace holds each vector after the activations as `values`, and before as `slopes`.
    Block vectors
    const Block* origins  # the rows at which the vectors start
    Repeat repeat


cdef inline Bundle new_bundle(
    const Block* origins, Workspace* space, Repeat repeat, intp count
) noexcept nogil:
    vectors = new_block(origins.common, space, Span(0, count), 0, origins.worker)
    return Bundle(vectors, origins, repeat)


cdef inline Matrix after(const Bundle* bundle, intp layer) noexcept nogil:
    return values_of(&bundle.vectors, layer)


cdef inline Matrix before(const Bundle* bundle, intp layer) noexcept nogil:
    return slopes_of(&bundle.vectors, layer)


cdef inline void seed_unit_vectors(const Bundle* bundle, intp layer) noexcept nogil:
    vectors = after(bundle, layer)
    repeat = bundle.repeat
    fill_rows(vectors, NULL)
    for i in range(vectors.rows):
        row(vectors, i)[repeat.skipped] = 1
        skip_vector(&repeat)


cdef inline void sweep_forwards(const Bundle* tangents) noexcept nogil:
    for stage in range(tangents.origins.common.net.depth):
        moved = before(tangents, stage + 1)
        push_forward(tangents.origins, stage, tangents.repeat, after(tangents, stage), moved)
        through_activation(tangents, stage + 1, moved, after(tangents, stage + 1))


cdef inline void sweep_backwards(const Bundle* adjoints) noexcept nogil:
    for stage in range(adjoints.origins.common.net.depth - 1, -1, -1):
        deltas, moved = before(adjoints, stage + 1), after(adjoints, stage)
        through_activation(adjoints, stage + 1, after(adjoints, stage + 1), deltas)
        columns = Span(0, moved.columns)
        pull_back(adjoints.origins, stage, adjoints.repeat, deltas, columns, moved, NULL)


cdef inline bint is_softmax(const Bundle* bundle, intp layer) noexcept nogil:
    return bundle.origins.common.net.stages[layer - 1].activation == SOFTMAX


cdef inline bint is_element_wise(const Network* net, intp layer) noexcept nogil:
    return has_slopes(net, layer) and net.stages[layer - 1].activation != SOFTMAX


cdef inline void through_activation(
    const Bundle* bundle, intp layer, Matrix vectors, Matrix out
) noexcept nogil:
    """Multiply by an activation's Jacobian, which is symmetric."""
    if is_element_wise(bundle.origins.common.net, layer):
        multiply_by_origins(bundle.repeat, vectors, slopes_of(bundle.origins, layer), out)
        return
    if out.data != vectors.data:
        copy(vectors, out)
    for i in range(vectors.rows if is_softmax(bundle, layer) else 0):
        probabilities = row(values_of(bundle.origins, layer), origin_of(bundle.repeat, i))
        through_softmax(probabilities, row(out, i), out.columns)


cdef inline void multiply_by_origins(
    Repeat repeat, Matrix vectors, Matrix factors, Matrix out
) noexcept nogil:
    """Multiply each vector by its origin's row of factors, element by element."""
    cdef intp origin = 0
    if repeat.each == 1:
        vectors, factors, out = as_one_row(vectors), as_one_row(factors), as_one_row(out)
    for i in range(vectors.rows):
        multiply_rows(row(out, i), row(vectors, i), row(factors, origin), out.columns)
        origin += skip_vector(&repeat)


cdef inline bint is_curved(const Network* net, intp layer) noexcept nogil:
    stage = &net.stages[layer - 1]
    return stage.kind == TRANSFORM or stage.activation not in (IDENTITY, RELU, LEAKY_RELU)


cdef inline void expose_curvature(
    const Bundle* tangents, const Bundle* adjoints, intp layer
) noexcept nogil:
    """Change two swept bundles so that a layer's second-order term is `after` ⊙ `before`.

    That is h″ ⊙ z̄ in the adjoints and ȧ in the tangents. For softmax it is ā, and ȧ less its mean
    under the probabilities.
    """
    origins, weights, moves = adjoints.origins, after(adjoints, layer), before(tangents, layer)
    if not is_softmax(adjoints, layer):
        curvatures = layer_in(origins, origins.space.curvatures, layer)
        multiply_by_origins(adjoints.repeat, weights, curvatures, weights)
        return
    copy(before(adjoints, layer), weights)
    for i in range(moves.rows):
        probabilities = row(values_of(origins, layer), origin_of(tangents.repeat, i))
        mean = dot(probabilities, row(moves, i), moves.columns)
        for j in range(moves.columns):
            row(moves, i)[j] -= mean
