# Threads that own units of the first hidden layer, and the weights into and out of them.
#
# If threads share out a small batch's rows, each reads all the weights, and later the others'
# activations. Between cores that share no cache, that costs most of what they gain. An owner takes
# all the rows through its own units, and only the next layer crosses: its partial sums forwards,
# and its gradient back (Shoeybi et al., "Megatron-LM", 2019). The later stages go by rows as ever.

from fastmlp._core.linalg.matrix cimport (
    Arena, Matrix, Span, claim_of, intp, share, some_columns, some_rows, take_matrix,
)
from fastmlp._core.linalg.packing cimport copy
from fastmlp._core.linalg.source cimport gather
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


cdef inline intp most_owners(const Pass* common, intp rows, bint copies) noexcept nogil:
    """Without copies, each row of the first weights loses lines to the prefetcher."""
    layers = common.net.layers
    if not common.bands or (not copies and layers[0].size > rows + layers[2].size):
        return 0
    return common.bands


cdef inline void choose_owners(Pass* common, intp count) noexcept nogil:
    """A power of two of the team, which shrinks to them, unless that would halve it."""
    while count > common.team.size:
        count //= 2
    if 1 < common.team.size < 2 * count:
        common.owners = common.team.size = count


cdef inline void lay_out_owner(
    Owner* owner, const Pass* common, intp index, intp rows, Arena* arena
) noexcept nogil:
    net = common.net
    owner.bands = share(common.bands, 1, common.owners, index)
    owner.units = units_in(common, common.owners, index)
    owner.space = take_workspace(arena, common, rows, FIRST_ORDER)
    for i in range(3):
        owner.columns[i] = take_matrix(arena, net.layers[0].size, owner.units.count)
    owner.net = net[0]
    owner.net.stages = owner.stages
    for i in range(2):
        owner.stages[i], owner.groups[i] = net.stages[i], net.groups[i]
    owner.stages[0].groups = owner.groups
    weights = &owner.groups[0].values
    weights.data = owner.columns[0].data - owner.units.start
    weights.stride = owner.columns[0].stride


cdef inline Block own_block(Owner* owner, const Block* batch, int worker) noexcept nogil:
    return new_block(&owner.common, &owner.space, batch.rows, batch.position, worker)


cdef inline void forward_owned(
    Owner* owner, const Block* batch, Span later_rows, bint has_copy, int worker
) noexcept nogil:
    """Leave the sum over the owner's bands as the partial sum of the first of them.

    Its thread will most likely take `later_rows` through the other stages.
    """
    common = &owner.common
    common[0] = batch.common[0]
    common.shares_workspace = False
    if has_copy:
        common.net = &owner.net
    whole, outputs = own_block(owner, batch, worker), Span(0, owner.net.layers[2].size)
    # What others have read of all that this thread writes next, in that order.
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


cdef inline void exchange_columns(
    Owner* owner, int index, Matrix shared, bint hands_back
) noexcept nogil:
    own = some_columns(shared, owner.units)
    if hands_back:
        copy(owner.columns[index], own)
    else:
        copy(own, owner.columns[index])
