"""The C functions that an exported file draws on.

`$` stands for the model's prefix and `real` for its type. In float32, libm's functions and the
decimal literals get their suffix. The maths follows `_core/stages/activation.pxd`.
"""

import math
import re
import string
from typing import Any

import numpy as np

_VECTORS = """
/* GCC and Clang work on several numbers at once. For other compilers a vector is one number. */
#ifdef __GNUC__
#if defined(__AVX512F__)
#define $BYTES 64
#elif defined(__AVX__)
#define $BYTES 32
#else
#define $BYTES 16
#endif
typedef real $vec __attribute__((vector_size($BYTES)));
typedef @unsigned $bits __attribute__((vector_size($BYTES)));
#define $LESS(a, b) (($bits)((a) < (b)))
#define $ALIGNED __attribute__((aligned($BYTES)))
#define $INLINE static inline __attribute__((always_inline))
#else
typedef real $vec;
typedef @unsigned $bits;
#define $LESS(a, b) (($bits)0 - ($bits)((a) < (b)))
#define $ALIGNED
#define $INLINE static inline
#endif

/* Layers, and rows of weights, are padded to whole vectors. */
#define $LANES ((int)(sizeof($vec) / sizeof(real)))
#define $PADDED(n) (((n) + $LANES - 1) / $LANES * $LANES)
"""

