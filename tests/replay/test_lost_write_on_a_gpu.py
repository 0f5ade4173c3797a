"""Each model adds 1 to a tensor in its client's shared memory. The client's own reading says which writes were lost."""


def test_the_lost_writes_are_those_that_the_client_did_not_get(runs):
    added = runs.observed("lost_write")["added"]
    lost = {case for case, values in added.items() if values == [[0]] * 3}
    assert lost == {"gpu_lost cuda", "host_lost cuda", "host_lost system"}
    assert all(values == [[1]] * 3 for case, values in added.items() if case not in lost)

    findings = [
        found for found in runs.replay("lost_write").findings if found["rule"] in ("lost_write", "output_mismatch")
    ]
    assert {f"{found['model']} {found['cause'].removesuffix('_shm')}" for found in findings} == lost
    assert {(found["rule"], found["severity"], found["count"]) for found in findings} == {("lost_write", "critical", 3)}
    # The fixed models return their result in just these words.
    for found in findings:
        build = "pb_utils.Tensor.from_dlpack" if found["model"] == "gpu_lost" else "pb_utils.Tensor"
        assert f'{build}("X", result)' in found["fix"]
