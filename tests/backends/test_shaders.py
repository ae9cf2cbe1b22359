"""The four WGSL files that define the operators are run, and `exact` on the CPU agrees with them."""

import itertools
import struct

import numpy as np
import pytest
from support.operators import Device, relative_error, store

pytestmark = pytest.mark.oracle
TOLERANCE = 1e-5


class Shaders:
    """Runs an entry point of a file. Arrays are storage buffers, which get their results in place."""

    def __init__(self, folder):
        import wgpu

        adapters = wgpu.gpu.enumerate_adapters_sync()
        able = [adapter for adapter in adapters if {"shader-f16", "subgroup"} <= adapter.features]
        if not able:
            pytest.skip("no WebGPU adapter has f16 and subgroups: install mesa-vulkan-drivers")
        adapter = min(able, key=lambda adapter: adapter.info["adapter_type"] != "CPU")
        self.device = adapter.request_device_sync(required_features=["shader-f16", "subgroup"])
        self.folder, self.usage = folder, wgpu.BufferUsage

    def load(self, pattern, edits):
        (path,) = self.folder.glob(pattern)
        # wgpu takes subgroups as a feature of the device, and refuses the directive.
        source = path.read_text().replace("enable subgroups;", "")
        for old, new in edits:
            assert old in source
            source = source.replace(old, new)
        return self.device.create_shader_module(code=source)

    def run(self, pattern, entry, grid, uniforms, arrays, constants=None, edits=()):
        """`arrays` follow the uniforms in the order of their bindings, with None for one that is not used."""
        device = self.device
        stage = {"module": self.load(pattern, edits), "entry_point": entry, "constants": constants or {}}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        buffers = {0: device.create_buffer_with_data(data=uniforms, usage=self.usage.UNIFORM)}
        for binding, array in enumerate(arrays, 1):
            if array is not None:
                words = array.tobytes() + bytes(-array.nbytes % 4)
                usage = self.usage.STORAGE | self.usage.COPY_SRC
                buffers[binding] = device.create_buffer_with_data(data=words, usage=usage)
        entries = [{"binding": binding, "resource": {"buffer": buffer}} for binding, buffer in buffers.items()]

        encoder = device.create_command_encoder()
        work = encoder.begin_compute_pass()
        work.set_pipeline(pipeline)
        work.set_bind_group(0, device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries))
        work.dispatch_workgroups(*grid)
        work.end()
        device.queue.submit([encoder.finish()])
        for binding, array in enumerate(arrays, 1):
            if array is not None:
                array.flat = np.frombuffer(device.queue.read_buffer(buffers[binding]), array.dtype, array.size)


@pytest.fixture(scope="module")
def shaders(test_data):
    return Shaders(test_data / "shaders")


@pytest.fixture
def cpu():
    with Device("cpu") as opened:
        yield opened


@pytest.mark.parametrize("entry", ["main", "main_subgroup"])
@pytest.mark.parametrize(
    ("width", "types", "one_plus", "with_residual"),
    [(3, "F32 F32", False, True), (1152, "F16 F32", True, True), (2561, "F32 F16", True, False)]
    + [(4608, "F16 F16", False, True)],
)
def test_norm_pair(shaders, cpu, normal, entry, width, types, one_plus, with_residual):
    rows, grid_width, epsilon = 5, 2, 1e-3
    x, residual = normal(rows, width), normal(rows, width)
    w1, w2 = (store(normal(width), name) for name in types.split())
    post, pre = np.zeros_like(x), np.zeros_like(x)
    uniforms = struct.pack("<IIfII12x", width, rows, epsilon, with_residual, grid_width)
    constants = {
        "RMS_NORM_OFFSET": one_plus,
        "POST_WEIGHT_IS_F16": w1.type.name == "F16",
        "PRE_WEIGHT_IS_F16": w2.type.name == "F16",
    }
    arrays = [x, residual, w1.data, w2.data, post, pre]
    shaders.run("norm_pair.wgsl", entry, (grid_width, 3), uniforms, arrays, constants)
    ours = cpu.norm_pair(
        x, residual=residual if with_residual else None, w1=w1, w2=w2, epsilon=epsilon, one_plus=one_plus
    )
    assert relative_error(ours[0], post) <= TOLERANCE
    assert relative_error(ours[1], pre) <= TOLERANCE


