"""Merging flags over `DRIFTLINE_*` variables over the file, and saying in one line what is wrong."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from proxy.config.settings import DEFAULT_ROUTE, NO_PRIMARY, ReferenceSettings, Route, Settings, user_data_dir
from proxy.errors import StartError

M = TypeVar("M", bound=BaseModel)

PREFIX = "DRIFTLINE_"
_NAMES = {*Settings.model_fields, *Route.model_fields}
_IN_THE_FILE_ONLY = {"routes", "defaults", "chat_template_kwargs", "only", "never"}
_VARIABLES = {PREFIX + name.upper(): name for name in _NAMES - _IN_THE_FILE_ONLY}
_VARIABLES |= {PREFIX + "REFERENCE": "references", PREFIX + "CONFIG": "config"}


def load_data_dir(flags: Mapping[str, Any], environment: Mapping[str, str]) -> Path:
    """For a command that needs no backend."""
    return Path(str(_merged(flags, environment).get("data_dir") or user_data_dir())).expanduser()


def load_settings(flags: Mapping[str, Any], environment: Mapping[str, str]) -> Settings:
    values = _merged(flags, environment)

    # A route's settings at the top level make up the default route.
    route = {name: values.pop(name) for name in Route.model_fields if name in values}
    routes = values.get("routes") or {}
    if values.get("role") in ("worker", "monitor") and (route or not routes):
        route.setdefault("primary", NO_PRIMARY)  # Each exchange says which one answered.
    if "primary" not in route and not routes:
        raise StartError("primary: missing; give --primary SPEC, or routes in a --config file")
    if route and "primary" not in route:
        raise StartError(f"{min(route)}: has no primary beside it; give one, or move it into a route")
    if route and isinstance(routes, dict):
        if DEFAULT_ROUTE in routes:
            raise StartError(f"routes.{DEFAULT_ROUTE}: the top-level primary is the default route already")
        values["routes"] = {DEFAULT_ROUTE: route} | routes
    return validated(Settings, values)


def validated(model: type[M], values: object, prefix: str = "") -> M:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt name also makes the right one go missing, and is the better thing to report.
        first = min(error.errors(), key=lambda detail: detail["type"] != "extra_forbidden")
        raise StartError(prefix + _describe(first).removeprefix(": ")) from error


def ignored_variables(environment: Mapping[str, str], settings: Settings) -> list[str]:
    """Unknown names that resemble no setting. They cannot stop the start: Kubernetes sets such by itself."""
    routes = settings.routes.values()
    keys = {backend.key_env for route in routes for backend in (route.primary, *route.references)}
    return sorted(name for name in environment.keys() - _VARIABLES - keys if name.startswith(PREFIX))


def _merged(flags: Mapping[str, Any], environment: Mapping[str, str]) -> dict[str, Any]:
    given = _read_variables(environment) | {k: v for k, v in flags.items() if v not in (None, [], ())}
    path = given.pop("config", None)
    return (_read_file(Path(path)) if path else {}) | given


def _read_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for variable, value in environment.items():
        if name := _VARIABLES.get(variable):
            if value and not value.startswith("tcp://"):  # Kubernetes, for a Service named driftline.
                values[name] = value.split(";") if name == "references" else value
        elif variable.startswith(PREFIX) and not variable.endswith(("_KEY", "_TCP")):
            if variable.removeprefix(PREFIX).lower() in _IN_THE_FILE_ONLY:
                raise StartError(f"{variable}: this setting can be given in a --config file only")
            known = [known.removeprefix(PREFIX) for known in _VARIABLES]
            if meant := difflib.get_close_matches(variable.removeprefix(PREFIX), known, n=1, cutoff=0.75):
                raise StartError(f"{variable}: unknown setting; did you mean {PREFIX}{meant[0]}?")
    return values


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, where PyYAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return node


def _read_file(path: Path) -> dict[str, Any]:
    try:
        content = yaml.load(path.read_bytes(), _Loader) or {}
    except OSError as error:
        raise StartError(f"{path}: {error.strerror}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise StartError(f"{path}, line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise StartError(f"{path}: not UTF-8 or UTF-16 text") from error
    if not isinstance(content, dict):
        raise StartError(f"{path}: expected settings, as `name: value` lines")
    return content


def _describe(error: ErrorDetails) -> str:
    place = ".".join(map(str, error["loc"])).removeprefix(f"routes.{DEFAULT_ROUTE}.")
    if error["type"] == "extra_forbidden":
        written = str(error["loc"][-1])
        meant = difflib.get_close_matches(written, {*_NAMES, *ReferenceSettings.model_fields, "headers"}, n=1)
        if meant == [written]:
            return f"{place}: this setting does not belong here"
        return f"{place}: unknown setting" + (f"; did you mean {meant[0]}?" if meant else "")
    if error["type"] == "missing":
        return f"{place}: missing"
    place = place.removesuffix(f"routes.{DEFAULT_ROUTE}")
    return f"{place}: {error['msg'].removeprefix('Value error, ')}"