_FUNCTIONS = """
$INLINE $vec $load(const real *at) { $vec x; memcpy(&x, at, sizeof x); return x; }

$INLINE void $store(real *at, $vec x) { memcpy(at, &x, sizeof x); }

$INLINE $vec $all(real x) { $vec zeros = {0}; return x - zeros; }

$INLINE $bits $as_bits($vec x) { $bits b; memcpy(&b, &x, sizeof b); return b; }

$INLINE $vec $as_vec($bits b) { $vec x; memcpy(&x, &b, sizeof x); return x; }

$INLINE $vec $magnitude($vec x) { return $as_vec($as_bits(x) & @all_but_sign); }

/* a < b ? yes : no */
$INLINE $vec $if_less($vec a, $vec b, $vec yes, $vec no)
{
    $bits mask = $LESS(a, b);
    return $as_vec((mask & $as_bits(yes)) | (~mask & $as_bits(no)));
}

$INLINE $vec $each(real (*function)(real), $vec x)
{
    real lanes[$LANES];
    $store(lanes, x);
    for (int i = 0; i < $LANES; i++) lanes[i] = function(lanes[i]);
    return $load(lanes);
}

/* For x <= 20, exp(x) = scale * (1 + the result), where scale is a power of two, or zero. */
$INLINE $vec $split_exp($vec x, $vec *scale)
{
    /* Adding this rounds to an integer, and leaves it in the low bits as a biased exponent. */
    const real rounder = @rounder, lowest = @lowest;
    $vec rounded = x * 1.4426950408889634 + rounder;
    $vec n = $magnitude(rounded) - rounder; /* so that -ffast-math cannot cancel the two */
    $vec r = $if_less(x, $all(lowest), $all(0), x - n * 0.6931471805599453);
    $vec r2 = r * r, r4 = r2 * r2;
    /* Taylor's series, in groups that need not wait for each other. */
@series
    *scale = $if_less(x, $all(lowest), $all(0), $as_vec($as_bits(rounded) << @mantissa));
    return r + r2 * series;
}

$INLINE $vec $exp_below($vec x)
{
    $vec scale, rest = $split_exp(x, &scale);
    return scale * rest + scale;
}

$INLINE $vec $expm1_below($vec x)
{
    $vec scale, rest = $split_exp(x, &scale);
    return scale * rest + (scale - 1.0);
}

$INLINE $vec $relu($vec x, $vec *slope)
{
    $vec value = $if_less(x, $all(0), $all(0), x);
    *slope = $if_less($all(0), x, $all(1), value);
    return value;
}

$INLINE $vec $leaky_relu($vec x, $vec *slope)
{
    *slope = $if_less($all(0), x, $all(1), $all(0.01));
    return x * *slope;
}

$INLINE $vec $sigmoid($vec x, $vec *slope)
{
    $vec decay = $exp_below(-$magnitude(x)), upper = 1.0 / (decay + 1.0);
    *slope = decay * upper * upper;
    return $if_less(x, $all(0), decay, $all(1)) * upper;
}

$INLINE $vec $tanh($vec x, $vec *slope)
{
    $vec fall = $expm1_below(-2.0 * $magnitude(x));
    $vec value = $if_less(x, $all(0), fall, -fall) / (fall + 2.0);
    *slope = 1.0 - value * value;
    return value;
}

$INLINE $vec $scaled_elu($vec x, $vec *slope, real scale, real depth)
{
    $vec below = depth * $expm1_below(-$magnitude(x));
    *slope = $if_less($all(0), x, $all(scale), below + depth);
    return $if_less($all(0), x, scale * x, below);
}

$INLINE $vec $elu($vec x, $vec *slope) { return $scaled_elu(x, slope, 1, 1); }

$INLINE $vec $selu($vec x, $vec *slope)
{
    return $scaled_elu(x, slope, 1.0507009873554805, 1.7580993408473766);
}

$INLINE $vec $gelu($vec x, $vec *slope)
{
    $vec gate = 0.5 * $each(erfc, -0.7071067811865476 * x);
    *slope = gate + x * 0.3989422804014327 * $exp_below(-0.5 * x * x);
    return x * gate;
}

$INLINE $vec $silu($vec x, $vec *slope)
{
    $vec scale, rest = $split_exp(-$magnitude(x), &scale);
    $vec below = $if_less(x, $all(0), x * scale, $all(0)), divisor = scale * rest + (scale + 1.0);
    $vec decay = scale * rest + scale;
    *slope = ($if_less(x, $all(0), decay, $all(1)) + x * decay / divisor) / divisor;
    return (below * rest + $if_less(x, $all(0), below, x)) / divisor;
}

/* tanh(softplus(x)) = n / (n + 2) with n = exp(x) * (exp(x) + 2), which is 1 from x = 20 on. */
$INLINE $vec $mish($vec x, $vec *slope)
{
    $vec grown = $exp_below($if_less($all(20), x, $all(20), x));
    $vec n = grown * (grown + 2.0), inverse = 1.0 / (n + 2.0), gate = n * inverse;
    *slope = gate + $if_less(x, $all(20), 4.0 * (n - grown) * inverse * inverse * x, $all(0));
    return x * gate;
}

$INLINE $vec $softplus($vec x, $vec *slope)
{
    $vec unused;
    *slope = $sigmoid(x, &unused);
    return $relu(x, &unused) + $each(log1p, $exp_below(-$magnitude(x)));
}

$INLINE $vec $sin($vec x, $vec *slope) { *slope = $each(cos, x); return $each(sin, x); }

$INLINE $vec $exp($vec x, $vec *slope) { return *slope = $each(exp, x); }

/* Apply an activation in place, and keep its derivatives unless slopes is NULL. */
$INLINE void $activate($vec (*function)($vec, $vec *), real *z, real *slopes, int n)
{
    for (int j = 0; j < n; j += $LANES) {
        $vec slope;
        $store(z + j, function($load(z + j), &slope));
        if (slopes) $store(slopes + j, slope);
    }
}

$INLINE void $softmax(real *z, int n)
{
    real top = z[0], total = 0;
    for (int j = 1; j < n; j++) top = z[j] > top ? z[j] : top;
    for (int j = 0; j < n; j++) total += z[j] = exp(z[j] - top);
    for (int j = 0; j < n; j++) z[j] /= total;
}

/* out = x * weights + biases, which may be NULL. The weights have a padded row for each input. */
$INLINE void $dense(
    const real *x, int inputs, const void *weights, const real *biases, real *out, int outputs)
{
    const size_t row = $PADDED((size_t)outputs);
    const real *w = (const real *)weights;
    const int whole = inputs - inputs % 4;
    for (int j = 0; j < outputs; j += $LANES) $store(out + j, biases ? $load(biases + j) : $all(0));
    for (int i = 0; i < whole; i += 4, w += 4 * row)
        for (int j = 0; j < outputs; j += $LANES) {
            $vec four = x[i] * $load(w + j) + x[i + 1] * $load(w + row + j)
                + x[i + 2] * $load(w + 2 * row + j) + x[i + 3] * $load(w + 3 * row + j);
            $store(out + j, $load(out + j) + four);
        }
    for (int i = whole; i < inputs; i++, w += row)
        for (int j = 0; j < outputs; j += $LANES)
            $store(out + j, $load(out + j) + x[i] * $load(w + j));
}

/* A column's change of units: curve((x - centre) * rate) * gain + offset. */
typedef enum { $LINE, $ASINH, $SINH, $EXP } $curve;
typedef struct { $curve curve; real centre, rate, gain, offset; } $units;

$INLINE void $transform(const real *x, const $units *units, real *out, real *slopes, int n)
{
    for (int j = 0; j < n; j++) {
        real z = (x[j] - units[j].centre) * units[j].rate, slope = 1;
        if (units[j].curve == $ASINH) {
            real size = fabs(z), hypotenuse = size < 1.0e9 ? sqrt(z * z + 1) : size;
            z = copysign(log(size + hypotenuse), z);
            slope = 1 / hypotenuse;
        } else if (units[j].curve == $SINH) {
            real rising = exp(z) / 2, falling = 0.25 / rising;
            z = rising - falling;
            slope = rising + falling;
        } else if (units[j].curve == $EXP) {
            z = slope = exp(z);
        }
        out[j] = z * units[j].gain + units[j].offset;
        if (slopes) slopes[j] = slope * units[j].rate * units[j].gain;
    }
}

$INLINE void $multiply(const real *a, const real *b, real *out, int n)
{
    for (int j = 0; j < n; j++) out[j] = a[j] * b[j];
}

/* Multiply d by the Jacobian of softmax at its result p, which is the same in both directions. */
$INLINE void $through_softmax(const real *p, real *d, int n)
{
    real mean = 0;
    for (int j = 0; j < n; j++) mean += p[j] * d[j];
    for (int j = 0; j < n; j++) d[j] = p[j] * (d[j] - mean);
}

/* out = weights * d, whose padding is zero. */
$INLINE void $dense_back(const real *d, int outputs, const void *weights, real *out, int inputs)
{
    const real *w = (const real *)weights;
    for (int i = 0; i < inputs; i++, w += $PADDED(outputs)) {
        real lanes[$LANES];
        $vec sums = $all(0);
        for (int j = 0; j < outputs; j += $LANES) sums += $load(w + j) * $load(d + j);
        $store(lanes, sums);
        out[i] = 0;
        for (int j = 0; j < $LANES; j++) out[i] += lanes[j];
    }
}
"""


