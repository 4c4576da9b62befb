"""ONNX Runtime with all its graph optimisations."""

import os
import tempfile
from functools import partial
from pathlib import Path

import onnxruntime

from bench.contenders import repeatable
from bench.contenders.fastmlp import network
from bench.problems import Problem
from bench.worker import Trial


def predict(problem: Problem) -> Trial:
    options = onnxruntime.SessionOptions()
    # Left alone, the runtime ignores the cores that the process is confined to.
    if hasattr(os, "sched_getaffinity"):
        options.intra_op_num_threads = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        network(problem).to_onnx(path)
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    (source,), (result,) = session.get_inputs(), session.get_outputs()
    return repeatable(partial(session.run, [result.name], {source.name: problem.inputs()}))
