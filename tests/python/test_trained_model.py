"""g2p_en, a trained pair of GRUs that spells out English words in phonemes, gives its published answer."""

import numpy as np
import pytest
import torch

from caulk.torch import GRU

END_OF_WORD = START = 2
STOP = 3
ACTIVATIONIST = [9, 45, 60, 38, 69, 33, 59, 10, 48, 38, 58, 60]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@torch.no_grad()
def test_g2p_pronounces_activationist(data, device, dtype):
    with np.load(data / "g2p_en" / "checkpoint20.npz") as file:
        arrays = {name: torch.from_numpy(file[name]).to(device, dtype) for name in file.files}

    def load(part):
        gru = GRU(256, 256, device=device, dtype=dtype)
        names = {"weight_ih_l0": "w_ih", "weight_hh_l0": "w_hh", "bias_ih_l0": "b_ih", "bias_hh_l0": "b_hh"}
        gru.load_state_dict({ours: arrays[f"{part}_{theirs}"] for ours, theirs in names.items()})
        return gru

    letters = [ord(letter) - ord("a") + 3 for letter in "activationist"]
    _, h = load("enc")(arrays["enc_emb"][[*letters, END_OF_WORD]])
    decoder, phonemes = load("dec"), [START]
    while phonemes[-1] != STOP and len(phonemes) < 20:
        y, h = decoder(arrays["dec_emb"][phonemes[-1:]], h)
        phonemes.append(int((arrays["fc_w"] @ y[0] + arrays["fc_b"]).argmax()))
    assert phonemes[1:-1] == ACTIVATIONIST
