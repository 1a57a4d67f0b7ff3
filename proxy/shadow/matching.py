"""Which of a reference's models answers for the one that a client named."""

from collections.abc import Mapping

from backends.protocol import ServedModel
from proxy.config.settings import ReferenceSettings

Models = Mapping[str, ServedModel]


def match_model(
    name: str, primary: Models, reference: Models, settings: ReferenceSettings
) -> ServedModel | None:
    if chosen := settings.models.get(name, settings.model):
        return reference.get(chosen, ServedModel(chosen))
    if name in reference:
        return reference[name]
    if not reference:
        return ServedModel(name)
    if name in primary:
        root = primary[name].root or name
        if same := [model for model in reference.values() if root in (model.root, model.name)]:
            return same[0]
    # With several models on either side, a guess would compare one model with another.
    return next(iter(reference.values())) if _count(primary) <= 1 and _count(reference) == 1 else None


def match_adapter(
    name: str, primary: Models, reference: Models, settings: ReferenceSettings
) -> ServedModel | None:
    """By its name or its files only: the base model cannot stand in for it."""
    if chosen := settings.models.get(name):
        return reference.get(chosen, ServedModel(chosen))
    root = primary[name].root if name in primary else None
    return reference.get(name) or next(
        (each for each in reference.values() if root and each.root == root), None
    )


def _count(models: Models) -> int:
    """Aliases share a root, and count once."""
    return len({model.root or model.name for model in models.values()})
