"""The settings of `driftline serve`. docs/configuration.md describes each."""

import math
import os
import re
import shlex
import shutil
import ssl
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, FilePath, SecretStr
from pydantic import field_validator as checks
from pydantic import model_validator as checks_all
from yarl import URL

from backends.request import read_sampling
from backends.sampling import Sampling
from backends.spec import CHOOSERS, LIBRARIES, Child, Remote, parse_spec
from proxy.messages import Control, Pair
from proxy.metrics import PRIMARY

DEFAULT_ROUTE = "default"
NO_REFERENCE = "none"
"""Stands for the reference of a route that has none."""
NO_PRIMARY = "http://no-primary.invalid"
"""Stands in the settings of a command that needs none. It is never called."""
Role = Literal["relay", "worker", "monitor"]
DEVICE = r"^(auto|cpu|cuda(:\d+)?)$"


def _listed(value: Any) -> Any:
    return [] if value is None else [value] if isinstance(value, str | dict) else value


def _certificates(path: Path) -> Path:
    try:
        ssl.create_default_context(cafile=path)
    except OSError as error:
        raise ValueError(f"{path} holds no readable PEM certificate") from error
    return path


def _repository_or_folder(model: str) -> str:
    folder = Path(model).expanduser()
    if folder.is_dir():
        return str(folder)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model):
        raise ValueError(f"{model} is neither a folder nor the name of a repository")
    return model


def _program(name: str) -> str:
    if not (path := shutil.which(Path(name).expanduser())):
        raise ValueError(f"{name} is no program")
    return str(Path(path).absolute())


def _redis_url(written: str) -> str:
    """No message may quote it, since it may hold a password."""
    try:
        url = URL(re.sub(r"^valkey", "redis", written.strip()))
    except ValueError:
        url = URL()
    if url.scheme not in ("redis", "rediss") or not url.host or not re.fullmatch(r"/?\d*", url.path):
        raise ValueError("expected redis://HOST[:PORT][/DB], or rediss:// for TLS; percent-encode a password")
    return str(url)


def user_data_dir() -> Path:
    home = os.environ.get("HOME", ".")
    return Path(os.environ.get("XDG_DATA_HOME") or f"{home}/.local/share", "driftline")


Share = Annotated[float, Field(ge=0, le=1)]
Certificates = Annotated[FilePath, AfterValidator(_certificates)]
Port = Annotated[int, Field(ge=0, le=65535)]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


Patterns = Annotated[list[str], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]+$")]


class Traffic(_Strict):
    """Some requests, by patterns in which `*` stands for any text."""

    models: Patterns = []
    headers: dict[HeaderName, Patterns] = {}


class BackendSettings(_Strict):
    spec: str
    key_env: str | None = None
    ca_bundle: Certificates | None = None
    model: str | None = None
    device: str | None = Field(default=None, pattern=DEVICE)
    python: Annotated[str, AfterValidator(_program)] | None = None
    args: Annotated[list[str], BeforeValidator(lambda v: shlex.split(v) if isinstance(v, str) else v)] = []

    @checks_all(mode="before")
    @classmethod
    def _from_one_line(cls, value: Any) -> Any:
        """`SPEC [setting=value]... [--engine-argument]...`"""
        if not isinstance(value, str):
            return value
        spec, *words = shlex.split(value) or [""]
        fields: dict[str, Any] = {"spec": spec}
        while words and not words[0].startswith("-"):
            name, equals, setting = words.pop(0).partition("=")
            if not equals:
                raise ValueError(f"expected setting=value or an engine argument after the SPEC, not {name!r}")
            fields[name.replace("-", "_")] = setting
        return fields | {"args": words}

    @checks_all(mode="after")
    def _fits_its_spec(self) -> Self:
        if isinstance(target := self.target, Child):
            _repository_or_folder(target.model)
        elif self.args or self.device:
            raise ValueError("a device and engine arguments are only for a child, such as transformers:MODEL")
        if (isinstance(target, Child) and target.engine in LIBRARIES) != bool(self.python):
            raise ValueError(
                f"python=PATH names the interpreter of {', '.join(LIBRARIES)}, and of nothing else"
            )
        return self

    @checks("key_env")
    @classmethod
    def _is_set(cls, variable: str | None) -> str | None:
        if variable is None:
            return None
        if not re.fullmatch(r"[A-Za-z_]\w*", variable):
            raise ValueError("expected the name of an environment variable, not the key itself")
        if not (key := os.environ.get(variable, "").strip()) or not key.isprintable():
            raise ValueError(f"the environment variable {variable} holds no key")
        return variable

    @property
    def target(self) -> Remote | Child:
        return parse_spec(self.spec)

    @property
    def launch_line(self) -> str:
        """What tells one child from another. Backends with the same line share a process."""
        return shlex.join([type(self).__name__, self.spec, f"{self.device} {self.python}", *self.args])

    def url(self, child_urls: Mapping[str, str]) -> str:
        target = self.target
        return target.url if isinstance(target, Remote) else child_urls[self.launch_line]

    @property
    def key(self) -> str | None:
        return os.environ[self.key_env].strip() if self.key_env else None


