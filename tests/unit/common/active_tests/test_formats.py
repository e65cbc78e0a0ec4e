"""Reading the tools' outputs. The samples are written from the tools' sources; none is from a real GPU or adapter."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeward_common.active_tests.formats import Format, detect, parse
from nodeward_common.active_tests.results import ran_on
from tests.rigs.fuzzing import fuzz
from tests.rigs.tool_outputs import GIB, dcgm_table, gpu_burn, iperf3, nccl, nvbandwidth, perftest


def read(form, output, code=None):
    """Each measurement's value, or else its status."""
    return [each.status if each.value is None else each.value for each in parse(form, output, code)]


def tagged(output, tag):
    return "".join(tag + line for line in output.splitlines(keepends=True))


def test_nccl_gives_the_out_of_place_bus_bandwidth_of_the_largest_size():
    (found,) = parse("nccl", nccl(480, ["n2", "n1"]), 0)
    assert (found.value, found.unit, found.nodes) == (480, "GB/s", ("n1", "n2"))
    assert found.series == "all_reduce_perf, 4 ranks, Model X, 4 GiB"


TAGS = ["[1,0]<stdout>:", "[0] ", " 0: ", "n1: ", "2027-01-04T10:00:00.123456789Z ", "[pod/test-x/main] ", "\x1b[32m"]


@pytest.mark.parametrize("tag", TAGS)
@pytest.mark.parametrize(
    ("form", "output", "value"),
    [("nccl", nccl(480), 480), ("perftest", perftest(390), 390), ("nvbandwidth", nvbandwidth(h2d=[[55, 54]]), 54)],
)
def test_a_launchers_tags_and_windows_line_ends_change_nothing(form, output, value, tag):
    assert read(form, tagged(output, tag).replace("\n", "\r\n")) == [value]


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("redop time algbw busbw error time algbw busbw error", "sum 35.2 50.0 93.5 2e-07 35.1 50.1 93.9 2e-07"),
        ("time algbw busbw error time algbw busbw error", "35.2 50.0 93.5 0e+00 35.1 50.1 93.9 0e+00"),
        ("redop time algbw busbw error time algbw busbw error", "   35.2 50.0 93.5 N/A 35.1 50.1 93.9 N/A"),
        ("redop time algbw busbw error time algbw busbw error", "N/A 35.2 50.0 93.5 N/A 35.1 50.1 93.9 N/A"),
        ("root time algbw busbw error time algbw busbw error", "0 35.2 50.0 93.5 0e+00 35.1 50.1 93.9 0e+00"),
        (
            "redop root cputime algbw busbw #wrong cputime algbw busbw #wrong timestamp",
            "none -1 35.2 50.0 93.5 0 35.1 50.1 93.9 0  2027-01-04 10:00:00",
        ),
        (
            "redop root " + "time algbw busbw #wrong i_min i_max i_p99 i_cv% " * 2,
            "sum -1 35.2 50.0 93.5 0 30.1 40.2 39.9 2.5 35.1 50.1 93.9 0 30.1 40.2 39.9 2.5",
        ),
        ("redop root " + "time algbw busbw #wrong " * 2, "sum -1[0]  35.2 50.0 93.5 0[0]  35.1 50.1 93.9 0[0] "),
        (
            "redop root " + "time algbw busbw #wrong " * 2,
            (
                "sum -1n1:77:78 [0] NCCL INFO Channel 00 : 0 1 2\n  35.2 50.0 93.5 N/An1:77:78 [3] NCCL INFO 4 rings\n"
                "0:   35.1 50.1 93.9 N/A"
            ),
        ),
    ],
)
def test_nccl_finds_its_columns_in_every_layout(header, row):
    output = f"# size count type {header}\n  1048576 262144 float {row}\n# Out of bounds values : 0 OK\n"
    assert read("nccl", output) == [93.5]


