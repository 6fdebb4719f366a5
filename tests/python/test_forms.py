"""Masks, c at every step, recurrent dropout, clipping and layer normalisation, against loops written here."""

import io

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import functional_call, grad, vmap
from torch.nn.functional import layer_norm
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from torch.testing import assert_close

import caulk
from caulk.torch import GRU, LSTM, LayerNormLSTM, revert

NORMS = [None, "sum", "apart"]
MASK = torch.tensor([[0, 1, 1], [1, 0, 1], [0, 0, 1], [1, 1, 1], [1, 0, 0]], dtype=torch.bool)
RESETS = torch.tensor([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 0, 1], [0, 0, 0]], dtype=torch.bool)
LENGTHS = [5, 4, 5]


def network(norm, device="cpu", **options):
    options = {"num_layers": 2, "bidirectional": True, "cell_clip": 0.6, "dtype": torch.float64, **options}
    module = LSTM(3, 5, **options) if norm is None else LayerNormLSTM(3, 5, norm=norm, eps=0.01, **options)
    for parameter in module.parameters():
        torch.nn.init.uniform_(parameter, -1, 1)
    return module.to(device)


def with_holes(device="cpu"):
    x = torch.randn(5, 3, 3, dtype=torch.float64).masked_fill(~MASK[..., None], torch.nan)
    return x.to(device).requires_grad_()


def one_step(module, suffix, x, h, c):
    def own(name):
        return getattr(module, name + suffix)

    def normed(values, gain):
        return layer_norm(values, values.shape, own(gain), eps=module.eps)

    of_x, of_h, norm = own("weight_ih") @ x, own("weight_hh") @ h, getattr(module, "norm", None)
    if norm == "apart":
        gates = normed(of_x, "gate_gain") + normed(of_h, "recurrent_gain")
    else:
        gates = normed(of_x + of_h, "gate_gain") if norm else of_x + of_h
    i, f, g, o = (gates + own("bias_ih") + own("bias_hh")).chunk(4)
    c = f.sigmoid() * c + i.sigmoid() * g.tanh()
    c = (normed(c, "cell_gain") + own("cell_bias") if norm else c).clamp(-module.cell_clip, module.cell_clip)
    return o.sigmoid() * c.tanh(), c


def by_loops(module, x):
    """y and c at every step."""
    zero = x.new_zeros(module.hidden_size)
    for layer in range(module.num_layers):
        y, cells = (x.new_zeros(5, 3, 2, module.hidden_size) for _ in range(2))
        for row, length in enumerate(LENGTHS):
            for back in (0, 1):
                h = c = zero
                for t in sorted(range(length), reverse=back):
                    h, c = (zero, zero) if RESETS[t, row] and not back else (h, c)
                    if MASK[t, row]:
                        h, c = one_step(module, f"_l{layer}" + "_reverse" * back, x[t, row], h, c)
                        y[t, row, back], cells[t, row, back] = h, c
                    h, c = (zero, zero) if RESETS[t, row] and back else (h, c)
        x = y.flatten(2)
    return x, cells.flatten(2)


def whole(module, x):
    y, _, cells = module(x, lengths=LENGTHS, resets=RESETS, mask=MASK, return_cell_states=True)
    return y, cells


def with_gradients(run, module, x):
    y, cells = run(module, x)
    return y, cells, torch.autograd.grad((y.sin() + cells.cos() * cells).sum(), [x, *module.parameters()])


@pytest.mark.parametrize("norm", NORMS)
def test_results_and_gradients_match_loops(device, norm):
    module, x = network(norm, device), with_holes(device)
    assert_close(with_gradients(whole, module, x), with_gradients(by_loops, module, x))


@pytest.mark.parametrize("norm", NORMS)
def test_packed_batch_first_and_unbatched_input_agree(device, norm):
    module, x = network(norm, device), with_holes(device)
    expected = whole(module, x)

    def packed(sequence):
        return pack_padded_sequence(sequence, LENGTHS, enforce_sorted=False)

    y, _, cells = module(
        packed(x), resets=packed(RESETS).data, mask=packed(MASK).data, return_cell_states=True
    )
    assert_close((pad_packed_sequence(y)[0], pad_packed_sequence(cells)[0]), expected)
    y, _, cells = module(x[:, 0], resets=RESETS[:, 0], mask=MASK[:, 0], return_cell_states=True)
    assert_close((y, cells), tuple(each[:, 0] for each in expected))
    module.batch_first = True
    y, _, cells = module(x.transpose(0, 1), None, LENGTHS, RESETS.T, MASK.T, return_cell_states=True)
    assert_close((y.transpose(0, 1), cells.transpose(0, 1)), expected)


def test_left_padding_gives_what_the_short_row_gives(device):
    module, x = GRU(3, 4, 2).to(device), torch.randn(6, 1, 3, device=device)
    y, h = module(x, mask=torch.arange(6)[:, None] >= 2)
    assert_close((y[2:], h), module(x[2:]))
    assert not y[:2].any()