@pytest.mark.parametrize(
    ("entry", "width", "temperature"),
    [
        ("softmax_small_subgroup", 7, 1),
        ("softmax_small_subgroup", 256, 0.7),
        ("main_subgroup", 1, 1),
        ("main_subgroup", 257, 2),
        ("main_subgroup", 50257, 0.7),
    ],
)
def test_softmax(shaders, cpu, normal, entry, width, temperature):
    x = normal(4, width) * 3
    x[1, : width // 2] = x[3] = -np.inf
    wanted = np.ones_like(x)
    shaders.run("softmax*.wgsl", entry, (len(x),), struct.pack("<IIf4x", width, len(x), temperature), [x, wanted])
    found = cpu.softmax(x, temperature)
    for row in range(3):
        assert relative_error(found[row], wanted[row]) <= TOLERANCE
    np.testing.assert_array_equal(found[3], wanted[3])


@pytest.mark.parametrize(("tokens", "rows", "columns"), [(1, 1000, 256), (7, 150, 1152), (33, 31, 300), (4, 250, 5)])
def test_q4_k_matmul(shaders, cpu, normal, tokens, rows, columns):
    weight, x, alpha = store(normal(rows, columns), "Q4_K"), normal(tokens, columns), -0.6
    wanted = np.zeros((tokens, rows), np.float32)
    uniforms = struct.pack("<IIIfI12x", tokens, rows, columns, alpha, -(-columns // 256))
    # wgpu gives subgroup operations only to a workgroup of one dimension.
    flatten = [
        ("@workgroup_size(THREADS_PER_COL, TILE_M, 1)", "@workgroup_size(THREADS_PER_COL * TILE_M, 1, 1)"),
        ("lid.x", "(lid[0] % THREADS_PER_COL)"),
        ("lid.y", "(lid[0] / THREADS_PER_COL)"),
    ]
    grid = (rows, -(-tokens // 4))
    shaders.run("matmul_q4k.wgsl", "main_batched", grid, uniforms, [x, weight.data, wanted], edits=flatten)
    assert relative_error(cpu.matmul(weight, x, alpha=alpha), wanted) <= TOLERANCE


def shader_argmax(shaders, weight, x, transposed, skip_id, cap):
    vocabulary, hidden = weight.values.shape[:: -1 if transposed else 1]
    groups, slot = -(-vocabulary // 64), 2
    chosen, indices, values = np.zeros(slot + 1, np.uint32), np.zeros(groups, np.uint32), np.zeros(groups, np.float32)
    uniforms = struct.pack("<5IfII", vocabulary, hidden, not transposed, groups, skip_id, cap, slot, groups)
    shaders.run("head_argmax_f16.wgsl", "phase1", (groups,), uniforms, [x, weight.data, None, indices, values])
    shaders.run("head_argmax_f16.wgsl", "phase2", (1,), uniforms, [None, None, chosen, indices, values])
    return chosen[slot], values.max()


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("vocabulary", "hidden"), [(65, 3), (1001, 1152), (20011, 70)])
def test_head_argmax(shaders, cpu, normal, vocabulary, hidden, transposed):
    matrix, x = normal(vocabulary, hidden) / np.sqrt(hidden), normal(1, hidden)
    winner = int((matrix @ x[0]).argmax())
    matrix[-1] = matrix[winner]  # a tie, which the lower index takes unless it is skipped
    weight = store(matrix.T if transposed else matrix, "F16")
    for skip, cap in itertools.product([False, True], [0, 5]):
        index, value = shader_argmax(shaders, weight, x, transposed, winner if skip else 2**32 - 1, cap)
        indices, values = cpu.head_argmax(weight, x, transposed=transposed, skip=skip, skip_id=winner, soft_cap=cap)
        assert indices[0] == index == (vocabulary - 1 if skip else winner)
        assert values[0] == pytest.approx(value, rel=TOLERANCE)
