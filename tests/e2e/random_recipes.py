"""Draws random tensors and rules, and works out with PyTorch and einops what they must give."""

import random

import einops
import torch

FLOATS = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
FLOAT8 = [torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz]
SIGNED = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
UNSIGNED = [torch.uint8, torch.uint16, torch.uint32, torch.uint64]
OTHERS = [torch.bool, torch.complex64, torch.complex128, torch.float8_e8m0fnu]
DTYPES = [*FLOATS, *FLOAT8, *SIGNED.values(), *UNSIGNED, *OTHERS]
MOST_ELEMENTS = 1 << 21


def as_integers(tensor):
    """PyTorch cannot flip or index every dtype, but it can any integer of the same size."""
    return tensor.view(SIGNED.get(tensor.element_size(), tensor.dtype))


def dtype_name(dtype):
    return str(dtype).removeprefix("torch.")


class RandomRecipe:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.generator = torch.Generator().manual_seed(seed)
        self.source, self.rules, self.wanted = {}, [], {}

    def add_tensor(self, large=False):
        """Adds a tensor, and up to six actions on it."""
        draw = self.random
        self.name = f"t{len(self.wanted)}"
        if large:
            shape = draw.choice([[1021, 1031], [3, 350_003], [350_003, 3], [67, 129, 5, 23]])
        else:
            shape = draw.choices([0, 1, 2, 3, 4, 5, 6, 7, 12], [1, *[6] * 8], k=draw.randint(0, 4))
        self.is_numeric = draw.random() < 0.4
        dtype = draw.choice(FLOATS if self.is_numeric else DTYPES)
        value = self.source[self.name] = self.view(shape, dtype)
        for _ in range(draw.randint(1, 6)):
            if self.is_numeric and draw.random() < 0.4:
                value = draw.choice([self.cast, self.compute, self.average])(value)
                continue
            self.dtype = value.dtype
            steps = [self.reshape, self.stack]
            if value.ndim:
                steps += [self.transpose, self.flip, self.slice, self.take, self.resize]
                steps += [self.concat, self.cut, self.rearrange, self.repeat, self.unstack]
            if value.ndim > 4 or value.numel() > MOST_ELEMENTS:
                steps = [self.reshape, self.flip, self.slice, self.cut]
            value = draw.choice(steps)(as_integers(value)).view(self.dtype)
        self.wanted[self.name] = value

    def values(self, count, dtype):
        """Any bits at all, NaNs included, unless arithmetic is to follow."""
        if self.is_numeric:
            return torch.randn(count, dtype=torch.float64, generator=self.generator).to(dtype)
        size, bound = [count * dtype.itemsize], 2 if dtype == torch.bool else 256
        return torch.randint(bound, size, dtype=torch.uint8, generator=self.generator).view(dtype)

    def view(self, shape, dtype):
        """A part of a larger storage, with axes in any order, and some strided or expanded."""
        strides, count = [0] * len(shape), 1
        for axis in self.random.sample(range(len(shape)), len(shape)):
            strides[axis] = count * self.random.choice([1, 1, 1, 1, 1, 2, 0])
            count = max(count, strides[axis] * shape[axis])
        offset = self.random.choice([0, 0, 3])
        return self.values(offset + count, dtype).as_strided(shape, strides, offset)

    def rule(self, action, suffix=""):
        self.rules.append({"match": f"^{self.name}{suffix}$"} | action)

    def axis(self, rank):
        return self.random.randrange(-rank, rank)

    def divisor(self, size):
        return self.random.choice([n for n in range(1, 24) if size % n == 0])

    def join_with_new(self, action, shape, dtype, **arguments):
        other = self.view(shape, dtype)
        extra = f"extra{len(self.source)}"
        self.source[extra] = other
        self.rule({"rename": f"{self.name}.0"})
        self.rules.append({"match": f"^{extra}$", "rename": f"{self.name}.1"})
        self.rule({action: {"into": self.name, **arguments}}, r"\.(\d)")
        return other

    def reshape(self, x):
        first = self.divisor(x.numel())
        second = self.divisor(x.numel() // first)
        shape = self.random.choice([[-1], [first, -1], [-1, first], [first, -1, second]])
        self.rule({"reshape": shape})
        return x.reshape(shape)

    def transpose(self, x):
        order = self.random.sample(range(x.ndim), x.ndim)
        if order != sorted(order):
            self.rule({"transpose": order})
        return x.permute(order)

    def flip(self, x):
        axes = self.random.sample(range(x.ndim), self.random.randint(1, x.ndim))
        self.rule({"flip": axes})
        return x.flip(axes)

    def slice(self, x):
        axis = self.axis(x.ndim)
        size = x.shape[axis]
        start, stop = self.random.randint(0, size // 3), size - self.random.randint(0, size // 3)
        step = self.random.choice([1, 1, 2, 3])
        stop -= size if stop < size else 0
        self.rule({"slice": {"dim": axis, "start": start, "stop": stop, "step": step}})
        return x.movedim(axis, 0)[start:stop:step].movedim(0, axis)

    def take(self, x):
        axis = self.axis(x.ndim)
        if x.shape[axis] == 0:
            return x
        indices = self.random.choices(range(x.shape[axis]), k=min(x.shape[axis] + 1, 500))
        self.rule({"take": {"dim": axis, "indices": indices}})
        return x.index_select(axis, torch.tensor(indices))

    def resize(self, x):
        if self.dtype == torch.float8_e8m0fnu:  # It has no zero to pad with.
            return x
        shape = [max(size + self.random.randint(-2, 2), 1) for size in x.shape]
        side = self.random.choice(["end", "start", "center"])
        self.rule({"resize": {"shape": shape, "at": side}})
        result = x.new_zeros(shape)
        window = result
        for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
            before = {"end": 0, "start": abs(new - old), "center": abs(new - old) // 2}[side]
            if new < old:
                x = x.narrow(axis, before, new)
            else:
                window = window.narrow(axis, before, old)
        window.copy_(x)
        return result

    def grouped(self, names):
        """Axis names as one side of an einops pattern, with some neighbours in parentheses."""
        groups = []
        for name in self.random.sample(names, len(names)):
            if groups and self.random.random() < 0.5:
                groups[-1].append(name)
            else:
                groups.append([name])
        return " ".join(f"({' '.join(group)})" for group in groups)

    def rearrange(self, x):
        axis = self.random.randrange(x.ndim)
        names = [f"a{i}" for i in range(x.ndim)]
        left = " ".join(f"({name} b)" if i == axis else name for i, name in enumerate(names))
        pattern, axes = (
            f"{left} -> {self.grouped([*names, 'b'])}",
            {"b": self.divisor(x.shape[axis])},
        )
        self.rule({"rearrange": {"pattern": pattern, "axes": axes}})
        return einops.rearrange(x, pattern, **axes)

    def repeat(self, x):
        names = [f"a{i}" for i in range(x.ndim)]
        pattern = f"{' '.join(names)} -> {self.grouped([*names, 'n'])}"
        axes = {"n": self.random.randint(1, 3)}
        self.rule({"repeat": {"pattern": pattern, "axes": axes}})
        return einops.repeat(x, pattern, **axes)

    def concat(self, x):
        axis, shape = self.axis(x.ndim), list(x.shape)
        shape[axis] = self.random.randint(0, min(shape[axis] + 1, 5))
        other = self.join_with_new("concat", shape, self.dtype, dim=axis, order=["1", "0"])
        return torch.cat([as_integers(other), x], axis)

    def stack(self, x):
        axis = self.axis(x.ndim + 1)
        other = self.join_with_new("stack", x.shape, self.dtype, dim=axis)
        return torch.stack([x, as_integers(other)], axis)

    def cut(self, x):
        """Splits, and joins the parts the other way round."""
        axis = self.axis(x.ndim)
        first = self.random.randint(0, x.shape[axis])
        into = [f"{self.name}.1", f"{self.name}.0"]
        self.rule({"split": {"dim": axis, "into": into, "sizes": [first, -1]}})
        self.rule({"concat": {"dim": axis, "into": self.name}}, r"\.(\d)")
        return torch.cat(x.split([first, x.shape[axis] - first], axis)[::-1], axis)

    def unstack(self, x):
        """Unstacks along one axis, and stacks along another."""
        old, new = self.axis(x.ndim), self.axis(x.ndim)
        if not 0 < x.shape[old] < 30:
            return x
        self.rule({"unstack": {"dim": old, "into": "${name}.${index}"}})
        self.rule({"stack": {"dim": new, "into": self.name}}, r"\.(\d+)")
        return torch.stack(x.unbind(old), new)

    def cast(self, x):
        dtype = self.random.choice(FLOATS + FLOAT8)
        self.rule({"cast": {"to": dtype_name(dtype), "saturate": True}})
        return x.double().clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype)

    def compute(self, x):
        formula, function = self.random.choice(
            [
                ("x * 0.3 + 1", lambda x: x * 0.3 + 1),
                ("abs(x - 0.5) / 3", lambda x: (x - 0.5).abs() / 3),
                ("clamp(-x, -0.75, 1.5)", lambda x: (-x).clamp(-0.75, 1.5)),
                ("x / (x * x + 1)", lambda x: x / (x * x + 1)),
            ]
        )
        dtype = self.random.choice(FLOATS)
        self.rule({"compute": {"value": formula, "dtype": dtype_name(dtype)}})
        return function(widened(x)).to(dtype)

    def average(self, x):
        other = self.join_with_new("average", x.shape, x.dtype)
        return ((widened(x) + widened(other)) * 0.5).to(x.dtype)


def widened(x):
    return x if x.dtype == torch.float64 else x.float()
