# Build a `Network` from its stages' records, and place its parameters in their block.

from cpython.mem cimport PyMem_Calloc, PyMem_Free

from fastmlp._core.linalg.matrix cimport TRANSPOSED, Arena, Matrix, intp, stride_for, take
from fastmlp._core.platform.simd cimport LANES, real
from fastmlp._core.stages.activation cimport activation_named
from fastmlp._core.stages.network cimport CONSTANTS, DENSE, WEIGHTS, Group, Layer, Network, Stage


cdef inline int kind_named(str name) except -1:
    return ("dense", "embedding", "scale", "transform").index(name)


cdef inline int role_named(str name) except -1:
    trainable = ("weights", "biases", "scales", "tables")
    return trainable.index(name) if name in trainable else <int>CONSTANTS


cdef inline int build_network(Network* net, tuple stages) except -1:
    net.depth = len(stages)
    for record in stages:
        net.group_count += len(record.groups)
    net.layers = <Layer*>PyMem_Calloc(net.depth + 1, sizeof(Layer))
    net.stages = <Stage*>PyMem_Calloc(net.depth, sizeof(Stage))
    net.groups = <Group*>PyMem_Calloc(net.group_count, sizeof(Group))
    if not (net.layers and net.stages and net.groups):
        raise MemoryError

    cdef Group* groups = net.groups
    cdef Stage* last_dense = NULL
    cdef intp index, width = 0
    for index, record in enumerate(stages):
        stage = &net.stages[index]
        build_stage(stage, index, record, groups)
        groups += stage.group_count
        if stage.kind == DENSE:
            if last_dense:
                last_dense.is_hidden = True
            last_dense = stage
        stride = stride_for(record.outputs)
        net.layers[index + 1] = Layer(record.outputs, stride, width)
        width, net.widest = width + stride, max(net.widest, stride)
    # The inputs come last, so that a job can do without them.
    net.layers[0] = Layer(stages[0].inputs, stride_for(stages[0].inputs), width)
    place_parameters(net, NULL)
    return 0


cdef inline int build_stage(Stage* stage, intp index, record, Group* groups) except -1:
    stage.kind, stage.activation = kind_named(record.kind), activation_named(record.activation)
    stage.groups, stage.group_count = groups, len(record.groups)
    cdef intp number, rows, columns
    for number, (name, shape, anchor) in enumerate(record.groups):
        role = role_named(name)
        rows, columns = shape if len(shape) == 2 else (1, shape[0])
        # A single column would be mostly padding, so it lies as a row.
        if role == WEIGHTS and columns == 1 and rows >= 2 * LANES:
            stage.form = TRANSPOSED
        if role != WEIGHTS or stage.form == TRANSPOSED:
            rows, columns = 1, rows * columns
        values = Matrix(NULL, rows, columns, stride_for(columns))
        groups[number] = Group(values, role, index, 0, 0, -1)
        if anchor is not None:
            groups[number].anchor = anchor
    return 0


cdef inline void free_network(Network* net) noexcept:
    PyMem_Free(net.layers)
    PyMem_Free(net.stages)
    PyMem_Free(net.groups)


cdef inline void place_parameters(Network* net, real* block) noexcept:
    """Point the groups into a block, or with NULL only measure it."""
    cdef Arena arena = Arena(<size_t>block, 0)
    net.count = 0
    for index in range(net.group_count):
        group = &net.groups[index]
        group.offset, group.place = arena.used // sizeof(real), net.count
        group.values.data = take(&arena, group.values.rows * group.values.stride)
        if group.role != CONSTANTS:
            net.count += group.values.rows * group.values.columns
    net.parameters, net.size = block, arena.used // sizeof(real)