NETWORK = "n2: Test NCCL failure common.cu:401 'remote process exited or there was a network error / '"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (nccl(wrong=3.35544e07), "fail"),
        (nccl(wrong=2, ending=""), "fail"),
        (nccl(sizes=(), ending=NETWORK), "fail"),
        (nccl(sizes=(), ending="n1: Test timeout (60s) common.cu:300"), "fail"),
        (nccl(sizes=(), ending="n1: Test CUDA failure common.cu:9 'uncorrectable ECC error encountered'"), "fail"),
        (nccl(sizes=[GIB], ending="n1: Test NCCL failure common.cu:9 'unhandled system error'"), "fail"),
        (nccl(sizes=(), ending="n1:7:9 [0] net_ib.cc:9 NCCL WARN NET/IB: Got completion from peer 192.0.2.2"), "fail"),
        (nccl().replace(": 11.5", ": 11.5 FAILED"), "fail"),
        (nccl(sizes=(), ending="n1: Test NCCL failure common.cu:9 'unhandled system error'"), "unknown"),
        (nccl(sizes=(), ending="n1: Test CUDA failure common.cu:9 'out of memory'"), "unknown"),
        ("n1: Test CUDA failure common.cu:9 'system not yet initialized'", "unknown"),
        ("Invalid number of GPUs: 8 requested but only 7 were found.", "unknown"),
        (nccl(sizes=(), ending=""), "unknown"),
        (nccl(sizes=[GIB, 2 * GIB], ending=""), "unknown"),
        (nccl(ending="").partition(" 480.00")[0] + " 48", "unknown"),
        (nccl() + "Invalid number of GPUs: 8 requested but only 7 were found.", "unknown"),
        (nccl(0), "unknown"),
        (nccl(gpus=1), "unknown"),
        (nccl(ending=""), 480),
    ],
)
def test_nccl_tells_a_failure_from_a_run_that_could_not_start_or_was_cut_short(output, expected):
    assert read("nccl", output) == [expected]


def test_nccl_reads_each_run_of_a_file_even_after_one_that_stopped():
    output = nccl(sizes=(), ending=NETWORK) + nccl(40, test="sendrecv_perf") + nccl(sizes=(), ending="") + nccl(90)
    assert read("nccl", output) == ["fail", 40, "unknown", 90]


def test_nccl_parts_the_runs_that_pdsh_interleaves():
    one, other = (tagged(nccl(speed, [host]), f"{host}: ").splitlines() for host, speed in (("n1", 480), ("n2", 300)))
    found = parse("nccl", "\n".join(line for lines in zip(one, other, strict=True) for line in lines))
    assert [(each.nodes, each.value) for each in found] == [(("n1",), 480), (("n2",), 300)]


def test_nccl_json_is_read_and_its_environment_is_left_behind():
    def document(wrong):
        half = {"time": 1, "alg_bw": 2, "bus_bw": 470.5, "nwrong": wrong}
        row = {"size": GIB, "count": 4, "type": "float", "redop": "sum", "out_of_place": half, "in_place": half}
        config = {"ngpus": 8, "devices": [{"hostname": "n1", "device_info": "Model X"}]}
        head = {"args": ["/opt/all_reduce_perf"], "env": ["KEY=hunter2"], "config": config}
        return json.dumps({**head, "results": [row], "out_of_bounds": {"okay": "true"}, "errors": [""]})

    (found,) = parse("nccl", document(None))
    assert (found.value, found.series) == (470.5, "all_reduce_perf, 8 ranks, Model X, 1 GiB")
    assert "hunter2" not in found.model_dump_json()
    assert read("nccl", document(3)) == ["fail"]
    assert read("nccl", document(0)[:-20]) == ["unknown"]


def test_a_run_on_fewer_hosts_than_it_was_meant_for_is_no_pass():
    assert [each.status for each in ran_on(["a", "b"], parse("nccl", nccl(hosts=["h1"]), 0))] == ["unknown"]
    assert [each.nodes for each in ran_on(["b", "a"], parse("nccl", nccl(hosts=["h1", "h2"]), 0))] == [("b", "a")]


