# Key: LLAMA_API_KEY, if the server has one. A server of one model answers to any name, but
# records go by model_name: change it when you change the model.
provider: llamacpp
model_name: local
temperature: 0
max_tokens: 2048
structured: true
