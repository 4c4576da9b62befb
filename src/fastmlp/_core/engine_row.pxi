# Part of engine.pyx: an ensemble as a C function of one row.


@cython.final
cdef class RowFunction:
    """`function(job, scratch)`, as two addresses that hold for as long as this object lives.

    The scratch is `scratch_size` numbers. The caller starts it with the row, padded with zeros to
    a multiple of `lanes`, and finds the mean of the networks' outputs at `result`. They have dense
    and transform stages only, and the same inputs and outputs, and nothing may change them.
    """

    cdef LoneRow plan
    cdef tuple kept
    cdef readonly size_t function, job
    cdef readonly intp scratch_size, lanes, result

    def __cinit__(self, tuple engines):
        cdef Engine engine
        cdef intp member, index, depth = 0, count = 0
        for engine in engines:
            depth = max(depth, engine.net.depth)
            for stage in engine.stages:
                if stage.kind not in ("dense", "transform"):
                    raise ValueError(f"compiled code cannot call a stage of the kind {stage.kind}")
                count += most_moves(stage.outputs)
        moves, results = bytearray(count * sizeof(Move)), bytearray(len(engines) * sizeof(intp))
        self.kept = engines, moves, results
        self.plan = LoneRow(
            <Move*><char*>moves, 0, <intp*><char*>results, len(engines), engines[0].n_outputs)

        for index in range(depth):
            self.scratch_size = padded(engines[0].n_inputs)
            for member, engine in enumerate(engines):
                net, latest = &engine.net, &self.plan.results[member]
                # Two buffers take turns to hold a member's layers.
                target = self.scratch_size + index % 2 * net.widest
                self.scratch_size += 2 * net.widest
                if index < net.depth:
                    columns = net.layers[index + 1].size
                    plan_stage(&self.plan, &net.stages[index], latest[0], target, columns)
                    latest[0] = target
        self.function, self.job = <size_t>&predict_lone_row, <size_t>&self.plan
        self.result, self.lanes = self.plan.results[0], LANES
