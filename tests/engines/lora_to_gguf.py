"""Write a peft adapter for a Llama model as GGUF: `lora_to_gguf.py FOLDER out.gguf`

It may not touch q_proj or k_proj, whose rows llama.cpp orders otherwise. Needs gguf and safetensors.
"""

import json
import sys
from pathlib import Path

import gguf
from safetensors.numpy import load_file

MOST_LAYERS = 128


def main(folder: str, target: str) -> None:
    config = json.loads(Path(folder, "adapter_config.json").read_text())
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, MOST_LAYERS)
    out = gguf.GGUFWriter(target, "llama")
    out.add_type(gguf.GGUFType.ADAPTER)
    out.add_string(gguf.Keys.Adapter.TYPE, "lora")
    out.add_float32(gguf.Keys.Adapter.LORA_ALPHA, config["lora_alpha"])
    for name, weight in load_file(Path(folder, "adapter_model.safetensors")).items():
        layer, half, _ = name.removeprefix("base_model.model.").rsplit(".", 2)
        out.add_tensor(f"{names.get_name(layer)}.weight.{half.lower()}", weight)
    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
