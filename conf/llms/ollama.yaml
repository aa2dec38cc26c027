# Ollama cuts a long prompt silently. Start it with OLLAMA_CONTEXT_LENGTH=16384 or more.
provider: ollama
model_name: llama3.2
temperature: 0
max_tokens: 2048
structured: true
