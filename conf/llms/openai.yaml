# Handed to an agent whose constructor takes these names.
model_name: gpt-4o
temperature: 0
max_tokens: 512
