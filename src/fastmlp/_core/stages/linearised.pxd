# Vectors carried through the network as it is linearised at a block's rows: tangents forwards from
# the inputs, and adjoints backwards from the outputs.
#
# With a and z a layer before and after its activation h, a tangent has ż = h′(a) ⊙ ȧ and an adjoint
# has ā = h′(a) ⊙ z̄. A pair of them meets second derivatives only in the term h″(a) ⊙ z̄ ⊙ ȧ.

from fastmlp._core.linalg.matrix cimport Matrix, Span, dot, fill_rows, intp, multiply_rows, row
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.stages.activation cimport IDENTITY, LEAKY_RELU, RELU, SOFTMAX, through_softmax
from fastmlp._core.stages.dispatch cimport pull_back, push_forward
from fastmlp._core.stages.network cimport (
    TRANSFORM, Block, Network, Repeat, Workspace, has_slopes, layer_in, new_block, owner_of,
    slopes_of, values_of,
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
    cdef intp direction = bundle.repeat.skipped
    fill_rows(vectors, NULL)
    for i in range(vectors.rows):
        row(vectors, i)[direction] = 1
        direction = 0 if direction + 1 == bundle.repeat.each else direction + 1


cdef inline void sweep_forwards(const Bundle* tangents) noexcept nogil:
    for stage in range(tangents.owners.common.net.depth):
        moved = before(tangents, stage + 1)
        push_forward(tangents.owners, stage, tangents.repeat, after(tangents, stage), moved)
        through_activation(tangents, stage + 1, moved, after(tangents, stage + 1))


cdef inline void sweep_backwards(const Bundle* adjoints) noexcept nogil:
    for stage in range(adjoints.owners.common.net.depth - 1, -1, -1):
        deltas, moved = before(adjoints, stage + 1), after(adjoints, stage)
        through_activation(adjoints, stage + 1, after(adjoints, stage + 1), deltas)
        pull_back(adjoints.owners, stage, adjoints.repeat, deltas, Span(0, moved.columns), moved)


cdef inline bint is_softmax(const Bundle* bundle, intp layer) noexcept nogil:
    return bundle.owners.common.net.stages[layer - 1].activation == SOFTMAX


cdef inline void through_activation(
    const Bundle* bundle, intp layer, Matrix vectors, Matrix out
) noexcept nogil:
    """Multiply by an activation's Jacobian, which is symmetric."""
    cdef bint element_wise = not is_softmax(bundle, layer)
    if not (element_wise and has_slopes(bundle.owners.common.net, layer)):
        if out.data != vectors.data:
            copy(vectors, out)
        if element_wise:
            return
    values, slopes = values_of(bundle.owners, layer), slopes_of(bundle.owners, layer)
    cdef intp owner = 0, direction = bundle.repeat.skipped
    for i in range(vectors.rows):
        if element_wise:
            multiply_rows(row(out, i), row(vectors, i), row(slopes, owner), out.columns)
        else:
            through_softmax(row(values, owner), row(out, i), out.columns)
        direction += 1
        if direction == bundle.repeat.each:
            owner, direction = owner + 1, 0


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
        for i in range(weights.rows):
            own = row(curvatures, owner_of(adjoints.repeat, i))
            multiply_rows(row(weights, i), row(weights, i), own, weights.columns)
        return
    copy(before(adjoints, layer), weights)
    for i in range(moves.rows):
        probabilities = row(values_of(owners, layer), owner_of(tangents.repeat, i))
        mean = dot(probabilities, row(moves, i), moves.columns)
        for j in range(moves.columns):
            row(moves, i)[j] -= mean