def test_recurrent_dropout_is_one_mask_on_the_recurrent_product(device):
    module = GRU(3, 40, recurrent_dropout=0.25, dtype=torch.float64).to(device)
    x = torch.randn(6, 1, 3, dtype=torch.float64, device=device)
    y = module(x)[0]
    kept = torch.autograd.grad(y.sum(), module.weight_hh_l0)[0].any(0)
    assert 20 < kept.sum() < 39
    assert not torch.equal(y, module(x)[0])
    with torch.no_grad():
        module.weight_hh_l0 *= kept / 0.75
    assert_close(module.eval()(x)[0], y)


@pytest.mark.parametrize("norm", NORMS)
def test_forward_mode_and_second_derivatives_draw_the_kernels_masks(device, norm):
    module = network(norm, device, num_layers=1, recurrent_dropout=0.3).requires_grad_(False)
    x = with_holes(device).detach().nan_to_num().requires_grad_()

    def run(x):
        torch.manual_seed(1)
        return whole(module, x)

    with forward_ad.dual_level():
        by_steps = tuple(forward_ad.unpack_dual(each).primal for each in run(forward_ad.make_dual(x, x)))
    assert_close(by_steps, run(x))
    assert gradcheck(run, x, fast_mode=True)
    assert gradgradcheck(run, x, fast_mode=True)


@pytest.mark.parametrize("norm", [None, "apart"])
def test_gradients_for_each_sample(device, norm):
    module, x = network(norm, device), with_holes(device).detach()

    def loss(parameters, row, mask):
        y, _, cells = functional_call(module, parameters, row, {"mask": mask, "return_cell_states": True})
        return (y * cells).sum()

    parameters = dict(module.named_parameters())
    found = vmap(grad(loss), (None, 1, 1))(parameters, x, MASK)
    expected = torch.autograd.grad(loss(parameters, x[:, 1], MASK[:, 1]), list(parameters.values()))
    assert_close([each[1] for each in found.values()], list(expected))


def test_they_compile_export_and_pickle(device):
    module, x, mask = network("apart", device), with_holes(device), MASK.to(device)
    keywords = {"mask": mask, "return_cell_states": True}
    expected = module(x, **keywords)
    assert_close(torch.compile(module, fullgraph=True, backend="aot_eager")(x, **keywords), expected)
    program, pickled = io.BytesIO(), io.BytesIO()
    torch.export.save(torch.export.export(module, (x.detach(),), keywords), program)
    assert_close(torch.export.load(program).module()(x, **keywords), expected)
    torch.save(module, pickled)
    assert_close(torch.load(io.BytesIO(pickled.getvalue()), weights_only=False)(x, **keywords), expected)


def test_no_form_is_lost_on_the_way_back_to_pytorch():
    for module, name in ((LSTM(3, 4, cell_clip=1), "cell_clip"), (LayerNormLSTM(3, 4), "a LayerNormLSTM")):
        with pytest.warns(UserWarning, match=f"{name} needs caulk"):
            assert isinstance(revert(module), LSTM)
        with pytest.raises(RuntimeError, match=f"{name} needs caulk"):
            torch.jit.script(module)


def test_a_streamer_clips_and_refuses_a_norm(device):
    module, x = network(None, device, bidirectional=False, cell_clip=0.1), with_holes(device).nan_to_num()
    streamer = caulk.Streamer(module, batch=3)
    assert_close(torch.cat([streamer.step(x[0])[None], streamer.run(x[1:])]), module(x)[0])
    with pytest.raises(ValueError, match="layer-normalised LSTM cannot stream"):
        caulk.Streamer(LayerNormLSTM(3, 4))


