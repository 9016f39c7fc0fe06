"""Two frameworks change a loader's meaning without telling it. The call stack is the only place that shows them."""

import inspect
from typing import Any

_DEPTH = 16  # Lightning's fit loop is about ten frames above a loader's first batch.


def called_by_accelerate() -> bool:
    """Whether the function that asks was itself called from Accelerate."""
    frame: Any = inspect.currentframe()
    return bool(frame.f_back.f_back.f_globals.get("__name__", "").startswith("accelerate."))


def state_dropped_by_lightning(loader: Any) -> tuple[dict[str, Any], int] | None:
    """A checkpoint's state for this training loader that Lightning has not loaded, and the trainer's epoch.

    A model that reads ``estimated_stepping_batches``, as OneCycleLR needs, has Lightning set up its loaders before
    it has read their states. It then keeps those, and never hands them over.
    """
    frame: Any = inspect.currentframe()
    for _ in range(_DEPTH):
        if (frame := frame.f_back) is None:
            break
        if frame.f_globals.get("__name__", "").endswith(".loops.fit_loop") and "self" in frame.f_locals:
            loop = frame.f_locals["self"]
            states = getattr(loop, "_combined_loader_states_to_load", [])
            loaders = getattr(getattr(loop, "_combined_loader", None), "flattened", [])
            stateful = [each for each in loaders if hasattr(each, "state_dict") and hasattr(each, "load_state_dict")]
            found = [state for each, state in zip(stateful, states, strict=False) if each is loader]
            return (found[0], loop.trainer.current_epoch) if found and len(states) == len(stateful) else None
    return None