LATENCY = " #bytes #iterations t_min[usec] t_max[usec] t_typical[usec] t_avg[usec] t_stdev[usec] 99% percentile[usec]"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (perftest(20, 390.5), 390.5),
        (perftest(23841.86, unit="MB/sec"), 200),
        (perftest(23841.86, unit="MiB/sec"), 200),
        (perftest(98).replace("#iterations", "#sl #iterations").replace("\t5000", " 3 5000"), 98),
        (perftest(98).replace("[Mpps]", "[Mpps]  CPU_Util[%]").replace("0.15", "0.15  12.50"), 98),
        (perftest(98).replace(" 1024\t", "Conflicting CPU frequency values detected: 800.0 != 2000.0\n 1024\t"), 98),
        ("Couldn't connect to 192.0.2.2:18515\n" + perftest(98), 98),
        (f"{LATENCY}\n 2 1000 1.50 9.00 1.62 1.70 0.10 2.00\n 4 1000 1.50 9.00 1.99 1.70 0.10 2.00\n", 1.62),
        ('{"results": {"MsgSize": 65536, "BW_average": 98.01, "MsgRate": 0.186932}}', 98.01),
        ("results: {\nMsgSize: 65536,\nBW_average: 23841.86,\nMsgRate: 0.38147,\n},", 200),
        (perftest(0), "fail"),
        (perftest(98) + " Completion with error at client\n Failed status 12: wr_id 0 syndrom 0x81\n", "fail"),
        (" Failed status-transport retry counter exceeded (12): wr_id 0 syndrom 0x81", "fail"),
        ("Couldn't connect to 192.0.2.2:18515\nUnable to init the socket connection", "unknown"),
        (perftest(98) + " IB device mlx5_9 not found\n", "unknown"),
        (" Port number 1 state is Down\n", "unknown"),
        (perftest(), "unknown"),
        (perftest(390).partition("0.00\t")[0] + "0.00 39", "unknown"),
        ("98.010000\n", "unknown"),  # `--output=bandwidth` names no unit
    ],
)
def test_perftest_is_read_in_each_unit_and_layout(output, expected):
    assert read("perftest", output) == [expected if isinstance(expected, str) else pytest.approx(expected, abs=0.001)]


def test_perftest_gives_each_adapter_its_own_figure():
    found = parse("perftest", perftest(390) + perftest(190, device="mlx5_1"))
    assert [(each.device, each.value, each.unit) for each in found] == [
        ("mlx5_0", 390, "Gb/s"),
        ("mlx5_1", 190, "Gb/s"),
    ]


def test_nvbandwidth_gives_the_worst_cell_of_each_matrix():
    output = nvbandwidth(h2d=[[55.1, 27.2]], d2d=[["N/A", 391], [396, "0.00"]], latency=[[600, 700]])
    found = parse("nvbandwidth", output + "Waived: \n\nNOTE: The reported results may vary.\n", 0)
    assert [(each.series, each.value, each.lower_is_better, each.message) for each in found] == [
        ("h2d, Model X", 27.2, False, "on GPU 1"),
        ("d2d, Model X", 391, False, "between GPUs 0 and 1"),
        ("latency, Model X", 700, True, "on GPU 1"),
    ]
    assert {each.nodes for each in found} == {("n1",)}


def nvbandwidth_json(*cases, **more):
    devices = ["0: Model X (00000000:1b:00): (n1)"]
    return json.dumps({"nvbandwidth": {"GPU Device list": devices, "testcases": cases, **more}}, indent=3)


