import pytest

from markovdce._utils.memory import iter_cgroup_headroom

V1_STATISTICS = "active_file 1\ntotal_active_file 30\ntotal_inactive_file 20\n"


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "1000"}, [990]),
        ("0::/job/step", {"job/step/memory.max": "max", "job/memory.max": "500", "other/memory.max": "1"}, [490]),
        (
            "0::/job",
            {
                "job/memory.max": "500",
                "job/memory.current": "300",
                "job/memory.stat": "active_file 5\ninactive_file 95",
            },
            [300],
        ),
        ("4:memory:/docker/id\n3:cpu,cpuacct:/", {"memory/memory.limit_in_bytes": "700"}, [690]),
        (
            "4:cpu,memory:/slurm/job\n0::/",
            {
                "memory/slurm/job/memory.limit_in_bytes": "900",
                "memory/slurm/memory.limit_in_bytes": "800",
                "memory/slurm/memory.usage_in_bytes": "450",
                "memory/slurm/memory.stat": V1_STATISTICS,
            },
            [890, 400],
        ),
        ("", {}, []),
    ],
)
def test_cgroup_headroom_covers_both_versions_and_ancestors(tmp_path, membership, files, expected):
    contents = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(iter_cgroup_headroom(tmp_path, resident_bytes=10)) == expected
