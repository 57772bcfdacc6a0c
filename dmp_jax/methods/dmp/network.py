"""DMP's network: a peephole LSTM, and for each step a linear head on all the outputs so far.

A network has S heads: head 0 reads what is held at the start, and head t follows purchase t. Each gives
K class logits and then M modality scores.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from dmp_jax.core.node import Array, Node


class Memory(Node):
    """One case's state.

    Attributes:
        cell: [H].
        hidden: [H].
        past: what later heads need from the steps so far, in whichever form is smaller: the outputs
            stacked to [S * H], or their sums under every head, [S * (K + M)].
        outputs: [K + M] from the latest head.
    """

    cell: Array
    hidden: Array
    past: Array
    outputs: Array


class Unrolled(Node):
    """B cases at each of their first S steps.

    Attributes:
        cell: [S, B, H].
        hidden: [S, B, H].
        outputs: [S, B, K + M].
    """

    cell: Array
    hidden: Array
    outputs: Array


def cell_inputs(features: Array, shown: Array) -> Array:
    """[..., 2F] the row, zero outside what a step shows, and which features those are."""
    return jnp.concatenate([jnp.where(shown, features, 0.0), shown], axis=-1)


class Network(nn.Module):
    """`advance` serves one case as it buys; `unroll` gives the same for a batch whose purchases are known.

    Head t's weights are its own plus a part, on the latest output, that all heads share. That leaves the
    family of functions as it is, and lets a head that few cases reach learn from the others.
    """

    num_features: int
    num_outputs: int
    num_heads: int
    width: int

    def setup(self) -> None:
        inputs, width, heads, outputs = 2 * self.num_features, self.width, self.num_heads, self.num_outputs
        zeros, normal = nn.initializers.zeros, nn.initializers.normal
        # The gates lie side by side: input, forget, candidate, output.
        self.kernel = self.param("kernel", normal(self.num_features**-0.25), (inputs, 4 * width))
        self.recurrent = self.param("recurrent", normal(width**-0.5), (width, 4 * width))
        self.bias = self.param("bias", zeros, (4 * width,))
        self.peepholes = self.param("peepholes", zeros, (3, width))
        # Indexed by [the step whose output is read, unit, head and output].
        self.own = self.param("own", zeros, (heads, width, heads * outputs))
        self.shared = self.param("shared", zeros, (width, outputs))
        self.head_bias = self.param("head_bias", zeros, (heads, outputs))

    def blank(self) -> Memory:
        """The state before anything is read."""
        past = jnp.zeros(self.num_heads * min(self.width, self.num_outputs))
        zeros = jnp.zeros(self.width)
        return Memory(cell=zeros, hidden=zeros, past=past, outputs=jnp.zeros(self.num_outputs))

    def advance(self, memory: Memory, inputs: Array, step: Array) -> Memory:
        """Reads [2F] inputs and applies head `step`, which a batch shares."""
        drive = inputs @ self.kernel + memory.hidden @ self.recurrent
        cell, hidden = self._lstm(drive, memory.cell)
        size = self.num_outputs
        if size <= self.width:
            past = memory.past + hidden @ self.own[step]
            own = jax.lax.dynamic_slice_in_dim(past, step * size, size)
        else:
            past = jax.lax.dynamic_update_slice_in_dim(memory.past, hidden, step * self.width, 0)
            own = past @ jax.lax.dynamic_slice_in_dim(self.own, step * size, size, 2).reshape(-1, size)
        outputs = own / (step + 1) + hidden @ self.shared + self.head_bias[step]
        return Memory(cell=cell, hidden=hidden, past=past, outputs=outputs)

    def squared_head_weights(self, steps: int) -> Array:
        """The sum of squares of the first heads' weights, the shared part counted for each."""
        return jnp.sum(self._own_weights(steps) ** 2) + steps * jnp.sum(self.shared**2)

    def _own_weights(self, steps: int) -> Array:
        """[steps * H, steps * (K + M)] for the first heads; zero on outputs yet to come."""
        read, head = np.arange(steps)[:, None, None], np.repeat(np.arange(steps), self.num_outputs)
        # Dividing by the number of outputs read keeps an Adam step equally long for every head.
        own = self.own[:steps, :, : len(head)] * ((read <= head) / (head + 1)).astype(np.float32)
        return own.reshape(-1, len(head))

    def unroll(self, inputs: Array) -> Unrolled:
        """Reads [S, B, 2F] inputs, with one matrix product for all the inputs and one for all the heads."""

        def advance(carry: tuple[Array, Array], drive: Array) -> tuple[Array, Array]:
            carry = self._lstm(drive + carry[1] @ self.recurrent, carry[0])
            return carry, carry

        steps, rows, _ = inputs.shape
        zeros = jnp.zeros((rows, self.width))
        _, (cell, hidden) = jax.lax.scan(advance, (zeros, zeros), inputs @ self.kernel)
        own = hidden.swapaxes(0, 1).reshape(rows, -1) @ self._own_weights(steps)
        outputs = (own.reshape(rows, steps, -1) + self.head_bias[:steps]).swapaxes(0, 1)
        return Unrolled(cell=cell, hidden=hidden, outputs=outputs + hidden @ self.shared)

    def logits_after(self, unrolled: Unrolled, inputs: Array, num_classes: int) -> Array:
        """[S - 1, C, B, K] the next logits, had each step been followed by [S - 1, C, B, 2F] inputs."""
        steps = np.arange(1, len(unrolled.hidden))
        drive = inputs @ self.kernel + (unrolled.hidden[:-1] @ self.recurrent)[:, None]
        _, hidden = self._lstm(drive, unrolled.cell[:-1, None])
        own = self.own.reshape(self.num_heads, self.width, self.num_heads, -1)[steps, :, steps, :num_classes]
        latest = own / (steps + 1)[:, None, None] + self.shared[:, :num_classes]
        change = jnp.einsum("scbh,shk->scbk", hidden - unrolled.hidden[1:, None], latest)
        return unrolled.outputs[1:, None, :, :num_classes] + change

    def _lstm(self, drive: Array, cell: Array) -> tuple[Array, Array]:
        admit, keep, candidate, emit = jnp.split(drive + self.bias, 4, axis=-1)
        admit = _sigmoid(admit + self.peepholes[0] * cell)
        keep = _sigmoid(keep + self.peepholes[1] * cell)
        cell = keep * cell + admit * jnp.tanh(candidate)
        return cell, _sigmoid(emit + self.peepholes[2] * cell) * jnp.tanh(cell)


def _sigmoid(x: Array) -> Array:
    return 0.5 * jnp.tanh(0.5 * x) + 0.5