COPIED = {"name": "h2d", "status": "Passed", "bandwidth_matrix": [["55.1", "27.2"]], "sum": 82.3}


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (nvbandwidth_json(COPIED, {"name": "d2d", "status": "Waived"}), [27.2]),
        (nvbandwidth_json({"name": "d2d", "status": "Waived"}), ["unknown"]),
        (nvbandwidth_json(COPIED, {"name": "d2d", "status": "Running"}), [27.2, "unknown"]),
        (nvbandwidth_json({"name": "x", "status": "ERROR"}), ["unknown"]),
        (nvbandwidth_json(error="[CUDA_ERROR_NO_DEVICE] no CUDA-capable device is detected"), ["unknown"]),
        (nvbandwidth_json(COPIED, error="[CUDA_ERROR_ECC_UNCORRECTABLE] in expression cuMemcpy"), [27.2, "fail"]),
        (nvbandwidth(h2d=[[55, 54]]).partition("SUM")[0], [54]),
        (nvbandwidth(h2d=[[55, 54]]).partition("4\n\nSUM")[0], ["unknown"]),
        (nvbandwidth(h2d=[[55, 0]]), ["fail"]),
        (nvbandwidth(h2d=[[55, 54]]) + " Invalid value when checking the pattern at 0x1\n", [54, "fail"]),
        (nvbandwidth(h2d=[[55, 54]]) + "Running d2d.\n", [54, "unknown"]),
        (nvbandwidth(d2d=[["N/A", 391], [100, "N/A"]]).partition("\n 1 ")[0], ["unknown"]),
        (nvbandwidth() + "[CUDA_ERROR_OUT_OF_MEMORY] out of memory in expression cuMemAlloc", ["unknown"]),
    ],
)
def test_nvbandwidth_passes_only_what_it_measured(output, expected):
    assert read("nvbandwidth", output) == expected


def test_nvbandwidth_text_and_json_are_of_one_series_and_host():
    (text,), (from_json,) = (
        parse("nvbandwidth", nvbandwidth(h2d=[[55.1, 27.2]])),
        parse("nvbandwidth", nvbandwidth_json(COPIED)),
    )
    assert text == from_json


NO_MEMORY = "Couldn't init a GPU test: Error (gpu_burn-drv.cpp:200): out of memory\n"


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (gpu_burn(50000, 49000), [50000, 49000]),
        (gpu_burn(50000, 49000, verdicts=["OK", "FAULTY"]), [50000, "fail"]),
        (gpu_burn(50000, 49000, errors=["7  (WARNING!)", "0"]), ["fail", 49000]),
        (gpu_burn(50000, 49000, errors=["0", "0  (DIED!)"]), [50000, "fail"]),
        (gpu_burn(50000, 0, errors=["0", "-1  (DIED!)"], verdicts=["OK", "FAULTY"]) + NO_MEMORY, [50000, "unknown"]),
        (gpu_burn(0, 0, errors=["0  (DIED!)"] * 2) + NO_MEMORY + "No clients are alive!  Aborting", ["unknown"]),
        ("Tested 2 GPUs:\n\tGPU 0: OK\n\tGPU 1: FAULTY\n", ["ok", "fail"]),
        ("Tested 2 GPUs:\n\tGPU 0: OK\n", ["unknown"]),
        (gpu_burn(50000, 0), [50000, "unknown"]),
        (gpu_burn(0, 0), ["unknown", "unknown"]),
        (gpu_burn(50000, 0).replace("100.0%", "90.0%") + NO_MEMORY, [50000, "unknown"]),
        (gpu_burn(50000, 49000) + "Failure during compute: CUDA_ERROR_UNKNOWN", ["fail"]),
        (gpu_burn(50000).partition("Killing")[0], ["unknown"]),
        (gpu_burn(50000).partition("Killing")[0] + "No clients are alive!  Aborting", ["fail"]),
        ("Burning for 60 seconds.\nNo CUDA devices\n", ["unknown"]),
    ],
)
def test_gpu_burn_is_judged_by_its_words_though_it_exits_0(output, expected):
    assert read("gpu-burn", output, 0) == expected