class ReferenceSettings(BackendSettings):
    name: str = Field(default="", pattern=r"^[^\p{C}]*$")
    models: dict[str, str] = {}
    mode: Literal["auto", "generate"] = "auto"
    sample: Share | None = None
    concurrency: int = Field(default=2, ge=1, le=256)
    deadline: float = Field(default=120, gt=0, le=900)
    tokens_per_minute: int | None = Field(default=None, ge=1)
    requests_per_minute: int | None = Field(default=None, ge=1)
    only: Traffic = Traffic()
    never: Traffic = Traffic()

    @checks_all(mode="after")
    def _leaves_the_gpu_to_the_primary(self) -> Self:
        if isinstance(self.target, Child) and self.device is None:
            self.device = "cpu"
        return self


class Route(_Strict):
    primary: BackendSettings
    references: Annotated[list[ReferenceSettings], BeforeValidator(_listed)] = []
    model: Annotated[str, AfterValidator(_repository_or_folder)] | None = None
    revision: str | None = None
    chat_template: FilePath | None = None
    chat_template_kwargs: dict[str, Any] = {}
    defaults: dict[str, Any] = {}
    evidence: Literal["served", "replay"] = "served"
    replays_per_minute: int = Field(default=30, ge=1)
    replica_header: str | None = Field(default=None, pattern=r"^[\w-]+$")

    @checks("defaults")
    @classmethod
    def _are_sampling_parameters(cls, defaults: dict[str, Any]) -> dict[str, Any]:
        if unknown := defaults.keys() - Sampling.__struct_fields__:
            raise ValueError(f"{min(unknown)} is not a sampling parameter")
        try:
            return read_sampling(defaults)
        except msgspec.ValidationError as error:
            raise ValueError(str(error)) from error

    @checks_all(mode="after")
    def _can_answer(self) -> Self:
        for backend in (self.primary, *self.references):
            if backend.target.engine in CHOOSERS:
                raise ValueError(f"{backend.target.engine} only chooses among endings, so it is for `eval`")
        return self

    @checks("references")
    @classmethod
    def _have_distinct_names(cls, references: list[ReferenceSettings]) -> list[ReferenceSettings]:
        taken = [PRIMARY, *(reference.name for reference in references if reference.name)]
        if len(set(taken)) < len(taken):
            raise ValueError(f"each needs a name of its own, and none can be called {PRIMARY}")
        for reference in (reference for reference in references if not reference.name):
            target = reference.target
            stem = target.engine if isinstance(target, Child) else URL(target.url).host_port_subcomponent
            numbered = (f"{stem}-{n}" if n > 1 else str(stem) for n in range(1, len(taken) + 2))
            reference.name = next(name for name in numbered if name not in taken)
            taken.append(reference.name)
        return references


class Settings(_Strict):
    routes: dict[str, Route] = Field(min_length=1)
    """By the model name that selects each."""
    host: str = Field("127.0.0.1", min_length=1)
    port: Port = 8080
    admin_host: str | None = Field(default=None, min_length=1)
    admin_port: Port = 9464
    admin_token: SecretStr | None = Field(default=None, exclude=True)
    sample: Share = 1.0
    workers: int = Field(default=1, ge=1, le=64)
    timeout: float = Field(default=1800, gt=0)
    client_timeout: float = Field(default=60, gt=0)
    max_open_requests: int = Field(default=10_000, ge=1, le=1_000_000)
    max_body_mebibytes: int = Field(default=256, ge=1, le=2047)
    drain: int = Field(default=600, ge=0)
    data_dir: Annotated[Path, AfterValidator(Path.expanduser)] = Field(default_factory=user_data_dir)
    capture: bool = False
    capture_hours: float = Field(default=24, gt=0, le=720)
    capture_megabytes: int = Field(default=256, ge=1)
    only: Traffic = Traffic()
    never: Traffic = Traffic()

    role: Role | None = None
    queue: Annotated[str, AfterValidator(_redis_url)] | None = Field(default=None, repr=False)
    queue_password: str | None = Field(default=None, repr=False)
    queue_ca_bundle: Certificates | None = None
    allow_persistent_queue: bool = False

    @checks_all(mode="after")
    def _has_a_role_with_its_queue(self) -> Self:
        if self.role and not self.queue:
            raise ValueError("queue: missing; the roles meet in Redis, so give --queue redis://HOST")
        if self.queue and not self.role:
            raise ValueError("role: missing; with a queue, give --role relay, worker or monitor")
        if self.queue_ca_bundle and not (self.queue or "").startswith("rediss"):
            raise ValueError("queue_ca_bundle: it is for TLS, which needs a rediss:// queue")
        return self

    def runs(self, role: Role) -> bool:
        return self.role in (None, role)

    def route_for(self, model: str) -> Route:
        return self.routes.get(model) or self.routes.get(DEFAULT_ROUTE) or next(iter(self.routes.values()))

    def controls(self) -> list[Control]:
        """As they are until the operator changes one."""
        return [
            Control(
                pair,
                sample=each.sample if each and each.sample is not None else self.sample,
                capture_until=math.inf if self.capture else 0,
            )
            for pair, each in self.pairs()
        ]

    def pairs(self) -> Iterator[tuple[Pair, ReferenceSettings | None]]:
        for name, route in self.routes.items():
            for reference in route.references:
                yield Pair(name, reference.name), reference
            if not route.references:
                yield Pair(name, NO_REFERENCE), None
