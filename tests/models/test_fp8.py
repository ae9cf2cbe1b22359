"""FP8 checkpoints. Each has a twin that holds code times scale in F32, and the two must give the same bits."""

import json

import numpy as np
import pytest
from support import library, tiny_models

SIZES = [m * 2.0**-9 for m in range(8)] + [(8 + m) * 2.0 ** (e - 10) for e in range(1, 16) for m in range(8)]
E4M3 = np.array(SIZES + [-size for size in SIZES], np.float32)
NAN_CODE = 0x7F
MATRIX = "model.layers.0.mlp.down_proj.weight"


def compressed(**weights):
    group = {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float"} | weights}
    return {"quant_method": "compressed-tensors", "format": "float-quantized", "config_groups": {"group_0": group}}


# The config, the scales' name, and the rows and columns of a tile, with 0 for all.
SCHEMES = {
    "blocks": ({"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}, "_scale_inv", (128, 128)),
    "small blocks": (compressed(strategy="block", block_structure=[24, 32]), "_scale", (24, 32)),
    "rows": (compressed(strategy="channel"), "_scale", (1, 0)),
    "tensors": ({"quant_method": "fp8", "activation_scheme": "static"}, "_scale", (0, 0)),
}


def encode(values, tile):
    """The codes, the scales, and the weights that they stand for."""
    height, width = (size or whole for size, whole in zip(tile, values.shape[-2:], strict=True))
    rows, columns = np.arange(values.shape[-2]), np.arange(values.shape[-1])
    peaks = np.maximum.reduceat(np.maximum.reduceat(np.abs(values), rows[::height], -2), columns[::width], -1)
    scales = (peaks / 448).astype(np.float32)
    spread = scales[..., rows // height, :][..., columns // width]
    codes = np.minimum(np.searchsorted(SIZES, np.abs(values) / spread), NAN_CODE - 1) | (values < 0) << 7
    return codes.astype(np.uint8), scales, E4M3[codes] * spread


def is_quantised(name, values):
    return "proj" in name and "bias" not in name and values.ndim >= 2


def write_pair(tmp_path, variant, scheme, edit=None, **settings):
    """Gives the FP8 folder and its twin. `edit(config, tensors)` changes the first."""
    scheme_config, suffix, tile = SCHEMES[scheme]
    plain, stored = {}, {}

    def take(config, tensors):
        for name, values in tensors.items():
            plain[name] = stored[name] = values
            if is_quantised(name, values):
                stored[name], stored[name + suffix], plain[name] = encode(values, tile)
            if is_quantised(name, values) and tile == (0, 0):
                stored[name + suffix] = stored[name + suffix].reshape(values.shape[:-2])
                stored[name.removesuffix("weight") + "input_scale"] = np.ones((), np.float32)

    twin = tiny_models.write(tmp_path / "twin", variant, take, **settings)
    tiny_models.write_safetensors(twin / "model.safetensors", plain, "F32")
    folder = tiny_models.write(tmp_path / "fp8", variant, **settings)
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": dict(scheme_config)}
    if edit:
        edit(config, stored)
    (folder / "config.json").write_text(json.dumps(config))
    tiny_models.write_safetensors(folder / "model.safetensors", stored, "F32", byte_dtype="F8_E4M3")
    return folder, twin


def logits(path, **options):
    with library.Model(path, **options) as model:
        return model.logits(tiny_models.random_tokens(9))


def fuse_experts(tensors):
    """As transformers holds them."""
    for first in [name for name in tensors if name.endswith("experts.0.down_proj.weight")]:
        prefix = first.removesuffix("0.down_proj.weight")
        count = sum(name.startswith(prefix) and name.endswith("down_proj.weight") for name in tensors)
        for suffix in ["", "_scale"]:
            gate, up, down = (
                np.stack([tensors.pop(f"{prefix}{i}.{kind}_proj.weight{suffix}") for i in range(count)])
                for kind in ["gate", "up", "down"]
            )
            tensors[f"{prefix}gate_up_proj{suffix}"] = np.concatenate([gate, up], 1)
            tensors[f"{prefix}down_proj{suffix}"] = down


ODD = {"num_hidden_layers": 1, "intermediate_size": 300}


@pytest.mark.parametrize(
    ("variant", "scheme", "edit", "settings"),
    [
        *[("llama", scheme, None, ODD) for scheme in SCHEMES],
        ("qwen3_moe", "small blocks", None, {}),
        ("qwen3_moe", "rows", lambda config, tensors: fuse_experts(tensors), {}),
    ],
)
def test_a_weight_is_its_code_times_its_scale(variant, scheme, edit, settings, tmp_path):
    folder, twin = write_pair(tmp_path, variant, scheme, edit, **settings)
    for options in [{"device": "reference"}, {"precision": "exact"}, {"precision": "exact", "batch": 1}]:
        np.testing.assert_array_equal(logits(folder, **options), logits(twin, **options))
    files = [library.quantize(path, path / "out.gguf", "f32") for path in (folder, twin)]
    np.testing.assert_array_equal(*map(logits, files))
    described = library.describe(folder)
    assert described["parameters"] == library.describe(twin)["parameters"] and "FP8" in described["weight_types"]


def test_a_nan_code_is_no_number(tmp_path):
    folder, _ = write_pair(tmp_path, "llama", "rows", lambda config, tensors: tensors[MATRIX].put(70, NAN_CODE | 0x80))
    with pytest.raises(library.HeadraceError, match="ffn_down.weight holds NaN in row 0"):
        library.quantize(folder, tmp_path / "out.gguf", "f32")


def with_scales(*shape, dtype=np.float32):
    return lambda config, tensors: tensors.update({MATRIX + "_scale": np.ones(shape, dtype)})


@pytest.mark.parametrize(
    ("scheme", "edit", "status", "message"),
    [
        ("rows", lambda config, tensors: tensors.pop(MATRIX + "_scale"), "format", f"but no {MATRIX}_scale"),
        ("rows", with_scales(63, 1), "format", "fits neither its weights"),
        ("rows", with_scales(0, 1), "format", "fits neither its weights"),
        ("rows", with_scales(64, 0), "format", "fits neither its weights"),
        ("small blocks", with_scales(2, 5), "format", "nor the block size"),
        ("rows", with_scales(64, 10), "unsupported", "every 16 columns"),
        ("rows", with_scales(64, 1, dtype=np.int32), "unsupported", "has type I32"),
        ("rows", lambda config, tensors: tensors.update({MATRIX + "_zero_point": np.ones(1)}), "unsupported", "zero_p"),
    ],
)
def test_scales_that_do_not_fit_are_refused(scheme, edit, status, message, tmp_path):
    with pytest.raises(library.HeadraceError, match=message) as refusal:
        library.describe(write_pair(tmp_path, "llama", scheme, edit)[0])
    assert refusal.value.status == status


@pytest.mark.oracle
def test_torch_reads_the_codes_and_transformers_the_scales_as_we_do(tmp_path):
    import safetensors.torch
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    folder, twin = write_pair(tmp_path, "qwen3", "blocks", num_hidden_layers=1, **tiny_models.WIDE)
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in stored if name + "_scale_inv" in stored]:
        pair = {"weight": [stored[name]], "weight_scale_inv": [stored.pop(name + "_scale_inv")]}
        stored[name] = Fp8Dequantize(None).convert(pair, full_layer_name=name)[name]
    safetensors.torch.save_file(stored, twin / "model.safetensors")
    np.testing.assert_array_equal(logits(folder), logits(twin))
