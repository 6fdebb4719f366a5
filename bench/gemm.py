"""GEMM beside the vendor's library, from the programs gemm_gpu.cpp and gemm_cpu.cpp."""

from collections.abc import Iterator

from tables import Options, Table, means_and_least


def against_vendors(options: Options) -> Iterator[Table]:
    output = options.output_of("gemm_gpu" if options.device == "cuda" else "gemm_cpu")
    gains: dict[str, list[float]] = {}
    for words in (line.split() for line in output.splitlines() if line.lstrip()[:1].isdigit()):
        first, second = float(words[5]), float(words[6])
        if options.device == "cuda":  # It gives times, and the CPU's program gives rates.
            gains.setdefault(f"cuBLASLt, {words[3].replace('tf32', 'TF32')}", []).append(second / first)
        else:
            gains.setdefault("OpenBLAS on one core, fp32", []).append(first / second)
    table = Table("gemm", ["against", *gains])
    table.add("mean, and least", *(", ".join(means_and_least(each)) for each in gains.values()))
    yield table
