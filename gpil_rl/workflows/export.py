"""`gpil export`: a policy or a reward as an ONNX file that needs nothing of this toolkit."""

import copy
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from gpil_data.errors import GpilError
from gpil_data.files import replacing, require
from gpil_data.layout import Layout, Observations
from gpil_models.rewards.proximity import ProximityEnsemble
from gpil_rl.algorithms.chunk_policy import ChunkPolicy
from gpil_rl.algorithms.policy import FinalPolicy
from gpil_rl.presets import merged
from gpil_rl.workflows.graphs import ChunkGraph, PolicyGraph, RewardGraph

Arrays = dict[str, np.ndarray]
OPSET = 18
EXAMPLES = 7  # the batch that is traced and checked
TOLERANCE = 1e-3  # of an output's size. It finds a wrong graph, and leaves room for rounding on wild inputs.


def export_onnx(model: FinalPolicy | ProximityEnsemble, out: str | Path) -> list[str]:
    """Write a policy or a reward as one ONNX file, which takes raw observations in batches of any size.

    The file is kept only if onnxruntime gives the model's own results on random observations.

    Args:
        model: From `load_policy` or `load_reward`.
        out: A file ending in `.onnx`.

    Returns:
        A line for each input and output, with its type and its `[B, ...]` shape.
    """
    if Path(out).suffix.lower() != ".onnx" or Path(out).is_dir():
        raise GpilError(f"the output must be a file ending in .onnx, and {out} is not")
    layout = model.policy.spec.layout if isinstance(model, FinalPolicy) else model.profile.layout
    if layout.sight:
        raise GpilError(
            f"cannot export a model that reads frames through the backbone {layout.sight.backbone}"
        )
    for package in ("onnxscript", "onnxruntime"):
        require(package, "Exporting", "onnxscript onnxruntime")
    import onnxruntime

    graph, inputs, expected = policy_case(model) if isinstance(model, FinalPolicy) else reward_case(model)
    content = traced(graph, inputs)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    results = dict(zip([each.name for each in session.get_outputs()], session.run(None, inputs), strict=True))
    for name, wanted in expected.items():
        size = max(1.0, float(np.abs(wanted).max()))
        if not np.allclose(results[name], wanted, rtol=0, atol=TOLERANCE * size):
            raise GpilError(f"cannot export this model: in ONNX its {name} differs from that in Python")
    with replacing(Path(out)) as scratch:
        scratch.write_bytes(content)
    return [
        f"{role:<6} {name}: {array.dtype} [{', '.join(map(str, ['B', *array.shape[1:]]))}]"
        for role, arrays in (("input", inputs), ("output", results))
        for name, array in arrays.items()
    ]


def policy_case(final: FinalPolicy) -> tuple[nn.Module, Arrays, Arrays]:
    """The graph, inputs for it, and what Python makes of them."""
    policy = copy.deepcopy(final.policy).cpu().eval()
    layout = policy.spec.layout
    inputs, obs = random_observations(layout, "obs", seed=0)
    if isinstance(policy, ChunkPolicy):
        policy.forget()
        inputs["noise"] = policy.noise(EXAMPLES, copy.deepcopy(policy.rng))
        steps = [named(FinalPolicy(policy)(obs), "action") for _ in range(policy.config.executed)]
        chunks = {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}
        return ChunkGraph(policy), inputs, chunks
    if policy.discrete:
        with torch.no_grad():
            expected = {"logits": policy.actor(policy.tensor(layout.pack(obs)), exact=True).numpy()}
    else:
        expected = named(FinalPolicy(policy)(obs), "action")
    return PolicyGraph(policy), inputs, expected


def reward_case(reward: ProximityEnsemble) -> tuple[nn.Module, Arrays, Arrays]:
    model = copy.deepcopy(reward).cpu().eval()
    inputs, obs = random_observations(model.profile.layout, "obs", seed=0)
    next_inputs, next_obs = random_observations(model.profile.layout, "next_obs", seed=1)
    expected = {
        "reward": model.reward(obs, next_obs),
        "proximity": model.proximity(obs),
        "uncertainty": model.uncertainty(obs),
    }
    return RewardGraph(model), inputs | next_inputs, expected


def named(batch: Any, name: str) -> Arrays:
    """The arrays in nested dicts and tuples, as `NAME/KEY`."""
    if isinstance(batch, np.ndarray):
        return {name: batch}
    entries = batch.items() if isinstance(batch, dict) else enumerate(batch)
    return {path: array for key, entry in entries for path, array in named(entry, f"{name}/{key}").items()}


def random_observations(
    layout: Layout, name: str, seed: int, count: int = EXAMPLES
) -> tuple[Arrays, Observations]:
    """A batch, as the file's inputs and as the Python model takes it. It sets the inputs' types."""
    rng, inputs, trees = np.random.default_rng(seed), {}, []
    for part, origin in zip(layout.parts, layout.origins or ((),) * len(layout.parts), strict=True):
        shape = (count, *part.shape)
        array: np.ndarray
        if part.kind == "index":
            array = part.start + rng.integers(part.size, size=count)
        elif part.kind == "grid" or part.dtype == "uint8":
            array = rng.integers(2 if part.kind == "grid" else 256, size=shape, dtype=np.uint8)
        else:
            array = rng.standard_normal(shape, dtype=np.float32)
            # Columns that lie far from zero would lose their digits in float32.
            array = array + np.reshape(origin, part.shape) if any(origin) else array
        inputs["/".join([name, *part.path])] = array
        tree: Any = array
        for key in reversed((name, *part.path)):
            tree = {key: tree}
        trees.append(tree)
    return inputs, reduce(merged, trees)[name]


def traced(graph: nn.Module, inputs: Arrays) -> bytes:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    tensors = tuple(map(torch.from_numpy, inputs.values()))
    outputs = list(graph.eval()(*tensors))
    with quietly():
        try:
            program = torch.onnx.export(
                graph,
                tensors,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=(({0: "batch"},) * len(tensors),),
                opset_version=OPSET,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = " ".join(str(error.__cause__ or error).split())[:300]
            raise GpilError(f"cannot export this model, since torch cannot trace it: {cause}") from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # each node names the local file that it came from
    return program.model_proto.SerializeToString()


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter warns of its own internals, and of packages that it could have used."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
