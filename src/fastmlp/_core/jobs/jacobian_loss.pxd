# The squared error of the Jacobian, and its gradient (Czarnecki et al., "Sobolev Training", 2017).
#
# One sweep of unit vectors gives the Jacobian, and a sweep the other way starts from its errors.
# Each pair of a tangent and an adjoint then adds żᵀ·ā to a layer's weight gradient, and leaves a
# second-order correction for the ordinary backward pass to carry.

from libc.math cimport isnan

from fastmlp._core.jobs.tiles cimport Tile, form_gradient, tile_in
from fastmlp._core.linalg.matrix cimport (
    Span, add_products, add_scaled, ceil_div, dot, fill_rows, intp, row, share,
)
from fastmlp._core.linalg.source cimport row_at
from fastmlp._core.platform.simd cimport real
from fastmlp._core.platform.tuning cimport BLOCK_ROWS
from fastmlp._core.platform.workers cimport interrupted
from fastmlp._core.stages.linearised cimport (
    Bundle, after, before, expose_curvature, is_curved, is_softmax, new_bundle, seed_unit_vectors,
    sweep_backwards, sweep_forwards,
)
from fastmlp._core.stages.network cimport (
    BIASES, Block, Network, Repeat, Workspace, layer_in, new_block, origin_of, part_of, skip_vector,
    values_of,
)


cdef struct JacobianLoss:
    const real* targets  # rows × outputs × inputs, with NaN where unknown; NULL for no such loss
    double weight  # of a row's sum of squares in its loss


cdef struct SweepSpace:
    Workspace tangents
    Workspace adjoints


cdef inline intp sweeps_per_row(const Network* net) noexcept nogil:
    return min(net.layers[0].size, net.layers[net.depth].size)


cdef inline void add_jacobian_loss(
    const JacobianLoss* loss, const Block* block, SweepSpace* space, const real* factors,
    double* losses, const Tile* tiles, intp tile_count, real* gradient,
) noexcept nogil:
    """Add to each row's loss and, unless it is NULL, to `gradient` and the block's corrections."""
    net = block.common.net
    cdef intp each = sweeps_per_row(net), vectors = block.rows.count * each
    cdef intp chunks = ceil_div(vectors, BLOCK_ROWS)
    cdef bint forwards = net.layers[0].size < net.layers[net.depth].size
    cdef Block pairs
    cdef Workspace paired = space.tangents
    paired.slopes = space.adjoints.slopes
    for layer in range(1, net.depth + 1):
        fill_rows(layer_in(block, block.space.corrections, layer), NULL)

    for chunk in range(chunks):
        span = share(vectors, 1, chunks, chunk)
        repeat, top = Repeat(each, span.start % each), span.start // each
        origins = part_of(block, Span(top, origin_of(repeat, span.count - 1) + 1))
        tangents = new_bundle(&origins, &space.tangents, repeat, span.count)
        adjoints = new_bundle(&origins, &space.adjoints, repeat, span.count)
        if forwards:
            seed_unit_vectors(&tangents, 0)
            sweep_forwards(&tangents)
            compare(loss, &tangents, &adjoints, net.depth, factors + top, losses + top)
        else:
            seed_unit_vectors(&adjoints, net.depth)
            sweep_backwards(&adjoints)
            compare(loss, &adjoints, &tangents, 0, factors + top, losses + top)
        if chunks > 1 and interrupted(block.common.team, block.worker):
            return
        if not gradient:
            continue
        if forwards:
            sweep_backwards(&adjoints)
        else:
            sweep_forwards(&tangents)
        pairs = new_block(block.common, &paired, Span(0, span.count), 0, block.worker)
        for t in range(tile_count):
            if tiles[t].group.role != BIASES:
                form_gradient(&pairs, &tiles[t], tile_in(&tiles[t], gradient), True)
        for layer in range(1, net.depth + 1):
            if is_curved(net, layer):
                add_second_order(&tangents, &adjoints, layer)


cdef inline void compare(
    const JacobianLoss* loss, const Bundle* swept, const Bundle* seeded, intp layer,
    const real* factors, double* losses,
) noexcept nogil:
    """Measure the rows or columns of the Jacobian that reached a layer, and seed the way back."""
    origins, net = swept.origins, swept.origins.common.net
    found, seeds = after(swept, layer), after(seeded, layer)
    cdef intp inputs = net.layers[0].size, size = inputs * net.layers[net.depth].size
    cdef intp along = inputs if layer else 1, between = 1 if layer else inputs
    cdef intp origin = 0
    repeat = swept.repeat
    cdef real error
    fill_rows(seeds, NULL)
    for i in range(found.rows):
        number = row_at(origins.common.order, origins.position + origin)
        wanted = loss.targets + number * size + repeat.skipped * between
        for j in range(found.columns if factors[origin] else 0):
            if not isnan(wanted[j * along]):
                error = row(found, i)[j] - wanted[j * along]
                losses[origin] += loss.weight * error * error
                row(seeds, i)[j] = 2 * loss.weight * factors[origin] * error
        origin += skip_vector(&repeat)


cdef inline void add_second_order(
    const Bundle* tangents, const Bundle* adjoints, intp layer
) noexcept nogil:
    origins = tangents.origins
    expose_curvature(tangents, adjoints, layer)
    weights, moves = after(adjoints, layer), before(tangents, layer)
    corrections = layer_in(origins, origins.space.corrections, layer)
    cdef intp origin = 0
    repeat = tangents.repeat
    for i in range(moves.rows):
        add_products(row(corrections, origin), row(weights, i), row(moves, i), moves.columns)
        if is_softmax(tangents, layer):  # the transpose of taking the mean away
            mean = dot(row(weights, i), row(moves, i), moves.columns)
            probabilities = row(values_of(origins, layer), origin)
            add_scaled(row(corrections, origin), -mean, probabilities, moves.columns)
        origin += skip_vector(&repeat)