class _Blanks(string.Template):
    delimiter = "@"


def support_for(code: str, dtype: np.dtype[Any]) -> str:
    """The definitions that some code needs, and no others, since compilers warn of unused ones."""
    needed: list[str] = []
    for definition in reversed(_FUNCTIONS.strip().split("\n\n")):
        names = re.findall(r"^\$INLINE \S+ (\$\w+)|(\$\w+);$", definition, re.M)
        if any(re.search(rf"\{function or kind}\b", code) for function, kind in names):
            needed.insert(0, definition)
            code += definition
    text = _Blanks("\n\n".join([_VECTORS.strip(), *needed])).substitute(_constants(dtype))
    if dtype == np.float32:
        libm = r"(?<![$\w])(?:exp|log|log1p|sqrt|fabs|copysign|erfc|sin|cos)(?=[(,])"
        # Comments are matched only so that they are passed over.
        pattern = rf"(/\*.*?\*/)|{libm}|\d+\.\d+(?:e-?\d+)?"
        text = re.sub(pattern, lambda found: found[1] or found[0] + "f", text)
    return text


def _constants(dtype: np.dtype[Any]) -> dict[str, object]:
    info, single = np.finfo(dtype), dtype == np.float32
    bias = info.maxexp - 1
    groups = [
        f"{1 / math.factorial(n)!r} + r * {1 / math.factorial(n + 1)!r}"
        for n in range(2, 8 if single else 14, 2)
    ]
    lines = [f"    $vec p{i} = {group};" for i, group in enumerate(groups)]
    rest = "p2" if single else "(p2 + r2 * p3) + r4 * r4 * (p4 + r2 * p5)"
    return {
        "unsigned": f"uint{info.bits}_t",
        "mantissa": info.nmant,
        "rounder": f"{1.5 * 2**info.nmant + bias:.1f}",
        "lowest": -bias * math.log(2),
        "all_but_sign": f"{2 ** (info.bits - 1) - 1:#x}u",
        "series": "\n".join([*lines, f"    $vec series = p0 + r2 * p1 + r4 * {rest};"]),
    }
