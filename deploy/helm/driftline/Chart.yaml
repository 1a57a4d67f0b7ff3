apiVersion: v2
name: driftline
description: Checks whether a fleet of LLM servers still gives the model's true answers
version: 0.1.0
appVersion: 0.1.0.dev0
