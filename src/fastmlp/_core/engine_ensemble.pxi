# Part of engine.pyx: several networks as one model.


def predict_ensemble(tuple engines, cnp.ndarray shares, X, threads, /):
    """The sum of the outputs times their shares in float64, or None as for `Engine.predict`.

    The networks have the same inputs and outputs, and no thread may be training them. `shares` is
    contiguous float64, with an entry for each.
    """
    cdef Prediction job
    cdef Engine engine
    cdef double work = 0
    memset(&job, 0, sizeof(job))
    room = bytearray(len(engines) * sizeof(Pass))
    job.members = <Pass*><char*>room
    for engine in engines:
        common = &job.members[job.member_count]
        if not (engine.begin_pass(common, &job.team, X, None) and are_threads(threads)):
            return None
        work += work_of(common, common.batch_rows)
        job.member_count += 1
    first = job.members
    cdef cnp.npy_intp[2] shape = [first.batch_rows, first.net.layers[first.net.depth].size]
    cdef int vector = is_vector(X)
    out = cnp.PyArray_ZEROS(2 - vector, shape + vector, cnp.NPY_DOUBLE, False)
    if not shape[0]:
        return out
    job.sums, job.shares = <double*>address(out), <double*>address(shares)
    form_team(&job.team, work, threads)
    scratch = borrow_scratch(plan_prediction(&job))
    job.scratch = <size_t>address(scratch)
    execute(&job.team, predict, &job)
    return_scratch(scratch)
    return None if first.suspect and not all_within(X, threads) else out
