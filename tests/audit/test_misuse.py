"""Use after destroy and double destroy, in the cases that the real libraries cannot show without a GPU."""

from auditing import assert_clean, audit, only_finding, script

NETWORK = """
rnn, dropout = make("cudnnCreateRNNDescriptor"), make("cudnnCreateDropoutDescriptor")
def give(dropout): vendor.cudnnSetRNNDescriptor_v8(rnn, *12 * [None], dropout)
give(dropout)
vendor.cudnnDestroyDropoutDescriptor(dropout)
"""


def test_a_destroyed_stream_among_the_arguments():
    code = """
        stream = make("cuStreamCreate")
        vendor.cuStreamDestroy_v2(stream)
        vendor.cudnnSetStream(None, stream)
    """
    finding = only_finding(audit(*script(code)), "use-after-destroy", "CUstream")
    assert (finding.destroyed.call, finding.misused.call) == ("cuStreamDestroy", "cudnnSetStream")


def test_an_address_that_comes_again_is_a_new_object():
    code = """
        seen = set()
        for _ in range(100):
            handle = make("cudnnCreate")
            vendor.cudnnSetStream(handle, None), vendor.cudnnDestroy(handle), seen.add(handle.value)
        assert len(seen) < 100
    """
    assert_clean(audit(*script(code)))


def test_a_handle_that_the_library_shares_has_several_owners():
    code = """
        first, second = make("cublasLtCreate"), make("cublasLtCreate")
        vendor.cublasLtDestroy(first), vendor.cublasLtMatmul(second), vendor.cublasLtDestroy(second)
    """
    assert_clean(audit(*script(code)))


def test_descriptors_are_really_destroyed_in_the_end():
    report = audit(*script("for _ in range(5000): destroy(make())\nprint(vendor.descriptors_alive())"))
    assert int(report.stdout) == 1024


def test_a_held_dropout_is_remembered_for_as_long_as_its_network():
    code = """
for _ in range(3000): vendor.cudnnDestroyDropoutDescriptor(make("cudnnCreateDropoutDescriptor"))
vendor.cudnnGetRNNDescriptor_v8(rnn)
"""
    finding = only_finding(audit(*script(NETWORK + code)), "use-after-destroy", "cudnnDropoutDescriptor_t")
    assert finding.holder == "cudnnRNNDescriptor_t"


def test_a_network_may_be_given_a_new_dropout_or_destroyed_last():
    code = 'give(make("cudnnCreateDropoutDescriptor")), vendor.cudnnGetRNNDescriptor_v8(rnn)'
    assert_clean(audit(*script(NETWORK + code)))
    assert_clean(audit(*script(NETWORK + "vendor.cudnnDestroyRNNDescriptor(rnn)")))


def test_a_plan_that_is_a_small_integer():
    code = """
        plans = (c_int * 2)(0, -1)
        vendor.cufftCreate(plans)
        vendor.cufftDestroy(c_long(plans[0] | 7 << 32)), vendor.cufftExecC2C(plans[0])
    """
    only_finding(audit(*script(code)), "use-after-destroy", "cufftHandle")
