"""Made-up outputs of the test tools, in the layouts that their sources print. None is from a real run."""

import json

GIB = 2**30


def nccl(
    busbw=480.0, hosts=("n1",), *, test="all_reduce_perf", gpus=2, wrong=0, ending=None, sizes=(GIB, 2 * GIB, 4 * GIB)
):
    """Smaller sizes are slower. `wrong` values are in the first row, and `ending` takes the footer's place."""
    ranks = [host for host in hosts for _ in range(gpus)]
    lines = [
        "# nccl-tests version 2.17.8 nccl-headers=22902 nccl-library=22902",
        f"# Collective test starting: {test}",
        f"# nThread 1 nGpus 1 minBytes {GIB} maxBytes {4 * GIB} step: 2(factor) warmup iters: 1 iters: 20",
        "# Using devices",
        *(
            f"#  Rank {n:2} Group  0 Pid {700 + n} on {host:>10} device  0 [0000:1b:00] Model X"
            for n, host in enumerate(ranks)
        ),
        "#                                      out-of-place                  in-place",
        "#  size  count  type  redop  root  time  algbw  busbw  #wrong  time  algbw  busbw  #wrong",
        "#   (B)  (elements)                (us) (GB/s) (GB/s)          (us) (GB/s) (GB/s)",
    ]
    for size in sizes:
        speed, bad = busbw * (size / (4 * GIB)) ** 0.25, wrong if size == GIB else 0
        lines.append(
            f"{size:12} {size // 4:12} float sum -1 1.2e+04 {speed / 2:.2f} {speed:.2f} {bad:g} 12001 1.0 2.0 N/A"
        )
    footer = [f"# Out of bounds values : {'1 FAILED' if wrong else '0 OK'}", "# Avg bus bandwidth    : 11.5", "#"]
    return "\n".join([*lines, *(footer if ending is None else [ending])]) + "\n"


def perftest(*averages, unit="Gb/sec", device="mlx5_0", title="RDMA_Write BW Test"):
    rows = (f" {1024 << n}\t5000\t 0.00\t    {average:.2f}\t\t  0.15" for n, average in enumerate(averages))
    header = f" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"
    return "\n".join(
        [f"        {title}", f" Dual-port : OFF\t\tDevice         : {device}", "-" * 40, header, *rows, "-" * 40, ""]
    )


def nvbandwidth(host="n1", **matrices):
    lines = [
        "nvbandwidth Version: v0.8",
        "",
        host,
        "Device 0: Model X (00000000:1b:00)",
        "Device 1: Model X (00000000:43:00)",
        "",
    ]
    for name, matrix in matrices.items():
        rows = "GPU" if len(matrix) > 1 else "CPU"
        lines += [
            f"Running {name}.",
            f"memcpy CE {rows}(row) -> GPU(column) {'(ns)' if 'latency' in name else 'bandwidth (GB/s)'}",
        ]
        lines.append("  " + "".join(f"{n:10}" for n in range(len(matrix[0]))))
        lines += [f"{n:2}" + "".join(f"{cell:>10}" for cell in row) for n, row in enumerate(matrix)]
        lines += ["", f"SUM {name} 999.00", ""]
    return "\n".join(lines)


def gpu_burn(*rates, errors=None, verdicts=None):
    """`errors` are those of one line in the middle."""
    calm = ["0"] * len(rates)

    def progress(percent, now, counts):
        processed = " - ".join(f"{percent * 9} ({rate} Gflop/s)" for rate in now)
        return f"\r{percent}.0%  proc'd: {processed}   errors: {' - '.join(counts)}   temps: 61 C - -- "

    return (
        "".join(f"GPU {n}: Model X (UUID: GPU-{n})\n" for n in range(len(rates)))
        + "Burning for 60 seconds.\nInitialized device 0 with 81000 MB of memory, using FLOATS\n"
        + progress(2, [0] * len(rates), calm)
        + progress(10, [2 * rate for rate in rates], errors or calm)
        + "\n\tSummary at:   Mon Jan  4 10:00:00 UTC 2027\n"
        + progress(60, rates, calm)
        + progress(100, rates, calm)
        + f"\nKilling processes with SIGTERM (soft kill)\ndone\n\nTested {len(rates)} GPUs:\n"
        + "".join(f"\tGPU {n}: {verdict}\n" for n, verdict in enumerate(verdicts or ["OK"] * len(rates)))
    )


def iperf3(gigabits, client="192.0.2.1", server="192.0.2.2"):
    start = {
        "connected": [{"local_host": client, "remote_host": server}],
        "test_start": {"protocol": "TCP", "num_streams": 1},
    }
    end = {"sum_sent": {"bits_per_second": 1.1e9 * gigabits}, "sum_received": {"bits_per_second": 1e9 * gigabits}}
    return json.dumps({"start": start, "intervals": [{}], "end": end}, indent="\t")


def dcgm_table(*rows):
    """A row is a category's name, or a label and its text."""
    rule = f"+{'-' * 27}+{'-' * 48}+"
    cells = (
        f"|-----  {row}  {'-' * 8}+{'-' * 48}|" if isinstance(row, str) else f"| {row[0]:26}| {row[1]:46} |"
        for row in rows
    )
    return "\n".join(
        ["Successfully ran diagnostic for group.", rule, f"| {'Diagnostic':26}| {'Result':46} |", *cells, rule, ""]
    )
