"""Finding and reading a model's small files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from backends.errors import ModelFilesError
from backends.model.files import ModelFiles
from backends.model.template import ChatTemplate
from backends.model.vocabulary import Vocabulary
from backends.parameters import DRAW
from backends.request import Json, read_sampling

_FILES = [
    "config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json",
    "special_tokens_map.json", "chat_template.jinja", "chat_template.json", "modules.json",
]  # fmt: skip


def load_model_files(
    model: str,
    revision: str | None = None,
    chat_template: Path | None = None,
    template_arguments: Mapping[str, Any] | None = None,
) -> ModelFiles:
    """Read a folder, or a Hugging Face repository less its weights. No code of the model's is run."""
    try:
        folder = Path(model) if Path(model).is_dir() else _download(model, revision)
        return _read_folder(folder, chat_template, template_arguments or {})
    except Exception as error:  # The hub, Jinja and tokenizers have no base class in common.
        cause = str(error).strip().partition("\n")[0]
        raise ModelFilesError(f"cannot load the files of {model}: {cause}") from error


def _download(repository: str, revision: str | None) -> Path:
    disable_progress_bars()  # They would break into a log of JSON lines.
    # The commit that a file is served from. A mirror's record of a branch may name one that it does not hold.
    commit = Path(hf_hub_download(repository, "tokenizer.json", revision=revision)).parent.name
    return Path(snapshot_download(repository, revision=commit, allow_patterns=_FILES))


def _read_folder(folder: Path, chat_template: Path | None, arguments: Mapping[str, Any]) -> ModelFiles:
    vocabulary = Vocabulary((folder / "tokenizer.json").read_text(encoding="utf-8-sig"))
    tokenizer = _read_json(folder / "special_tokens_map.json") | _read_json(folder / "tokenizer_config.json")
    generation = _read_json(folder / "generation_config.json")
    special = {
        name: value["content"] if isinstance(value, dict) else value
        for name, value in tokenizer.items()
        if name.endswith("_token") and isinstance(value, dict | str)
    }
    sources = _template_sources(folder, chat_template, tokenizer)
    ends = (generation or _read_json(folder / "config.json")).get("eos_token_id")
    ends = [vocabulary.id_of(special["eos_token"].encode()) if "eos_token" in special else None] + (
        ends if isinstance(ends, list) else [ends]
    )
    defaults = {name: generation.get(name) for name in DRAW}
    return ModelFiles(
        vocabulary,
        templates={name: ChatTemplate(source, {**special, **arguments}) for name, source in sources.items()},
        end_ids=tuple(dict.fromkeys(token for token in ends if token is not None)),
        defaults=read_sampling(defaults | {"max_tokens": generation.get("max_new_tokens")}),
        do_sample=bool(generation.get("do_sample")),
        embeds=(folder / "modules.json").exists(),
    )


def _template_sources(folder: Path, pinned: Path | None, tokenizer: Json) -> dict[str, str]:
    path = pinned or folder / "chat_template.jinja"
    if path.exists():
        return {"default": path.read_text(encoding="utf-8-sig")}
    found = (_read_json(folder / "chat_template.json") | tokenizer).get("chat_template") or []
    return {"default": found} if isinstance(found, str) else {t["name"]: t["template"] for t in found}


def _read_json(path: Path) -> Json:
    content: Json = json.loads(path.read_bytes()) if path.exists() else {}
    return content
