# Branch-free elementary functions of a vector. exp, log and tanh are within 4 ulp everywhere.
#
# The polynomials are Chebyshev fits over the reduced range, lowest power first, each of the least
# degree whose error is below the rounding of its type.

from libc cimport math

from fastmlp._core.platform.simd cimport (
    LANES, SINGLE, any_set, as_bits, as_vec, at_least, at_most, equal, flip, inlined, lane, less,
    load, magnitude, only, real, splat, store, vec, where,
)


cdef struct Pair:
    vec value
    vec slope


cdef inline int mantissa_bits() noexcept nogil:
    return 23 if SINGLE else 52


cdef inline int exponent_bias() noexcept nogil:
    return 127 if SINGLE else 1023


cdef inline vec rounder() noexcept nogil:
    """Adding this rounds to an integer, and leaves it in the low bits as a biased exponent."""
    return splat(1.5 * (1ULL << mantissa_bits()) + exponent_bias())


cdef inline vec power_of_two(vec rounded) noexcept nogil:
    """2ⁿ, given n + rounder()."""
    return as_vec(as_bits(rounded) << mantissa_bits())


cdef inline vec polynomial(vec x, int terms, double* coefficients) noexcept nogil:
    cdef vec value = splat(coefficients[terms - 1])
    for i in range(terms - 2, -1, -1):
        value = value * x + splat(coefficients[i])
    return value


# ln 2 in two parts; the first is short enough that its product with any exponent is exact.
cdef inline vec ln2_head() noexcept nogil:
    return splat(0.693115234375 if SINGLE else 0.6931471803691238)


cdef inline vec ln2_tail() noexcept nogil:
    return splat(3.1946184945309415e-05 if SINGLE else 1.9082149292705877e-10)


cdef inline inlined expm1_series(double* coefficients) noexcept nogil:
    """Of (eʳ − 1 − r) / r², for |r| ≤ ln 2 / 2."""
    if SINGLE:
        coefficients[:5] = [0.5, 0.166665734, 0.0416665501, 0.00836377387, 0.00139269266]
    else:
        coefficients[:11] = [
            0.5, 0.16666666666666671, 0.041666666666666671, 0.0083333333333255443,
            0.0013888888888883327, 0.00019841269876864356, 2.4801587327007187e-05,
            2.7557252833516911e-06, 2.75572718102198e-07, 2.5106274733573296e-08,
            2.0915442297780116e-09]


cdef inline vec expm1_remainder(vec x, vec n) noexcept nogil:
    """eˣ / 2ⁿ − 1, for n the integer nearest to x / ln 2."""
    cdef double series[11]
    expm1_series(series)
    cdef vec r = x - n * ln2_head() - n * ln2_tail()
    return r + r * r * polynomial(r, 5 if SINGLE else 11, series)


cdef inline vec prompt_expm1(vec r) noexcept nogil:
    """eʳ − 1 for |r| ≤ ln 2 / 2. Estrin's scheme takes more operations, in a far shorter chain."""
    cdef double c[11]
    expm1_series(c)
    cdef vec r2 = r * r
    cdef vec r4 = r2 * r2, low = r + r2 * polynomial(r, 2, c)
    cdef vec middle = polynomial(r, 2, c + 2) + r2 * polynomial(r, 1 if SINGLE else 2, c + 4)
    if SINGLE:
        return low + r4 * middle
    cdef vec high = polynomial(r, 2, c + 6) + r2 * polynomial(r, 3, c + 8)
    return low + r4 * middle + r4 * r4 * high


cdef inline vec exp(vec x) noexcept nogil:
    # Past these limits the result is 0 or infinity anyway.
    x = at_most(splat(89 if SINGLE else 710), at_least(splat(-104 if SINGLE else -746), x))
    cdef vec rounded = x * splat(math.M_LOG2E) + rounder()
    cdef vec n = rounded - rounder()
    # Scaling by 2ⁿ in two halves overflows and underflows exactly when the true value does.
    cdef vec half = n * 0.5 + rounder()
    cdef vec first = power_of_two(half)
    return (expm1_remainder(x, n) * first + first) * power_of_two(rounded - half + rounder())


