# Threads that own units of the first hidden layer, and the weights into and out of them.
#
# If threads share out a small batch's rows, each reads all the weights, and later the others'
# activations. Between cores that share no cache, that costs most of what they gain. An owner takes
# all the rows through its own units, and only the next layer crosses: its partial sums forwards,
# and its gradient back. The later stages are still shared out by rows.

from fastmlp._core.linalg.matrix cimport (
    Arena, Matrix, Span, claim_of, intp, share, some_columns, some_rows, take_bytes, take_matrix,
)
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.linalg.source cimport gather
from fastmlp._core.platform.simd cimport LANES
from fastmlp._core.platform.tuning cimport ACTIVATION_WORK, MOST_BANDS, WORK_AFTER_OWNERS
from fastmlp._core.platform.workers cimport run
from fastmlp._core.stages.bands cimport partial_sum, units_in
from fastmlp._core.stages.blocks cimport block_count, block_span
from fastmlp._core.stages.dense cimport multiply_bands
from fastmlp._core.stages.network cimport (
    FIRST_ORDER, Block, Group, Network, Pass, Stage, Workspace, new_block, part_of, slopes_of,
    take_workspace, values_of,
)
from fastmlp._core.stages.propagate cimport backward_tile, forward_tile, over_tiles


cdef struct Owner:
    Span bands
    Span units
    Workspace space
    # Its columns of the first weights and of their two moments. In rows that it shared with others,
    # the processor's own prefetcher would keep taking their cache lines, so a long job copies them.
    Matrix columns[3]
    # The first two stages, as they are with that copy.
    Pass common
    Network net
    Stage stages[2]
    Group groups[2]


cdef struct Owners:
    Pass* common
    intp most
    Owner* each[MOST_BANDS]
    Matrix originals[3]  # of their columns. A moment that the optimizer lacks has no rows.
    bint have_copies  # and so the originals are out of date


cdef inline intp most_owners(const Pass* common, intp rows, bint copies) noexcept nogil:
    """One for each band; or none, if they would share many rows of the first weights.

    Such a row costs about what an owner saves on one row of the batch, or on one output.
    """
    layers = common.net.layers
    if not common.bands or (not copies and layers[0].size > rows + layers[2].size):
        return 0
    return common.bands


cdef inline void lay_out_owners(
    Owners* owners, Pass* common, intp rows, Arena* arena
) noexcept nogil:
    """Shrink the team to a power of two of owners. If that would halve it, there are none."""
    cdef Owner measured
    cdef intp count = owners.most
    while count > common.team.size:
        count //= 2
    if 1 < common.team.size < 2 * count:
        common.owner_count = common.team.size = count
    owners.common, owners.originals[0] = common, common.net.groups[0].values
    for index in range(common.owner_count):
        owners.each[index] = <Owner*>take_bytes(arena, sizeof(Owner))
        lay_out_owner(owners.each[index] if arena.base else &measured, common, index, rows, arena)


cdef inline void lay_out_owner(
    Owner* owner, const Pass* common, intp index, intp rows, Arena* arena
) noexcept nogil:
    net = common.net
    owner.bands = share(common.bands, 1, common.owner_count, index)
    owner.units = units_in(common, common.owner_count, index)
    owner.space = take_workspace(arena, common, rows, FIRST_ORDER)
    for i in range(3):
        # With gaps, as the original has: the update takes rows without them as one, and Clang
        # rounds differently in the end of a row.
        spaced = take_matrix(arena, net.layers[0].size, owner.units.count + LANES)
        owner.columns[i] = some_columns(spaced, Span(0, owner.units.count))
    owner.net = net[0]
    owner.net.stages = owner.stages
    for i in range(2):
        owner.stages[i], owner.groups[i] = net.stages[i], net.groups[i]
    owner.stages[0].groups = owner.groups
    weights = &owner.groups[0].values  # moved back, so that its columns keep their numbers
    weights.data = owner.columns[0].data - owner.units.start
    weights.stride = owner.columns[0].stride


cdef inline Owner* owner_of_band(const Owners* owners, intp band) noexcept nogil:
    return owners.each[band * owners.common.owner_count // owners.common.bands]


cdef inline int threads_for_rows(const Pass* common) noexcept nogil:
    """What any owners leave may be too little to hand over."""
    net = common.net
    if not common.owner_count:
        return common.team.size
    cdef intp weights = net.size - net.stages[1].groups[1].offset
    cdef intp units = net.layers[0].offset - net.layers[2].offset
    work = common.batch_rows * (3 * weights + units * <int>ACTIVATION_WORK)
    return common.team.size if work >= WORK_AFTER_OWNERS else 1


cdef inline Block own_block(Owner* owner, const Block* batch, int worker) noexcept nogil:
    return new_block(&owner.common, &owner.space, batch.rows, batch.position, worker)


cdef inline void forward_owned(
    Owners* owners, intp number, const Block* batch, int worker
) noexcept nogil:
    """Leave the sum over the owner's bands as the partial sum of the first of them."""
    owner, common = owners.each[number], &owners.each[number].common
    common[0] = batch.common[0]
    common.shares_workspace = False
    if owners.have_copies:
        common.net = &owner.net
    whole, outputs = own_block(owner, batch, worker), Span(0, owner.net.layers[2].size)
    # Claim what others have read: their rows of the sums, and the rows that this thread takes next.
    later_rows = block_span(batch.rows.count, common.owner_count, number)
    sums, later = partial_sum(batch, owner.bands.start, outputs), part_of(batch, later_rows)
    stop = later_rows.start + later_rows.count
    values = claim_of(values_of(&later, 2), NULL)
    slopes = claim_of(slopes_of(&later, 2), &values)
    below = claim_of(some_rows(sums, Span(stop, sums.rows - stop)), &slopes)
    above = claim_of(some_rows(sums, Span(0, later_rows.start)), &below)
    whole.claim = &above

    blocks = block_count(common, whole.rows.count, 1)
    for index in range(blocks):
        block = part_of(&whole, block_span(whole.rows.count, blocks, index))
        gather(&common.inputs, common.order, block.position, values_of(&block, 0))
        over_tiles(&block, 0, owner.units, forward_tile, False)
        multiply_bands(&block, owner.bands, outputs, some_rows(sums, block.rows))


cdef inline void backward_owned(Owner* owner, const Block* batch, int worker) noexcept nogil:
    whole = own_block(owner, batch, worker)
    copy(slopes_of(batch, 2), slopes_of(&whole, 2))
    blocks = block_count(&owner.common, whole.rows.count, 1)
    for index in range(blocks):
        block = part_of(&whole, block_span(whole.rows.count, blocks, index))
        over_tiles(&block, 1, owner.units, backward_tile, True)


cdef inline void lend_columns(Owners* owners, bint lends) noexcept nogil:
    """Give any owners their copies, or take those back. Signal handlers wait in between."""
    common = owners.common
    if lends != owners.have_copies and common != NULL and common.owner_count:
        run(common.team, exchange_columns, owners, common.owner_count)
        owners.have_copies = lends
        common.team.defers_signals += 1 if lends else -1


cdef inline void exchange_columns(void* argument, intp number, int _worker) noexcept nogil:
    owners = <Owners*>argument
    owner = owners.each[number]
    for i in range(3):
        if not owners.originals[i].rows:
            continue
        original = some_columns(owners.originals[i], owner.units)
        if owners.have_copies:
            copy(owner.columns[i], original)
        else:
            copy(original, owner.columns[i])