DEPLOYED = ("Metadata", ("DCGM Version", "3.3.9"), "Deployment", ("Denylist", "Pass"))
PERSISTENCE = [("Warning: GPU0", "Persistence Mode: Persistence mode for GPU 0 is")]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (dcgm_table(*DEPLOYED, "Hardware", ("GPU Memory", "Pass - All")), "ok: dcgmi diag passed 2 tests"),
        (
            dcgm_table(
                "Hardware", ("PCIe", "Pass - GPUs: 0, 1"), ("", "Fail - GPU: 2"), ("Warning", "Too many replays")
            ),
            "fail: dcgmi diag: PCIe failed on GPU 2: Too many replays",
        ),
        (dcgm_table("Hardware", ("memory", "Fail"), ("", "GPU0: Pass"), ("", "GPU1: Fail")), "fail: .*on GPU 1"),
        (dcgm_table(*DEPLOYED, ("Persistence Mode", "Fail")), "unknown: dcgmi diag is not set up"),
        (dcgm_table("Deployment", ("software", "Fail"), ("", "GPU0: Fail"), *PERSISTENCE), "unknown: .* not set up"),
        (dcgm_table("Deployment", ("software", "Fail"), *PERSISTENCE, ("", "row remapping failed")), "fail"),
        (dcgm_table(*DEPLOYED, "Hardware", ("GPU Memory", "Skip - All")), "unknown: .* skipped every hardware test"),
        (dcgm_table(*DEPLOYED).rstrip("+-\n"), "unknown: .* cut short"),
        ("Error: unable to connect to host engine.", "unknown: dcgmi diag could not run"),
    ],
)
def test_dcgms_table_is_read_as_its_json_is(output, expected):
    (found,) = parse("dcgm", output)
    assert re.match(expected, f"{found.status}: {found.message}")


def iperf3_text(*rows):
    head = "Connecting to host n2, port 5201\n[  5] local 192.0.2.1 port 4000 connected to 192.0.2.2 port 5201\n"
    return head + "".join(f"[{who}   0.00-10.00  sec  1.00 GBytes  {rate}    {side}\n" for who, rate, side in rows)


def iperf3_error(error, intervals=()):
    return json.dumps({"start": {"connected": []}, "intervals": intervals, "end": {}, "error": error})


STREAM = [{"event": key, "data": data} for key, data in json.loads(iperf3(9.4)).items() if key != "intervals"]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        (iperf3(9.4), 9.4),
        ("warning: a block size\n" + iperf3(0.0001), 0.0001),
        ("\n".join(map(json.dumps, STREAM)), 9.4),
        (json.dumps({"intervals": [], "end": {"sum": {"bits_per_second": 2e9, "lost_percent": 25}}}), 1.5),
        (iperf3(9.4).replace('"sum_sent"', '"sum_received_bidir_reverse": {"bits_per_second": 1e9}, "x"'), 1),
        (iperf3_text(("  5]", "950 Mbits/sec 0", "sender"), ("  5]", "941 Mbits/sec", "receiver")), 0.941),
        (iperf3_text(("  5]", "5 Gbits/sec", "receiver"), ("SUM]", "10 Gbits/sec", "receiver")), 10),
        (iperf3_text(("  5]", "1000 MBytes/sec", "receiver")), 8.388608),
        (iperf3_text(("  5][TX-C]", "2 Gbits/sec", "receiver"), ("  7][RX-C]", "9 Gbits/sec", "receiver")), 2),
        (iperf3(0), "fail"),
        (iperf3_error("unable to write to stream socket: Connection timed out", [{}]), "fail"),
        (iperf3_error("unable to connect to server: Connection timed out"), "unknown"),
        (iperf3_error("the server has terminated", [{}]), "unknown"),
        ("iperf3: error - the server is busy running a test. try again later", "unknown"),
        (
            iperf3_text(("  5]", "0.00 bits/sec", "receiver")) + "iperf3: interrupt - the client has terminated",
            "unknown",
        ),
        (iperf3_text(("  5]", "941 Mbits/sec", "")), "unknown"),
        (iperf3(9.4)[:-9], "unknown"),
    ],
)
def test_iperf3_gives_what_was_received(output, expected):
    assert read("iperf3", output) == [expected]


