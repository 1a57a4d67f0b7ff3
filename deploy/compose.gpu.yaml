# vLLM on a GPU as the primary. The reference stays on the CPU.
#   MODEL=Qwen/Qwen3-8B docker compose -f deploy/compose.yaml -f deploy/compose.gpu.yaml up --build
services:
  primary: !override
    image: vllm/vllm-openai:v0.32.0
    restart: unless-stopped
    command: ["${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}"]
    environment:
      HF_TOKEN:
    # It runs as root, so it has a cache of its own.
    volumes:
      - vllm-models:/root/.cache/huggingface
    shm_size: 4gb
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  vllm-models:
