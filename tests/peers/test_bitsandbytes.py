"""bitsandbytes' optimizers resume on the CPU, or are refused where their state cannot move."""

import pytest
from bitsandbytes import optim
from judging import (
    assert_same_weights,
    each_change,
    load,
    migrate,
    refusal,
    save,
    train,
)
from networks import FUSE, REORDER, SPLIT

SOURCE = "follow: [{entry: optimizer, groups: ['.']}]"
OPTIONS = {"SGD": {"momentum": 0.9}, "LARS": {"momentum": 0.9}}
ELEMENTWISE = ["Adagrad", "Adam", "AdamW", "Lion", "RMSprop", "SGD"]
# LAMB and LARS scale a step by a tensor's norm. AdEMAMix stacks two moments in one tensor.
FAMILIES = [*ELEMENTWISE, "AdEMAMix", "LAMB", "LARS"]


def start(network, family, bits, **options):
    """In 8 bits the matrices' state is quantized, and the vectors' is not."""
    model = network().float()
    # The plain classes have 32 bits. AdEMAMix32bit itself cannot take a step on the CPU.
    make = getattr(optim, family if bits == 32 else f"{family}8bit")
    return model, make(model.parameters(), lr=0.001, **OPTIONS.get(family, {}), **options)


def saved_run(bench, change, family, bits, **options):
    model, optimizer = start(change.old, family, bits, **options)
    train(model, optimizer)
    save(bench, model=model, optimizer=optimizer)
    return model, optimizer


def assert_resumes(bench, change, family, bits, **options):
    old, optimizer = saved_run(bench, change, family, bits, **options)
    new, resumed = start(change.new, family, bits, **options)
    migrate(bench, SOURCE, change.rules, new)
    load(bench, model=new, optimizer=resumed)
    train(old, optimizer)
    train(new, resumed)
    assert_same_weights(new, old)


each_layout = pytest.mark.parametrize("change", [FUSE, SPLIT], ids=["fuse", "split"])


@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("family", FAMILIES)
def test_state_resumes_after_a_reorder(bench, family, bits):
    assert_resumes(bench, REORDER, family, bits)


def test_quantized_state_of_a_small_parameter_resumes_after_a_reorder(bench):
    """The table of 256 values in a vector's state is then longer than the vector."""
    assert_resumes(bench, REORDER, "Adam", 8, min_8bit_size=1)


@each_layout
@pytest.mark.parametrize("family", ELEMENTWISE)
def test_32_bit_state_resumes_in_a_new_layout(bench, family, change):
    assert_resumes(bench, change, family, 32)


@each_layout
@pytest.mark.parametrize(("family", "bits"), [*((f, 8) for f in FAMILIES), ("AdEMAMix", 32)])
def test_blocks_and_stacked_moments_are_refused_a_new_layout(bench, family, bits, change):
    saved_run(bench, change, family, bits)
    assert list(refusal(bench, SOURCE, change.rules, change.new().float())) == ["ambiguous-state"]


@each_change
@pytest.mark.parametrize("bits", [8, 32])
@pytest.mark.parametrize("family", ["Adam", "AdEMAMix", "Lion"])
def test_an_optimizer_that_is_not_followed_is_reported(bench, family, bits, change):
    saved_run(bench, change, family, bits)
    errors = refusal(bench, "", change.rules, change.new().float())
    assert list(errors) in (["stale-entry"], ["maybe-stale"])
