# Jacobians and Hessians by the inputs.
#
# For a Jacobian, one unit vector for each row and direction goes forwards from the inputs or
# backwards from the outputs, whichever are fewer. A Hessian needs both kinds: it is the sum over
# the layers of Ȧ · diag(h″ ⊙ z̄) · Ȧᵀ, with a row's tangents Ȧ and an output's adjoint z̄.

from fastmlp._core.linalg.gram cimport Gram, GramTerm, write_gram
from fastmlp._core.linalg.matrix cimport (
    Arena, Matrix, Span, ceil_div, copy_out, intp, row, share, take_bytes,
)
from fastmlp._core.platform.simd cimport real
from fastmlp._core.platform.tuning cimport BLOCK_ROWS
from fastmlp._core.platform.workers cimport Team, interrupted, run
from fastmlp._core.stages.activation cimport IDENTITY
from fastmlp._core.stages.blocks cimport block_count, block_span, work_of
from fastmlp._core.stages.linearised cimport (
    after, before, expose_curvature, is_curved, is_element_wise, new_bundle, seed_unit_vectors,
    sweep_backwards, sweep_forwards,
)
from fastmlp._core.stages.network cimport (
    FIRST_ORDER, VALUES_ONLY, Pass, Repeat, Workspace, new_block, origin_of, slopes_of,
    take_workspace,
)
from fastmlp._core.stages.propagate cimport backward, forward


cdef struct Derivatives:
    Pass common  # its `batch_rows` counts the unit vectors
    Team team
    int order
    real* out  # rows × outputs × inputs, and for Hessians × inputs
    intp directions  # the most unit vectors of one kind that a row has
    intp block_rows
    intp block_vectors
    intp blocks
    size_t scratch
    size_t scratch_per_worker


cdef struct DerivativeSpace:
    Workspace layers
    Workspace tangents
    Workspace adjoints
    GramTerm* terms  # one for each layer


cdef inline DerivativeSpace derivative_space(const Derivatives* job, Arena* arena) noexcept nogil:
    common = &job.common
    cdef DerivativeSpace space
    space.layers = take_workspace(arena, common, job.block_rows, job.order)
    if job.order == FIRST_ORDER:  # a vector passes its activation in place
        space.tangents = take_workspace(arena, common, job.block_vectors, VALUES_ONLY)
        space.tangents.slopes = space.tangents.values
    else:
        space.tangents = take_workspace(arena, common, job.block_vectors, FIRST_ORDER)
        space.adjoints = take_workspace(arena, common, job.block_vectors, FIRST_ORDER)
        space.terms = <GramTerm*>take_bytes(arena, common.net.depth * sizeof(GramTerm))
    return space


cdef inline double count_vectors(Derivatives* job) noexcept nogil:
    """Return the job's work."""
    common, net = &job.common, job.common.net
    cdef intp inputs = net.layers[0].size, outputs = net.layers[net.depth].size
    job.directions = min(inputs, outputs) if job.order == FIRST_ORDER else max(inputs, outputs)
    common.batch_rows = common.inputs.rows * job.directions
    return job.order * work_of(common, common.batch_rows + common.inputs.rows)