def test_sum_is_torchaudios_predictor(device):
    rnnt = pytest.importorskip("torchaudio.models.rnnt")
    theirs = rnnt._CustomLSTM(6, 20, layer_norm=True, layer_norm_epsilon=1e-3).to(device, torch.float64)
    for parameter in theirs.parameters():
        torch.nn.init.uniform_(parameter, -0.5, 0.5)
    ours = LayerNormLSTM(6, 20, eps=1e-3, device=device, dtype=torch.float64)
    ours.load_state_dict(
        {
            "weight_ih_l0": theirs.x2g.weight,
            "weight_hh_l0": theirs.p2g.weight,
            "bias_ih_l0": theirs.g_norm.bias,
            "bias_hh_l0": torch.zeros(80),
            "gate_gain_l0": theirs.g_norm.weight,
            "cell_gain_l0": theirs.c_norm.weight,
            "cell_bias_l0": theirs.c_norm.bias,
        }
    )
    x = torch.randn(9, 4, 6, device=device, dtype=torch.float64, requires_grad=True)
    (y, (h, c)), (expected, states) = ours(x), theirs(x, None)
    assert_close([y, h[0], c[0]], [expected, *states])
    assert_close(
        torch.autograd.grad(y.sin().sum(), [x, ours.weight_hh_l0, ours.gate_gain_l0]),
        torch.autograd.grad(expected.sin().sum(), [x, theirs.p2g.weight, theirs.g_norm.weight]),
    )


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: LSTM(3, 4, recurrent_dropout=1.5), "recurrent_dropout must be from 0 to 1"),
        (lambda: LSTM(3, 4, cell_clip=0), "cell_clip must be a positive number"),
        (lambda: LSTM(3, 4, cell_clip=float("nan")), "cell_clip must be a positive number"),
        (lambda: GRU(3, 4, cell_clip=1), "only an LSTM"),
        (lambda: LayerNormLSTM(3, 4, norm="both"), "norm must be"),
        (lambda: LayerNormLSTM(3, 4, eps=0), "eps must be"),
        (lambda: LayerNormLSTM(3, 4, proj_size=2), "proj_size"),
        (lambda: LSTM(3, 4)(torch.zeros(5, 3, 3), mask=MASK.T), r"mask must have shape \(5, 3\)"),
        (lambda: LSTM(3, 4)(torch.zeros(5, 3, 3), mask=MASK.float()), "mask must hold bool"),
    ],
)
def test_bad_options_are_refused_by_name(make, cause):
    with pytest.raises((ValueError, RuntimeError), match=cause):
        make()


def arrays_of(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize("norm", NORMS)
def test_numpy_agrees(norm):
    module, x = network(norm), with_holes()
    weights, given = arrays_of(module), x.detach().numpy().swapaxes(0, 1)
    keywords = {
        "batch_first": True,
        "lengths": LENGTHS,
        "resets": RESETS.numpy().T,
        "cell_clip": 0.6,
        "eps": 0.01,
    }
    y, _, cells = caulk.lstm(given, weights, mask=MASK.numpy().T, return_cell_states=True, **keywords)
    assert_close(tuple(torch.tensor(each).transpose(0, 1) for each in (y, cells)), by_loops(module, x))
    with pytest.raises(ValueError, match="mask must have shape"):
        caulk.lstm(given, weights, mask=MASK.numpy(), **keywords)
    with pytest.raises(TypeError, match="mask must be bool"):
        caulk.lstm(given, weights, mask=np.ones((3, 5)), **keywords)


def in_jax(norm, x, weights, **keywords):
    from caulk.jax import lstm

    options = {"resets": RESETS.numpy().T, "mask": MASK.numpy().T, "cell_clip": 0.6, "eps": 0.01, **keywords}
    y, _, _, cells = lstm(
        x.swapaxes(0, 1),
        None,
        None,
        weights,
        LENGTHS,
        3,
        5,
        2,
        0.0,
        True,
        norm=norm,
        return_cell_states=True,
        **options,
    )
    return y.swapaxes(0, 1), cells.swapaxes(0, 1)


@pytest.mark.parametrize("norm", NORMS)
def test_jax_agrees(jax_device, norm):
    import jax
    import jax.numpy as jnp

    def loss(x, weights):
        y, cells = in_jax(norm, x, weights)
        return (jnp.sin(y) + jnp.cos(cells) * cells).sum(), (y, cells)

    module, x = network(norm), with_holes()
    (dx, dw), results = jax.jit(jax.grad(loss, (0, 1), has_aux=True))(x.detach().numpy(), arrays_of(module))
    found = *results, (dx, *(dw[name] for name, _ in module.named_parameters()))
    assert_close(
        jax.tree.map(lambda each: torch.tensor(np.array(each)), found), with_gradients(by_loops, module, x)
    )


@pytest.mark.parametrize("norm", [None, "apart"])
def test_jax_forward_mode_and_mapped_weights_agree_with_the_kernels(jax_device, norm):
    import jax

    from caulk.jax import init_lstm_weight

    x, key = np.nan_to_num(with_holes().detach().numpy()), jax.random.key(0)
    flat = init_lstm_weight(key, 3, 5, 2, True, norm=norm).astype("float64")

    def loss(flat):
        y, cells = in_jax(norm, x, flat, recurrent_dropout=0.3, key=key)
        return (y * cells).sum()

    gradients = jax.jit(jax.vmap(jax.grad(loss)))(jax.numpy.stack([flat / 2, flat]))
    np.testing.assert_allclose(jax.jit(lambda w: jax.jvp(loss, [w], [w])[1])(flat), gradients[1] @ flat, 1e-9)
    with pytest.raises(ValueError, match=r"recurrent_dropout is 0\.3, so it needs a key"):
        in_jax(norm, x, flat, recurrent_dropout=0.3)
    with pytest.raises(ValueError, match="mask must have shape"):
        in_jax(norm, x, flat, mask=MASK.numpy())
