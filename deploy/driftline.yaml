# REFERENCE_KEY=... driftline serve --config deploy/driftline.yaml
# docs/configuration.md describes every setting.
routes:
  # The first route also takes requests that name no model, or another one.
  chat:
    primary: http://127.0.0.1:8000
    model: HuggingFaceTB/SmolLM2-360M-Instruct
    references:
      - transformers:HuggingFaceTB/SmolLM2-360M-Instruct

  small:
    primary: http://127.0.0.1:8001
    defaults:
      temperature: 0.6
    references:
      - spec: https://reference.example.com/v1
        name: hosted
        key_env: REFERENCE_KEY
        model: smollm2-135m
        sample: 0.1
        concurrency: 4
        deadline: 60
