# Build a `Network` from its sizes, and place its parameters in their block.

from cpython.mem cimport PyMem_Calloc, PyMem_Free

from fastmlp._core.activation cimport activation_named
from fastmlp._core.embedding cimport ENTRY
from fastmlp._core.matrix cimport TRANSPOSED, Arena, Matrix, intp, stride_for, take
from fastmlp._core.network cimport BIAS, SCALE, TABLE, WEIGHTS, Group, Layer, Network, Stage
from fastmlp._core.simd cimport LANES, real


cdef inline int build_network(Network* net, sizes, activations, tables) except -1:
    """`sizes` and `activations` are the dense stages'. With `tables`, an embedding comes first."""
    if tables is not None:
        net.first_dense, net.table_count = 2, len(tables)
        sizes = (sizes[0] - (ENTRY - 1) * net.table_count, sizes[0], *sizes)
    net.depth = len(sizes) - 1
    cdef Group* pair
    cdef intp index, dense_groups = 2 * (net.depth - net.first_dense)
    net.group_count = dense_groups + (tables is not None) + net.table_count
    net.layers = <Layer*>PyMem_Calloc(net.depth + 1, sizeof(Layer))
    net.stages = <Stage*>PyMem_Calloc(net.depth, sizeof(Stage))
    net.groups = <Group*>PyMem_Calloc(net.group_count, sizeof(Group))
    if not (net.layers and net.stages and net.groups):
        raise MemoryError
    lay_out_layers(net, sizes)

    for index in range(net.first_dense, net.depth):
        net.stages[index].activation = activation_named(activations[index - net.first_dense])
        pair = net.groups + 2 * (index - net.first_dense)
        inputs, outputs = net.layers[index].size, net.layers[index + 1].size
        # A single column would be mostly padding, so it lies as a row. Not in the first stage,
        # whose inputs may be sparse or unpadded, which dot products cannot read.
        if outputs == 1 and inputs >= 2 * LANES and index > 0:
            net.stages[index].form = TRANSPOSED
            pair[0] = new_group(WEIGHTS, index, outputs, inputs)
        else:
            pair[0] = new_group(WEIGHTS, index, inputs, outputs)
        pair[1] = new_group(BIAS, index, 1, outputs)
    if tables is not None:
        net.groups[dense_groups] = new_group(SCALE, 1, 1, net.layers[1].size)
        net.tables = net.groups + dense_groups + 1
        for index, table in enumerate(tables):
            net.tables[index] = new_group(TABLE, 0, 1, ENTRY * table.entries)
            net.tables[index].anchor = -1 if table.anchor is None else table.anchor
    place_parameters(net, NULL)
    return 0


cdef inline void free_network(Network* net) noexcept:
    PyMem_Free(net.layers)
    PyMem_Free(net.stages)
    PyMem_Free(net.groups)


cdef inline Group new_group(int kind, intp stage, intp rows, intp columns) noexcept:
    return Group(Matrix(NULL, rows, columns, stride_for(columns)), kind, stage, 0, 0, -1)


cdef inline int lay_out_layers(Network* net, sizes) except -1:
    # The inputs come last, so that a job can do without them.
    cdef intp width = 0, index
    for index in [*range(1, net.depth + 1), 0]:
        stride = stride_for(sizes[index])
        net.layers[index] = Layer(sizes[index], stride, width)
        width += stride
        if index:
            net.widest = max(net.widest, stride)
    return 0


cdef inline void place_parameters(Network* net, real* block) noexcept:
    """Point the groups and stages into a block, or with NULL only measure it."""
    cdef Arena arena = Arena(<size_t>block, 0)
    net.count = 0
    for index in range(net.group_count):
        group = &net.groups[index]
        group.offset, group.place = arena.used // sizeof(real), net.count
        net.count += group.values.rows * group.values.columns
        group.values.data = take(&arena, group.values.rows * group.values.stride)
        if group.kind == BIAS:
            net.stages[group.stage].bias = group.values.data
        elif group.kind != TABLE:
            net.stages[group.stage].weights = group.values
    net.parameters, net.size = block, arena.used // sizeof(real)
