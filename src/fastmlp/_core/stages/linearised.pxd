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
    TRANSFORM, Block, Network, Repeat, Workspace, has_slopes, layer_in, new_block, owner_of,
    skip_vector, slopes_of, values_of,
)


cdef struct Bundle:
    # Its workspace holds each vector after the activations as `values`, and before as `slopes`.
    Block vectors
    const Block* owners
    Repeat repeat


cdef inline Bundle new_bundle(
    const Block* owners, Workspace* space, Repeat repeat, intp count
) noexcept nogil:
    vectors = new_block(owners.common, space, Span(0, count), 0, owners.worker)
    return Bundle(vectors, owners, repeat)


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
    for stage in range(tangents.owners.common.net.depth):
        moved = before(tangents, stage + 1)
        push_forward(tangents.owners, stage, tangents.repeat, after(tangents, stage), moved)
        through_activation(tangents, stage + 1, moved, after(tangents, stage + 1))


cdef inline void sweep_backwards(const Bundle* adjoints) noexcept nogil:
    for stage in range(adjoints.owners.common.net.depth - 1, -1, -1):
        deltas, moved = before(adjoints, stage + 1), after(adjoints, stage)
        through_activation(adjoints, stage + 1, after(adjoints, stage + 1), deltas)
        columns = Span(0, moved.columns)
        pull_back(adjoints.owners, stage, adjoints.repeat, deltas, columns, moved, NULL)


cdef inline bint is_softmax(const Bundle* bundle, intp layer) noexcept nogil:
    return bundle.owners.common.net.stages[layer - 1].activation == SOFTMAX


cdef inline bint is_element_wise(const Network* net, intp layer) noexcept nogil:
    return has_slopes(net, layer) and net.stages[layer - 1].activation != SOFTMAX


cdef inline void through_activation(
    const Bundle* bundle, intp layer, Matrix vectors, Matrix out
) noexcept nogil:
    """Multiply by an activation's Jacobian, which is symmetric."""
    if is_element_wise(bundle.owners.common.net, layer):
        multiply_by_owners(bundle.repeat, vectors, slopes_of(bundle.owners, layer), out)
        return
    if out.data != vectors.data:
        copy(vectors, out)
    for i in range(vectors.rows if is_softmax(bundle, layer) else 0):
        probabilities = row(values_of(bundle.owners, layer), owner_of(bundle.repeat, i))
        through_softmax(probabilities, row(out, i), out.columns)


cdef inline void multiply_by_owners(
    Repeat repeat, Matrix vectors, Matrix factors, Matrix out
) noexcept nogil:
    """Multiply each vector by its owner's row of factors, element by element."""
    cdef intp owner = 0
    if repeat.each == 1:
        vectors, factors, out = as_one_row(vectors), as_one_row(factors), as_one_row(out)
    for i in range(vectors.rows):
        multiply_rows(row(out, i), row(vectors, i), row(factors, owner), out.columns)
        owner += skip_vector(&repeat)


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
    owners, weights, moves = adjoints.owners, after(adjoints, layer), before(tangents, layer)
    if not is_softmax(adjoints, layer):
        curvatures = layer_in(owners, owners.space.curvatures, layer)
        multiply_by_owners(adjoints.repeat, weights, curvatures, weights)
        return
    copy(before(adjoints, layer), weights)
    for i in range(moves.rows):
        probabilities = row(values_of(owners, layer), owner_of(tangents.repeat, i))
        mean = dot(probabilities, row(moves, i), moves.columns)
        for j in range(moves.columns):
            row(moves, i)[j] -= mean