cdef inline vec exp_below(vec x) noexcept nogil:
    """A quicker eˣ for x ≤ 80, which gives 0 in place of most subnormals."""
    x = at_least(splat(-exponent_bias() * math.M_LN2), x)  # where `power_of_two` gives 0
    cdef vec rounded = x * splat(math.M_LOG2E) + rounder()
    cdef vec scale = power_of_two(rounded)
    return expm1_remainder(x, rounded - rounder()) * scale + scale


cdef inline vec expm1_moderate(vec x) noexcept nogil:
    """eˣ − 1 for |x| ≤ 80."""
    cdef vec rounded = x * splat(math.M_LOG2E) + rounder()
    cdef vec scale = power_of_two(rounded)
    return expm1_remainder(x, rounded - rounder()) * scale + (scale - 1.0)


cdef inline vec tanh(vec x) noexcept nogil:
    """By the addition formula, with x = r + n ln 2 / 2, whose second part has a rational tanh."""
    x = at_most(splat(20), at_least(splat(-20), x))  # tanh 20 rounds to 1 in both types
    cdef vec rounded = x * splat(2 * math.M_LOG2E) + rounder()
    cdef vec r = x - (rounded - rounder()) * splat(math.M_LN2 / 2)
    cdef vec z = r * r, series
    if SINGLE:
        series = polynomial(z, 2, [-0.333312763, 0.131107947])
    else:
        series = polynomial(z, 6, [
            -0.3333333333333249, 0.1333333333278519, -0.0539682527842187, 0.02186937086203708,
            -0.008857313242767752, 0.0034448883096770354])
    cdef vec small = r + r * z * series
    cdef vec below = power_of_two(rounded) - 1.0, above = power_of_two(rounded) + 1.0
    return (above * small + below) / (below * small + above)


cdef inline vec log_reduced(vec f, vec n) noexcept nogil:
    """log(2ⁿ (1 + f)) for 1 + f between √½ and √2, by the series of artanh."""
    cdef vec s = f / (f + 2.0)
    cdef vec z = s * s
    cdef vec series
    if SINGLE:
        series = polynomial(z, 3, [0.666666856, 0.39988551, 0.295903174])
    else:
        series = polynomial(z, 7, [
            0.66666666666666696, 0.39999999999893221, 0.28571428628810996, 0.22222210674238516,
            0.18182922513515942, 0.15330617306743305, 0.14630031364122861])
    return n * ln2_head() + (f - (s * (f - z * series) - n * ln2_tail()))


cdef inline vec log(vec x) noexcept nogil:
    cdef vec shift = splat(1ULL << mantissa_bits())
    cdef vec infinity = splat(math.INFINITY)
    small = less(x, splat(1) / shift)  # lifts subnormals into the normal range
    lowest = as_bits(splat(math.M_SQRT1_2))
    raised = as_bits(where(small, x * shift, x)) + (as_bits(splat(1)) - lowest)
    cdef vec n = as_vec((raised >> mantissa_bits()) | as_bits(shift)) - shift
    n = n - splat(exponent_bias()) - only(small, splat(mantissa_bits()))
    cdef vec value = log_reduced(as_vec((raised & ~as_bits(-infinity)) + lowest) - 1.0, n)
    value = where(less(splat(0), x), value, where(equal(x, splat(0)), -infinity, splat(math.NAN)))
    return where(equal(x, infinity), x, value)


cdef inline vec log1p_unit(vec x) noexcept nogil:
    """log(1 + x) for x between 0 and 1."""
    halve = less(splat(math.M_SQRT2 - 1), x)
    return log_reduced(where(halve, x * 0.5 - 0.5, x), only(halve, splat(1)))


