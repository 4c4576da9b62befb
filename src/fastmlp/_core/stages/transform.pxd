# The transform stage changes each column's units by fixed constants, and never trains:
#
#   x → curve((x − centre) · rate) · gain + offset
#
# asinh stands in for the logarithm, as it is defined everywhere; sinh and exp undo them.

from fastmlp._core.linalg.matrix cimport intp, row
from fastmlp._core.linalg.vecmath cimport exp, log
from fastmlp._core.platform.simd cimport (
    LANES, as_vec, bits, equal, flip, less, load, magnitude, nonzero_lanes, root, sign_bit, splat,
    store, vec, where,
)
from fastmlp._core.stages.activation cimport Jet, exponential, identity
from fastmlp._core.stages.network cimport Block, Group, kept_at, values_of

cdef enum Curve:
    LINE_CURVE, ASINH_CURVE, SINH_CURVE, EXP_CURVE

cdef enum Constant:
    CURVES, CENTRES, RATES, GAINS, OFFSETS


cdef inline void transform_forward(const Block* block, intp index) noexcept nogil:
    groups = block.common.net.stages[index].groups
    inputs, out = values_of(block, index), values_of(block, index + 1)
    slopes = kept_at(block, block.space.slopes, index + 1, 0)
    curvatures = kept_at(block, block.space.curvatures, index + 1, 0)
    for j from 0 <= j < out.columns by LANES:
        curves, centre = constant(groups, CURVES, j), constant(groups, CENTRES, j)
        rate, gain = constant(groups, RATES, j), constant(groups, GAINS, j)
        for i in range(out.rows):
            point = along_curves(curves, (load(row(inputs, i) + j) - centre) * rate)
            store(row(out, i) + j, point.value * gain + constant(groups, OFFSETS, j))
            if slopes:
                store(slopes + i * out.stride + j, point.slope * rate * gain)
            if curvatures:
                store(curvatures + i * out.stride + j, point.curvature * rate * gain * rate)


cdef inline vec constant(const Group* groups, int which, intp column) noexcept nogil:
    return load(groups[which].values.data + column)


cdef inline Jet along_curves(vec curves, vec x) noexcept nogil:
    cdef Jet point = identity(x)
    chosen = equal(curves, splat(<int>ASINH_CURVE))
    if nonzero_lanes(as_vec(chosen)):
        point = either(chosen, inverse_hyperbolic_sine(x), point)
    chosen = equal(curves, splat(<int>SINH_CURVE))
    if nonzero_lanes(as_vec(chosen)):
        point = either(chosen, hyperbolic_sine(x), point)
    chosen = equal(curves, splat(<int>EXP_CURVE))
    if nonzero_lanes(as_vec(chosen)):
        point = either(chosen, exponential(x), point)
    return point


cdef inline Jet either(bits mask, Jet chosen, Jet otherwise) noexcept nogil:
    return Jet(
        where(mask, chosen.value, otherwise.value), where(mask, chosen.slope, otherwise.slope),
        where(mask, chosen.curvature, otherwise.curvature))


cdef inline Jet inverse_hyperbolic_sine(vec x) noexcept nogil:
    cdef vec size = magnitude(x)
    cdef vec hypotenuse = where(less(size, splat(1 << 30)), root(x * x + 1.0), size)
    cdef vec slope = splat(1) / hypotenuse
    return Jet(flip(log(size + hypotenuse), sign_bit(x)), slope, -x * slope * slope * slope)


cdef inline Jet hyperbolic_sine(vec x) noexcept nogil:
    cdef vec rising = exp(x) * 0.5
    cdef vec falling = splat(0.25) / rising
    return Jet(rising - falling, rising + falling, rising - falling)
