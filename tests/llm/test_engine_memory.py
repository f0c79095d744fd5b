import gc
import weakref

from midharness.llm.engine import Engine
from midharness.llm.model import Request


def test_a_finished_model_is_freed_before_the_next_one_loads(tiny_qwen, monkeypatch):
    monkeypatch.setattr("midharness.llm.engine.TINY_WIDTH", 1)
    finished = Engine(tiny_qwen)
    finished.cycle, weights = finished, weakref.ref(finished._base)
    gc.collect()  # It is now old, so no automatic collection would find it soon.
    del finished

    Engine(tiny_qwen)

    assert weights() is None


def test_a_cpu_batch_is_bounded_in_bytes_and_samples_the_same(tiny_qwen, monkeypatch):
    requests = [
        Request(messages=[{"role": "user", "content": letter * 60}], max_tokens=3, temperature=0)
        for letter in "qxzj"
    ]

    def run():
        engine, computed = Engine(tiny_qwen), []
        engine._base.model.embed_tokens.register_forward_hook(
            lambda _, ids, __: computed.append(ids[0].numel())
        )
        return engine.sample(requests), max(computed)

    whole, most = run()
    monkeypatch.setattr("midharness.llm.engine.CPU_BATCH_BYTES", 1024)
    split, bounded = run()

    assert split == whole and bounded < most / 2


def test_rows_that_will_write_more_get_smaller_batches(tiny_qwen):
    engine = Engine(tiny_qwen)
    engine._most_tokens = 400

    def largest_batch(max_tokens):
        request = Request(messages=[{"role": "user", "content": ""}], max_tokens=max_tokens)
        rows = [(request, [1, letter]) for letter in range(32)]
        return max(len(group) for group, _ in engine._batches(rows, continued=True))

    assert (largest_batch(3), largest_batch(99)) == (32, 8)