cdef inline size_t plan_derivatives(Derivatives* job) noexcept nogil:
    """Return the bytes of scratch that the job needs."""
    cdef intp rows = job.common.inputs.rows, vectors = job.common.batch_rows
    net = job.common.net
    # A first product is never skipped, since it checks the inputs.
    job.common.skips_output = net.depth > 1 and net.stages[net.depth - 1].activation == IDENTITY
    if job.order == FIRST_ORDER:
        job.block_vectors = min(vectors, <intp>BLOCK_ROWS)
        job.block_rows = min(rows, job.block_vectors // job.directions + 2, job.block_vectors)
        job.blocks = block_count(&job.common, vectors, job.team.size)
    else:
        job.block_rows = min(rows, max(BLOCK_ROWS // job.directions, 1))
        job.block_vectors = job.block_rows * job.directions
        job.blocks = ceil_div(rows, job.block_rows)
    cdef Arena arena = Arena(0, 0)
    derivative_space(job, &arena)
    job.scratch_per_worker = arena.used
    return arena.used * job.team.size


cdef inline void differentiate(void* argument) noexcept nogil:
    job = <Derivatives*>argument
    run(&job.team, differentiate_block, job, job.blocks)


cdef inline void differentiate_block(void* argument, intp index, int worker) noexcept nogil:
    job = <Derivatives*>argument
    if interrupted(&job.team, worker):
        return
    cdef Arena arena = Arena(job.scratch + worker * job.scratch_per_worker, 0)
    space = derivative_space(job, &arena)
    if job.order == FIRST_ORDER:
        write_jacobians(job, &space, block_span(job.common.batch_rows, job.blocks, index), worker)
    else:
        write_hessians(job, &space, share(job.common.inputs.rows, 1, job.blocks, index), worker)


cdef inline void write_jacobians(
    Derivatives* job, DerivativeSpace* space, Span vectors, int worker
) noexcept nogil:
    net = job.common.net
    repeat = Repeat(job.directions, vectors.start % job.directions)
    rows = Span(0, origin_of(repeat, vectors.count - 1) + 1)
    block = new_block(&job.common, &space.layers, rows, vectors.start // job.directions, worker)
    forward(&block)
    bundle = new_bundle(&block, &space.tangents, repeat, vectors.count)
    if net.layers[net.depth].size == 1 and is_element_wise(net, net.depth):
        backward(&block, 0)  # the output's slope is already the gradient before its activation
        copy_out(slopes_of(&block, 0), job.out + vectors.start * net.layers[0].size)
    elif net.layers[0].size < net.layers[net.depth].size:
        seed_unit_vectors(&bundle, 0)
        sweep_forwards(&bundle)
        write_columns(job, after(&bundle, net.depth), vectors.start)
    else:
        seed_unit_vectors(&bundle, net.depth)
        sweep_backwards(&bundle)
        copy_out(after(&bundle, 0), job.out + vectors.start * net.layers[0].size)


cdef inline void write_columns(const Derivatives* job, Matrix vectors, intp first) noexcept nogil:
    cdef intp inputs = job.directions
    for i in range(vectors.rows):
        column = job.out + (first + i) // inputs * vectors.columns * inputs + (first + i) % inputs
        for j in range(vectors.columns):
            column[j * inputs] = row(vectors, i)[j]


cdef inline void write_hessians(
    Derivatives* job, DerivativeSpace* space, Span rows, int worker
) noexcept nogil:
    net = job.common.net
    cdef intp inputs = net.layers[0].size, outputs = net.layers[net.depth].size
    block = new_block(&job.common, &space.layers, Span(0, rows.count), rows.start, worker)
    forward(&block)
    tangents = new_bundle(&block, &space.tangents, Repeat(inputs, 0), rows.count * inputs)
    adjoints = new_bundle(&block, &space.adjoints, Repeat(outputs, 0), rows.count * outputs)
    seed_unit_vectors(&tangents, 0)
    sweep_forwards(&tangents)
    seed_unit_vectors(&adjoints, net.depth)
    sweep_backwards(&adjoints)
    cdef Gram gram = Gram(space.terms, 0, inputs, 0, 0)
    for layer in range(1, net.depth + 1):
        if is_curved(net, layer):
            expose_curvature(&tangents, &adjoints, layer)
            term = GramTerm(before(&tangents, layer), after(&adjoints, layer))
            space.terms[gram.term_count] = term
            gram.term_count += 1

    for i in range(rows.count):
        for output in range(outputs):
            if inputs > BLOCK_ROWS and interrupted(&job.team, worker):
                return
            gram.first_vector, gram.weights_row = i * inputs, i * outputs + output
            write_gram(&gram, job.out + (rows.start * outputs + gram.weights_row) * inputs * inputs)