@pytest.mark.parametrize(
    "output",
    [
        "gpu,value\n0,1234.5\n1,0.25\n",
        "\ufeffGPU,Value\r\n0,1234.5\r\n1,2.5E-01\r\n,\r\n\r\n",
        '"value","note","gpu"\n"1,234.5","a, ""b""\nc",0\n"0,25",,1',
        "sep=;\ngpu;value;\n0;1.234,5;\n1;0,25;\n",
        "gpu\tvalue\r0\t1\u00a0234,5\r1\t.25\r",
        "warming up\ngpu, value\n0, 1234.5\ngpu, value\n1, 0.25\nwarning: it is warm\n",
    ],
)
def test_csv_is_read_as_programs_and_spreadsheets_write_it(output):
    assert [(each.device, each.value) for each in parse("csv", output)] == [("0", 1234.5), ("1", 0.25)]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("value\n1,5\n2.5\n", [1.5, 2.5]),
        ('gpu,value\n0,"1,234"\n', [1234]),
        ("gpu,value\n0,7\n1,#DIV/0!\n2,nan\n3,\n4,inf", [7, "unknown", "unknown", "unknown", "unknown"]),
        ("gpu,value\n0,1,5\n", ["unknown"]),
        ("gpu,value\n", ["unknown"]),
        ("gpu,perf\n0,1\n", ["unknown"]),
    ],
)
def test_csv_takes_no_doubtful_cell_for_a_number(output, expected):
    assert read("csv", output) == expected


def test_only_a_saved_csv_names_nodes():
    assert [parse("csv", "node,value\nn9,1\n", code)[0].nodes for code in (None, 0)] == [("n9",), ()]


@pytest.mark.parametrize(
    ("code", "expected"),
    [(0, "ok"), (1, "fail"), (255, "fail"), (126, "unknown"), (127, "unknown"), (137, "unknown"), (-9, "unknown")],
)
def test_an_exit_code_fails_a_node_only_if_the_program_ran_to_its_end(code, expected):
    assert read("exit", "said", code) == read("exit", f"said\n{code}\n") == [expected]


SAMPLES = {
    "nccl": nccl(),
    "perftest": perftest(98),
    "nvbandwidth": nvbandwidth(h2d=[[55, 54]]),
    "gpu-burn": gpu_burn(50000),
    "dcgm": dcgm_table(*DEPLOYED),
    "iperf3": iperf3(9.4),
    "csv": "gpu,value\n0,1\n",
}


@pytest.mark.parametrize("form", SAMPLES)
def test_each_format_is_found_and_reads_no_other(form):
    assert detect(SAMPLES[form]) == form
    assert {status for other in SAMPLES.keys() - {form} for status in read(other, SAMPLES[form])} == {"unknown"}


@pytest.mark.parametrize("form", SAMPLES)
def test_a_program_that_is_missing_or_ends_badly_is_neither_a_pass_nor_a_fault(form):
    assert read(form, "sh: 1: burn: not found", 127) == read(form, "", 0) == read(form, SAMPLES[form], 1) == ["unknown"]


def test_what_a_program_says_is_masked_and_inert():
    (found,) = parse("exit", "cannot reach https://me:hunter2@example.com \x07" + "x" * 5000, 1)
    assert "hunter2" not in found.message
    assert found.message.isprintable()
    assert len(found.message) <= 400


@fuzz(300)
@given(st.sampled_from([*SAMPLES.values(), nvbandwidth_json(COPIED)]), st.data())
def test_no_damage_to_an_output_makes_a_reader_raise(sample, data):
    start = data.draw(st.integers(0, len(sample)))
    noise = data.draw(st.sampled_from(["", "9" * 400, "nan", "\n", '"', "null", "1e+999"]) | st.text(max_size=5))
    damaged = sample[:start] + noise + sample[start + data.draw(st.integers(0, 60)) :]
    assert all(parse(form, damaged) for form in Format)


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ("node\tvalue\na\t998\nb\t1,002", [998, 1002]),
        ("node;value\na;998\nb;1.002", [998, 1002]),
        ('value\n998\n"1,002"', [998, 1002]),
        ("node\tvalue\na\t0,998\nb\t1,002", [0.998, 1.002]),
        ("node;value\na;998\nb;1,002", [998, 1.002]),
        ("node,value\na,998\nb,1.002", [998, 1.002]),
        ("value\n998\n1.002", [998, 1.002]),
    ],
)
def test_a_column_of_whole_numbers_shows_that_a_mark_sets_thousands_apart(output, expected):
    assert read("csv", output) == expected


def test_csv_that_quotes_another_tools_error_is_still_csv():
    assert detect("node,value,note\na,98,Completion with error last week\n") == "csv"