cdef inline Pair sine_and_cosine(vec x) noexcept nogil:
    cdef vec rounded = x * splat(math.M_1_PI) + rounder()
    cdef vec n = rounded - rounder()
    cdef vec r, z, sine, cosine
    if SINGLE:
        r = x - n * splat(3.140625) - n * splat(0.0009670257568359375)
        r = r - n * splat(6.277114152908325e-07) - n * splat(1.2154201013012384e-10)
        z = r * r
        sine = polynomial(
            z, 5, [-0.166666667, 0.00833333272, -0.000198410754, 2.75356277e-06, -2.40610332e-08])
        cosine = polynomial(
            z, 5, [-0.5, 0.0416666588, -0.00138886372, 2.47734995e-05, -2.62727611e-07])
    else:
        r = x - n * splat(3.141592651605606) - n * splat(1.9841871583270443e-09)
        r = r - n * splat(1.03403659577805e-18) - n * splat(5.807711947958721e-28)
        z = r * r
        sine = polynomial(z, 8, [
            -0.16666666666666666, 0.0083333333333333124, -0.00019841269841253096,
            2.7557319218661113e-06, -2.5052107553693198e-08, 1.6058973249296029e-10,
            -7.6438418658530931e-13, 2.7298593101476841e-15])
        cosine = polynomial(z, 9, [
            -0.5, 0.041666666666666664, -0.0013888888888888805, 2.4801587301552777e-05,
            -2.7557319216927478e-07, 2.0876756177064055e-09, -1.1470690860215706e-11,
            4.7773215465263084e-14, -1.5160249995649305e-16])
    # The bias in `rounded` is odd, so its last bit is clear when n is odd.
    cdef vec sign = as_vec(~as_bits(rounded) << (8 * sizeof(real) - 1))
    cdef Pair result = Pair(flip(r + r * z * sine, sign), flip(z * cosine + 1.0, sign))
    if any_set(less(splat(reducible_angle()), magnitude(x))):
        return mend_huge_angles(x, result)
    return result


cdef inline real reducible_angle() noexcept nogil:
    """Up to here, n times each part of π above is exact."""
    return 32768 if SINGLE else 16777216


cdef inline Pair mend_huge_angles(vec x, Pair result) noexcept nogil:
    cdef real sines[LANES]
    cdef real cosines[LANES]
    store(sines, result.value)
    store(cosines, result.slope)
    for i in range(LANES):
        if math.fabs(lane(x, i)) > reducible_angle():
            sines[i] = math.sin(lane(x, i))
            cosines[i] = math.cos(lane(x, i))
    return Pair(load(sines), load(cosines))


cdef inline Pair normal_distribution(vec x) noexcept nogil:
    """Φ(x) and its density, accurate in the lower tail too."""
    cdef vec bell = exp_below(x * x * splat(-0.5))
    cdef vec t = splat(4) / (magnitude(x) + 4.0)
    cdef vec u = t + t - 1.0
    cdef vec ratio
    if SINGLE:
        ratio = polynomial(u, 9, [
            0.188821293, 0.151974301, 0.0967835371, 0.0466276544, 0.0151101291, 0.00189608321,
            -0.000920661747, -0.000401078204, 0.000108732505])
    else:
        ratio = polynomial(u, 11, [
            0.18882128260393788, 0.15197416049297274, 0.096784350185551121, 0.046630464489943402,
            0.015099143722843831, 0.0018850472407764675, -0.00086992309360256373,
            -0.00040770460139798068, 3.3336090869307535e-05, 5.7773630874248008e-05,
            -4.7710440637801857e-07])
        ratio += (u * u * u) * (u * u * u) * (u * u * u) * (u * u) * polynomial(u, 11, [
            -8.7856821855838722e-06, 1.7915387047869368e-07, 1.4785950202586915e-06,
            -1.5693555854244134e-07, -2.5272891055186513e-07, 6.635897864914938e-08,
            3.5875185169395768e-08, -1.8871021986326752e-08, -1.8189548414198711e-09,
            2.944623145408513e-09, -5.4940827314933665e-10])
    cdef vec tail = bell * t * ratio
    return Pair(where(less(x, splat(0)), tail, 1.0 - tail), bell * splat(0.3989422804014327))
