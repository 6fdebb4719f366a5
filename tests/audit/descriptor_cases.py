"""The tests that cuDNN and MIOpen share. `self.name` is a program, and the prefix of the library's names."""

import pytest
from auditing import audit, calls, functions, only_finding, program, twins


class DescriptorCases:
    @pytest.fixture
    def path(self):
        return program(self.name, needs=self.library)

    @pytest.mark.parametrize(("case", "count"), [("leak", 2000), ("rare-leak", 20), ("cache", 2000)])
    def test_growth(self, path, case, count):
        report = twins(path, case)
        finding = only_finding(report, "growth", f"{self.name}TensorDescriptor_t")
        assert (finding.count, finding.library) == (count, self.library)
        assert functions(finding.created)[0] == "describe_tensor"
        assert calls(report)[self.library] >= 4000

    @pytest.mark.parametrize("steps", ["1250", "50000"])
    def test_a_full_cache_is_listed_apart(self, path, steps):
        report = audit(path, "cache", "mended", steps)
        assert (report.status, [kept.count for kept in report.kept]) == (0, [1000])

    @pytest.mark.parametrize("options", [[], ["--host"]])
    def test_use_after_destroy(self, path, options):
        if options:  # the real destroy has run, so the program may not survive
            report = audit(path, "early-destroy", "faulty", "1", options=options)
        else:
            report = twins(path, "early-destroy")
        finding = only_finding(report, "use-after-destroy", f"{self.name}TensorDescriptor_t")
        assert functions(finding.misused)[:2] == ["set_tensor", "early_destroy"]
        assert functions(finding.destroyed)[0] == "early_destroy"
        assert finding.holder is None

    def test_double_destroy(self, path):
        report = twins(path, "double-destroy")
        finding = only_finding(report, "double-destroy", f"{self.name}TensorDescriptor_t")
        assert (finding.count, report.program.exit_code) == (2000, 0)
        assert finding.misused.stack[0].offset > finding.destroyed.stack[0].offset

    def test_dropout_destroyed_under_its_network(self, path):
        finding = only_finding(
            twins(path, "early-dropout"), "use-after-destroy", f"{self.name}DropoutDescriptor_t"
        )
        assert finding.holder == f"{self.name}RNNDescriptor_t"
        assert functions(finding.misused)[0] == "hidden_size"
        assert finding.destroyed.call == f"{self.name}DestroyDropoutDescriptor"
